package sandbox

import (
	"errors"
	"path"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/store"
)

// mountPoints are the directories that the route at path must have for the routes nested in it.
func mountPoints(routes policy.Routes, path string) []string {
	points := routes.Nested(path)
	if path == rootPath {
		points = append(points, ".loam", "run/loam")
	}
	return points
}

// findDir returns nil for a directory, ENOENT where one could be made, and ENOTDIR
// where a file or a link is in the way.
func findDir(volume *store.Volume, dir string) error {
	at := rootPath
	for name := range strings.SplitSeq(dir, "/") {
		at = path.Join(at, name)
		if attr, err := volume.Resolve(at, false); err != nil {
			return err
		} else if !attr.IsDir() {
			return syscall.ENOTDIR
		}
	}
	return nil
}

// existingDirs returns those of points that are directories of the volume.
func existingDirs(volume *store.Volume, points []string) (dirs []string) {
	for _, point := range points {
		if findDir(volume, point) == nil {
			dirs = append(dirs, point)
		}
	}
	return dirs
}

// checkMountPoints checks that the routes nested in the one at route can be mounted in its volume.
func checkMountPoints(volume *store.Volume, routes policy.Routes, route string) error {
	for _, point := range mountPoints(routes, route) {
		if err := findDir(volume, point); errors.Is(err, syscall.ENOTDIR) {
			return fault.Conflict.Errorf("cannot mount a route on %q, because a file or a link is in the way; remove it, or move the route", path.Join(route, point))
		} else if err != nil && !errors.Is(err, syscall.ENOENT) {
			return err
		}
	}
	return nil
}

// checkMountPoints checks every stored route, and changes nothing.
func (st *state) checkMountPoints() error {
	for _, r := range st.settings.routes() {
		if !isStored(r) {
			continue
		}
		p, err := st.place(r)
		if err == nil {
			err = checkMountPoints(p.open(st.manager.library), st.settings.Routes, r.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// prepareVolumes gives the live volumes that mt may change their mount points and limits.
// Only a mount makes mount points, so one that cannot be made fails nothing else.
func (m *Manager) prepareVolumes(mt *mounted) error {
	routes := mt.state.settings.routes()
	for _, r := range routes {
		if mt.Snapshot != "" || !isStored(r) || r.ReadOnly && !isOwn(r) {
			continue
		}
		p, err := mt.state.place(r)
		if err != nil {
			return err
		}
		for _, point := range mountPoints(routes, r.Path) {
			if _, err := p.open(m.library).MkdirAll(point); err != nil {
				return fault.Conflict.Errorf("cannot make the mount point %q: %w; make room for it, or move the route", path.Join(r.Path, point), err)
			}
		}
		if !isOwn(r) {
			if err := m.limitShared(p.history, r, routes); err != nil {
				return err
			}
		}
	}
	return nil
}
