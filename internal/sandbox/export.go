package sandbox

import (
	"errors"
	"path"
	"strings"

	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Export returns a file or a directory, with the stored routes below it, as a
// snapshot would hold them now. The caller calls done when it has read the tree.
func (m *Manager) Export(tenant string, r ref.Ref, name string) (tree archive.Source, done func(), err error) {
	st, err := m.openSource(tenant, r)
	if err != nil {
		return nil, nil, err
	}
	parts, err := st.exportedParts(name)
	if err != nil {
		st.close()
		return nil, nil, err
	}
	return func(visit func(*archive.Entry) error) error {
		for _, part := range parts {
			if err := part(visit); err != nil {
				return err
			}
		}
		return nil
	}, st.close, nil
}

// exportedParts returns a tree for what a path names, and one for each stored route below it.
func (st *state) exportedParts(name string) (parts []archive.Source, err error) {
	top, err := st.walk(name)
	if err != nil {
		return nil, err
	}
	routes, prefix := st.settings.routes(), strings.TrimSuffix(top.path, "/")+"/"
	paths := []string{top.path}
	for _, r := range routes {
		if isStored(r) && r.Path != top.path && strings.HasPrefix(r.Path, prefix) {
			paths = append(paths, r.Path)
		}
	}
	if err := st.holdStill(paths); err != nil {
		return nil, err
	}
	isMountPoint := func(name string) bool { _, is := routeAt(routes, prefix+name); return is }
	for _, each := range paths {
		n, err := st.lstat(routes, each)
		switch {
		case err != nil:
			return nil, err
		case n.volume == nil:
		case !n.isDir():
			parts = append(parts, fill.Entries(n.volume, n.attr, path.Base(each), isMountPoint))
		case each == top.path:
			parts = append(parts, fill.Entries(n.volume, n.attr, archive.Top, isMountPoint))
		default:
			parts = append(parts, fill.Entries(n.volume, n.attr, strings.TrimPrefix(each, prefix), isMountPoint))
		}
	}
	return parts, nil
}

// holdStill makes the places of paths show what a snapshot would hold now. Those of one history are of one instant.
func (st *state) holdStill(paths []string) error {
	frozen := map[*snapshot.History]map[string]store.State{}
	for _, name := range paths {
		r, _, routed := st.settings.routes().Find(name)
		if !routed {
			continue
		}
		p, err := st.place(r)
		if errors.Is(err, fault.NotFound) || p.frozen != nil { // lstat knows what a missing volume means.
			continue
		}
		if err == nil && frozen[p.history] == nil {
			frozen[p.history], err = p.history.Freeze()
		}
		if err != nil {
			return err
		}
		state, err := st.clean(frozen[p.history][p.volume])
		if err != nil {
			return err
		}
		p.frozen = &state
		st.places[r.Path] = p
	}
	return nil
}

// clean returns a live volume's state as a snapshot would hold it.
func (st *state) clean(live store.State) (store.State, error) {
	if live.Root.IsZero() {
		return live, nil
	}
	return st.manager.library.Clean(live)
}
