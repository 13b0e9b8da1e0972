package store

import (
	"errors"
	"slices"
	"syscall"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
)

// keepLocal returns the target with what a restore leaves alone: the live
// state's excluded files and mount points, and the directories above them.
func (s *Store) keepLocal(out *cas.Writer, live, target State, rules *Rules) (State, error) {
	from := s.viewOf(live)
	excluded, err := from.places(volumeIno, kindExcluded)
	if err != nil {
		return target, err
	}
	paths := slices.Clone(rules.MountPoints)
	for _, at := range excluded {
		path, err := from.path(at)
		if err != nil {
			return target, err
		}
		paths = append(paths, path)
	}
	d, err := s.Draft(out, target)
	if err == nil {
		err = d.Configure(Rules{Exclude: rules.Exclude})
	}
	for g, i := newGrafter(d, from), 0; err == nil && i < len(paths); i++ {
		err = g.keep(paths[i])
	}
	if err != nil {
		return target, err
	}
	return d.Finish()
}

func (g *grafter) keep(path string) error {
	source, into := Root, Root
	for _, name := range components(path) {
		a, err := g.from.lookup(Place{source, name})
		if errors.Is(err, syscall.ENOENT) {
			return nil // A mount point that was moved away.
		} else if err != nil {
			return err
		}
		at := Place{into, name}
		existing, err := read(g.Volume, func(view view) (child, error) { return view.child(at) })
		switch {
		case err != nil:
		case existing.exists() && existing.isDir() != a.IsDir():
			err = fault.Conflict.Errorf("%q must stay, as an excluded file or a mount point, but the snapshot has something else at %q: move it away first", path, name)
		case existing.exists() && !existing.isDir():
			err = g.edit(func(t *tx) error { return t.prune(at) })
		}
		if source, into = a.Ino, existing.ino; err == nil && !existing.isDir() {
			into, err = g.graft(at, a)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
