package mount

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// checkDir returns the real path of dir if a sandbox can be exposed there.
func (t *Table) checkDir(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		return "", fault.Usage.Errorf("the mount point %q is relative; give an absolute path", dir)
	}
	resolved, err := resolve(filepath.Clean(dir))
	if err != nil {
		return "", unusable(dir, err)
	}
	if within(resolved, t.home) {
		return "", fault.Conflict.Errorf("the mount point %q is inside Loam's home; choose another directory", dir)
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return "", err
	}
	if isDeadSandbox(resolved, mounts) {
		if err := detachWhere(func(m *mountinfo.Info) bool { return m.Mountpoint == resolved && isOurs(m.FSType, m.Source) }); err != nil {
			return "", err
		}
		if mounts, err = mountinfo.GetMounts(nil); err != nil {
			return "", err
		}
	}
	for _, m := range mounts {
		switch {
		case isOurs(m.FSType, m.Source) && within(resolved, m.Mountpoint):
			return "", fault.Conflict.Errorf("the mount point %q is busy: a sandbox is mounted at %q; unmount it or choose another directory", dir, m.Mountpoint)
		case m.Mountpoint == resolved:
			return "", fault.Conflict.Errorf("the mount point %q is busy: another filesystem is mounted there; unmount it or choose another directory", dir)
		}
	}
	return resolved, checkEmpty(resolved, dir)
}

// resolve follows the links in as much of a path as can be reached.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if path == "/" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTCONN) {
		return resolved, err
	}
	if _, err := os.Readlink(path); err == nil {
		return "", errors.New("it leads through a broken symbolic link")
	}
	parent, err := resolve(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// isDeadSandbox reports whether dir shows volumes that nobody serves any more,
// whichever home they came from.
func isDeadSandbox(dir string, mounts []*mountinfo.Info) bool {
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		return m.Mountpoint == dir && isOurs(m.FSType, m.Source)
	}) && slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		// Unlike stat, statfs is never answered from the kernel's cache.
		return m.FSType == fsType && within(m.Mountpoint, dir) && errors.Is(unix.Statfs(m.Mountpoint, new(unix.Statfs_t)), unix.ENOTCONN)
	})
}

func checkEmpty(resolved, shown string) error {
	dir, err := os.OpenFile(resolved, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return unusable(shown, err)
	}
	defer dir.Close()
	switch _, err := dir.Readdirnames(1); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return unusable(shown, err)
	}
	return fault.Conflict.Errorf("the mount point %q is not empty; empty it or choose another directory", shown)
}

func unusable(dir string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	kind := fault.KindOf(err)
	if errors.Is(err, unix.ENOTDIR) {
		kind = fault.Conflict
	}
	return kind.Errorf("cannot use %q as a mount point: %w; choose another directory", dir, err)
}

// claim is a directory that is being made a stage's own.
type claim struct {
	dir  string
	lock *os.File // keeps other helpers out until the directory is visibly taken
	undo func()
}

func (t *Table) claimDir(s stage, asked string) (claim, error) {
	dir, err := t.checkDir(asked)
	if err != nil {
		return claim{}, err
	}
	missing := missingDirs(dir)
	removeMade := func() {
		for _, made := range missing {
			_ = unix.Rmdir(made) // stays if somebody else uses it by now
		}
	}
	lock, err := makeAndLock(dir)
	if err != nil {
		removeMade()
		return claim{}, unusable(asked, err)
	}
	// Another helper may have been first.
	if _, err = t.checkDir(asked); err == nil {
		err = os.Symlink(dir, s.dirLink())
	}
	if err != nil {
		_ = lock.Close()
		return claim{}, err
	}
	return claim{dir: dir, lock: lock, undo: func() {
		_ = s.releaseDir()
		removeMade()
	}}, nil
}

// missingDirs returns what os.MkdirAll would make, deepest first.
func missingDirs(dir string) []string {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append([]string{dir}, missingDirs(filepath.Dir(dir))...)
}

func makeAndLock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// Not waiting: the holder could be any program, and another helper would win anyway.
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		_ = lock.Close()
		return nil, fault.Conflict.Errorf("it is busy")
	}
	return lock, nil
}

// releaseDir empties the directory that the user named, if it still shows this stage.
func (s stage) releaseDir() error {
	dir, err := os.Readlink(s.dirLink())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if privileged() {
		err = detachWhere(func(m *mountinfo.Info) bool { return m.Mountpoint == dir && m.Source == s.tag() })
	} else {
		err = s.unlinkParts(dir)
	}
	if err != nil {
		return fmt.Errorf("cannot release %q: %w", dir, err)
	}
	return os.Remove(s.dirLink())
}

// unlinkParts undoes linkParts. Files that the user has put beside the links stay.
func (s stage) unlinkParts(dir string) error {
	places, err := os.ReadFile(s.linkList())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if owner, err := os.Readlink(filepath.Join(dir, controlName)); err == nil && owner != s.control() {
		return nil // emptied by hand, and another sandbox's by now
	}
	for place := range strings.Lines(string(places)) {
		link := filepath.Join(dir, strings.TrimSuffix(place, "\n"))
		if _, err := os.Readlink(link); err == nil {
			if err := os.Remove(link); err != nil {
				return err
			}
		}
		for parent := filepath.Dir(link); parent != dir && unix.Rmdir(parent) == nil; {
			parent = filepath.Dir(parent)
		}
	}
	return nil
}
