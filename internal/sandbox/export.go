package sandbox

import (
	"errors"
	"path"
	"strings"

	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/ref"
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
	for _, each := range paths {
		n, err := st.lstatAtRest(each)
		switch {
		case err != nil:
			return nil, err
		case n.volume == nil:
		case !n.isDir():
			parts = append(parts, fill.Entries(n.volume, n.attr, path.Base(each)))
		case each == top.path:
			parts = append(parts, fill.Entries(n.volume, n.attr, archive.Top))
		default:
			parts = append(parts, fill.Entries(n.volume, n.attr, strings.TrimPrefix(each, prefix)))
		}
	}
	return parts, nil
}

// lstatAtRest is lstat in a volume that changes no more.
func (st *state) lstatAtRest(name string) (node, error) {
	routes := st.settings.routes()
	if r, _, routed := routes.Find(name); routed {
		p, err := st.place(r)
		if err == nil {
			var frozen store.State
			frozen, err = st.atRest(p)
			p.frozen = &frozen
			st.places[r.Path] = p
		}
		if err != nil && !errors.Is(err, fault.NotFound) { // lstat knows what a missing volume means.
			return node{}, err
		}
	}
	return st.lstat(routes, name)
}

// atRest returns a place as a snapshot would hold it now.
func (st *state) atRest(p place) (store.State, error) {
	frozen, err := p.freeze()
	if err != nil || p.frozen != nil || frozen.Root.IsZero() {
		return frozen, err
	}
	return st.manager.library.Clean(frozen)
}
