package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/mount"
)

// workshop is where the new root is put together. It exists on every host, and
// is the one directory that the new root does not take from the old.
const workshop = "/proc"

const coverFlags = unix.MS_NOSUID | unix.MS_NODEV

// graft is a detached tree of mounts and its place in the new root.
type graft struct {
	path string
	tree *os.File
}

// enterRoot gives this mount namespace a root that shows the host's files, or
// a route at "/", and the other routes. The host's own root is never written.
func enterRoot(binds []mount.Bind, hide []string) error {
	// Private rather than a slave: a sandbox that is mounted later must not appear here.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("cannot change mounts in the command's namespace: %w; allow unprivileged user namespaces, or run as root", err)
	}
	var grafts []graft
	for _, bind := range binds {
		tree, err := bind.Clone()
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("this user cannot reach the sandbox's %q; run as the daemon's user, or use `loam mount`", bind.Path)
		}
		if err != nil {
			return err
		}
		defer tree.Close()
		grafts = append(grafts, graft{bind.Path, tree})
	}
	if err := conceal(hide); err != nil {
		return err
	}

	furnish := furnishFromHost
	if len(grafts) > 0 && grafts[0].path == "/" {
		furnish = furnishFromVolume
	}
	grafts, err := furnish(grafts)
	if err != nil {
		return err
	}
	root, err := mount.OpenDir(workshop)
	if err != nil {
		return err
	}
	defer root.Close()
	proc, err := newProc()
	if err != nil {
		return fmt.Errorf("cannot mount /proc for the command: %w; in a container, leave /proc unmasked", err)
	}
	defer proc.Close()
	for _, g := range append(grafts, graft{"/proc", proc}) {
		if err := mount.Graft(g.tree, root, g.path); err != nil {
			return err
		}
	}
	return pivot()
}

// shedMounts takes Loam's mounts out of this namespace, so that the command
// cannot even list them. It returns those that stay, as all do without root.
func shedMounts() ([]string, error) {
	points, err := mount.Points()
	if err != nil {
		return nil, err
	}
	slices.Sort(points)
	for _, point := range points {
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return mount.Points()
}

// conceal hides the given paths and everything that Loam has mounted.
func conceal(paths []string) error {
	points, err := shedMounts()
	if err != nil {
		return err
	}
	for _, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); path != "" && err == nil {
			points = append(points, resolved)
		}
	}
	// Outermost first: what lies below a covered path is then missing, and is never touched.
	slices.Sort(points)
	for _, point := range slices.Compact(points) {
		err := unix.Mount("tmpfs", point, "tmpfs", coverFlags|unix.MS_RDONLY, "mode=755")
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.Mount(os.DevNull, point, "", unix.MS_BIND, "")
		}
		// What this process cannot reach, the command cannot either.
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EACCES) {
			return fmt.Errorf("cannot hide %q from the command: %w", point, err)
		}
	}
	// An ordinary user's other sandboxes keep their secrets there.
	if err := unix.Mount("tmpfs", mount.SharedMemory, "tmpfs", coverFlags, "mode=1777"); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("cannot hide %s from the command: %w", mount.SharedMemory, err)
	}
	return nil
}

func furnishFromHost(grafts []graft) ([]graft, error) {
	if err := unix.Mount("tmpfs", workshop, "tmpfs", coverFlags, "mode=755"); err != nil {
		return nil, fmt.Errorf("cannot make the command's root: %w", err)
	}
	taken := []string{"/proc"}
	for _, g := range grafts {
		taken = append(taken, g.path)
	}
	return grafts, mirror("/", taken)
}

func furnishFromVolume(grafts []graft) ([]graft, error) {
	if err := moveTo(grafts[0].tree, workshop); err != nil {
		return nil, fmt.Errorf("cannot make the command's root: %w", err)
	}
	grafts = grafts[1:]
	for _, path := range []string{"/dev", "/sys"} {
		tree, err := mount.Bind{Source: path}.Clone()
		if err != nil {
			return nil, err
		}
		grafts = append(grafts, graft{path, tree})
	}
	return grafts, nil
}

// mirror shows the entries of a host directory in the workshop. One that leads
// to a taken path is rebuilt entry by entry, so that the mount point can be made
// without writing to the host.
func mirror(dir string, taken []string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !unreachable(err) {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target := filepath.Join(workshop, path)
		switch {
		case slices.Contains(taken, path):
			continue
		case slices.ContainsFunc(taken, func(t string) bool { return strings.HasPrefix(t, path+"/") }):
			if err = makeDirLike(path, target); err == nil {
				err = mirror(path, taken)
			}
		case entry.Type() == fs.ModeSymlink:
			err = copyLink(path, target)
		default:
			err = bindEntry(path, target, entry.IsDir())
		}
		if err != nil && !unreachable(err) {
			return fmt.Errorf("cannot show %q to the command: %w", path, err)
		}
	}
	return nil
}

func unreachable(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOTDIR)
}

func makeDirLike(path, target string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if err := os.Mkdir(target, 0o700); err != nil {
		return err
	}
	_ = os.Chown(target, int(stat.Uid), int(stat.Gid)) // only root can, and only root needs to
	return unix.Chmod(target, stat.Mode&0o7777|0o700)
}

func copyLink(path, target string) error {
	destination, err := os.Readlink(path)
	if err != nil {
		return err
	}
	return os.Symlink(destination, target)
}

func bindEntry(path, target string, isDir bool) error {
	tree, err := mount.Bind{Source: path}.Clone()
	if err != nil {
		return err
	}
	defer tree.Close()
	if isDir {
		err = os.Mkdir(target, 0o755)
	} else {
		err = os.WriteFile(target, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return moveTo(tree, target)
}

func moveTo(tree *os.File, target string) error {
	return unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// newProc returns a detached /proc of this PID namespace.
func newProc() (*os.File, error) {
	config, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "proc"), nil
}

// pivot makes the workshop the root and lets go of the old one, which lands on top of it.
func pivot() error {
	if err := unix.Chdir(workshop); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("cannot switch to the command's root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("cannot leave the host's root: %w", err)
	}
	return os.Chdir(workDir)
}
