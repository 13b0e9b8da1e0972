package mount

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// checkDir returns the real path of dir if a sandbox can be exposed there.
func (t *Table) checkDir(dir string) (string, error) {
	resolved, err := resolveDir(dir)
	if err != nil {
		return "", err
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

func resolveDir(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		return "", fault.Usage.Errorf("the mount point %q is relative; give an absolute path", dir)
	}
	resolved, err := resolve(filepath.Clean(dir))
	if err != nil {
		return "", unusable(dir, err)
	}
	return resolved, nil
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
		return m.FSType == fsType && within(m.Mountpoint, dir) && isDisconnected(m.Mountpoint)
	})
}

// isDisconnected asks with statfs, which unlike stat is never answered from the
// kernel's cache. Silence is not death: the volume may be between two workers.
func isDisconnected(volume string) bool {
	const patience = 500 * time.Millisecond
	answer := make(chan error, 1)
	go func() { answer <- unix.Statfs(volume, new(unix.Statfs_t)) }()
	select {
	case err := <-answer:
		return errors.Is(err, unix.ENOTCONN)
	case <-time.After(patience):
		return false
	}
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
