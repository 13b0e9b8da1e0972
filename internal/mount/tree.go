package mount

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Clone returns a detached copy of the mounts at and below the bind's source.
func (b Bind) Clone() (*os.File, error) { return b.clone(unix.AT_RECURSIVE, 0) }

func (b Bind) clone(flags uint, attributes uint64) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, b.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|flags)
	if err != nil {
		return nil, fmt.Errorf("cannot bind %q: %w", b.Source, err)
	}
	if b.ReadOnly {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	// Private, or what is mounted inside the copy would show in every other bind of the volume.
	change := &unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, change); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("cannot bind %q: %w; binds need Linux 5.12 or later", b.Source, err)
	}
	return os.NewFile(uintptr(fd), b.Source), nil
}

// Graft attaches a detached tree at a path below root, making the directories
// that are missing. The path may cross files that a sandbox controls, so no
// symbolic link is followed, and each step goes by descriptor.
func Graft(tree, root *os.File, path string) error {
	at, err := unix.FcntlInt(root.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(at) }()
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		next, err := enter(at, name)
		switch {
		case errors.Is(err, unix.ENOTDIR):
			return fmt.Errorf("cannot mount a route at %q: %q is a file or a symbolic link; remove it or move the route", path, name)
		case err != nil:
			return fmt.Errorf("cannot make the mount point %q: %w; create that directory or move the route", path, err)
		}
		_ = unix.Close(at)
		at = next
	}
	if err := unix.MoveMount(int(tree.Fd()), "", at, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return fmt.Errorf("cannot mount a route at %q: %w", path, err)
	}
	return nil
}

// enter opens the directory name in dir, making it if need be.
func enter(dir int, name string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags, 0)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	if err := unix.Mkdirat(dir, name, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return unix.Openat(dir, name, flags, 0)
}

// OpenDir returns a handle on a directory that is good for Graft.
func OpenDir(path string) (*os.File, error) {
	return os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
}
