package mount

import (
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// checkHostDir refuses a source that is missing, or that would show other sandboxes.
func (t *Table) checkHostDir(route Route) error {
	source, err := filepath.EvalSymlinks(route.Source)
	if info, statErr := os.Stat(source); err != nil || statErr != nil || !info.IsDir() {
		return fault.NotFound.Errorf("the route %q needs the host directory %q; create it or change the route", route.Path, route.Source)
	}
	if within(source, t.home) || within(t.home, source) {
		return fault.Refused.Errorf("the host directory %q of the route %q holds or lies in Loam's home; route another directory", route.Source, route.Path)
	}
	if privileged() {
		return nil
	}
	// Without root, a directory cannot be parted from the mounts below it.
	below, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !isOurs(m.FSType, m.Source) || !within(m.Mountpoint, source), false
	})
	if len(below) > 0 || within(SharedMemory, source) {
		return fault.Refused.Errorf("the host directory %q of the route %q holds other sandboxes' files or secrets; route another directory", route.Source, route.Path)
	}
	return err
}

// bindHostDir shows source at dir without the mounts below it, which may be other
// sandboxes. Every later bind starts from dir, so a recursive one finds none either.
func bindHostDir(source, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	tree, err := Bind{Source: source}.clone(0, unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOSUID)
	if err != nil {
		return err
	}
	defer tree.Close()
	return unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
