package store

import "path"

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
