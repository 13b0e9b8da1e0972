package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// abort cuts connections that nobody serves but some process still holds open,
// on which every call would wait for ever. Only root may; clear does the rest.
func (t *Table) abort(volumes []string) {
	for _, id := range volumes {
		_ = unix.Unmount(t.VolumeDir(id), unix.MNT_FORCE|unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
}

// clear removes stages and volumes, as many as it can, and returns the first error.
func (t *Table) clear(stages, volumes []string) error {
	var first error
	for _, id := range stages {
		first = cmp.Or(first, t.stage(id).clear())
	}
	dirs := make([]string, len(volumes))
	for i, id := range volumes {
		dirs[i] = t.VolumeDir(id)
	}
	if len(dirs) > 0 {
		first = cmp.Or(first, detachWhere(func(m *mountinfo.Info) bool { return slices.Contains(dirs, m.Mountpoint) }))
	}
	for _, dir := range dirs {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
			first = cmp.Or(first, fmt.Errorf("removing %q: %w", dir, err))
		}
	}
	return first
}

func (s stage) clear() error {
	if err := cmp.Or(s.releaseDirs(), s.forgetSecrets()); err != nil {
		return err
	}
	// Removal comes only after this has succeeded: through a bind, it would empty a volume.
	if err := detachWhere(func(m *mountinfo.Info) bool { return within(m.Mountpoint, string(s)) }); err != nil {
		return err
	}
	return removeTree(string(s))
}

// detachWhere unmounts, with all that is on and below them, the mounts that
// match, and returns nil only once the table shows none.
func detachWhere(match func(*mountinfo.Info) bool) error {
	const maxStacked = 16
	var cause error
	for range maxStacked {
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !match(m), false })
		if err != nil || len(mounts) == 0 {
			return err
		}
		slices.SortFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(a.Mountpoint, b.Mountpoint) })
		var done []string
		for _, m := range mounts {
			// Paths below a detached mount are gone, and were a sandbox's to redirect.
			if slices.ContainsFunc(done, func(outer string) bool { return within(m.Mountpoint, outer) }) {
				continue
			}
			done = append(done, m.Mountpoint)
			if err := detach(m.Mountpoint); err != nil {
				cause = fmt.Errorf("cannot unmount %q: %w", m.Mountpoint, err)
			}
		}
	}
	return cmp.Or(cause, errors.New("mounts keep reappearing"))
}

func detach(dir string) error {
	if privileged() {
		return unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return runFusermount(exec.Command(fusermount, "-u", "-z", "--", dir))
}

// removeTree also removes directories that their owner made read-only, as Go's module cache is.
func removeTree(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// Whatever fails here fails again below, with a better message.
	_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// namesExcept lists a directory, which need not exist, without touching what is in it.
func namesExcept(dir string, except []string) ([]string, error) {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(except, name) }), err
}
