package store

import (
	"path"

	"github.com/loamfs/loam/cas"
)

// occupant returns what has a name, or the zero Attr. The zero Place is the root's.
func (d Draft) occupant(at Place) (Attr, error) {
	if at.Dir == 0 {
		return d.Stat(Root)
	}
	return d.atRest().find(at)
}

// RemoveAll removes a path below the root, if it is there, with all below it.
func (d Draft) RemoveAll(name string) error {
	dir, err := d.Lstat(path.Dir(name))
	if err != nil || !dir.IsDir() {
		return err
	}
	return d.touchingParent(Place{dir.Ino, path.Base(name)}, func(at Place) error {
		existing, err := d.occupant(at)
		if err != nil {
			return err
		}
		return d.removeTree(at, existing)
	})
}

// removeTree changes no timestamp. It does not recurse, since a tree can be of any depth.
func (d Draft) removeTree(at Place, existing Attr) error {
	if !existing.Exists() {
		return nil
	}
	doomed := []Place{at}
	for dirs := []Ino{existing.asDirectory()}; len(dirs) > 0 && dirs[0] != 0; dirs = dirs[1:] {
		err := d.List(dirs[0], func(name string, a Attr) bool {
			if doomed = append(doomed, Place{dirs[0], name}); a.IsDir() {
				dirs = append(dirs, a.Ino)
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	for i := len(doomed) - 1; i >= 0; i-- {
		if err := d.edit(func(t *tx) error { return t.prune(doomed[i]) }); err != nil {
			return err
		}
	}
	return nil
}

// touchingParent runs a change, and gives the directory a new time if the name then points
// elsewhere. Tools take that as their cue to list it again.
func (d Draft) touchingParent(at Place, change func(Place) error) error {
	before, err := d.occupant(at)
	if err == nil {
		err = change(at)
	}
	if err != nil {
		return err
	}
	return d.edit(func(t *tx) error {
		after, err := t.child(at)
		if err != nil || after.ino == before.Ino {
			return err
		}
		dir, err := t.attr(at.Dir)
		t.touch(&dir)
		return err
	})
}

// prune removes the name of a file or of an empty directory. It changes no timestamp.
func (t *tx) prune(at Place) error {
	dir, err := t.attr(at.Dir)
	if err != nil {
		return err
	}
	a, err := t.lookup(at)
	if err != nil {
		return err
	}
	t.leave(&dir, at.Name, a.child())
	t.putAttr(&dir)
	return t.unlinked(&a)
}

// Clean returns a live state as a snapshot holds it: without the files that are
// unlinked but still open, and without the excluded ones, whose paths it returns.
func (s *Store) Clean(out *cas.Writer, live State) (clean State, excluded []string, err error) {
	from := s.viewOf(live)
	orphans, err := from.orphans()
	if err != nil {
		return clean, nil, err
	}
	places, err := from.places(volumeIno, kindExcluded)
	if err != nil || len(orphans)+len(places) == 0 {
		return live, nil, err
	}
	d, err := s.Draft(out, live)
	if err == nil {
		err = d.Reclaim(orphans...)
	}
	for i := 0; err == nil && i < len(places); i++ {
		var path string
		if path, err = from.path(places[i]); err == nil {
			excluded = append(excluded, path)
			err = d.edit(func(t *tx) error { return t.prune(places[i]) })
		}
	}
	if err != nil {
		return clean, nil, err
	}
	clean, err = d.Finish()
	return clean, excluded, err
}
