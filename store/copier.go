package store

import (
	"cmp"
	"errors"
	"path"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
)

// Copier puts parts of a state at paths of a draft. It shares their chunks, keeps
// their hard links and times, follows no symbolic link, and leaves what is equal already.
// The state must be one that the draft's owner may hold.
type Copier struct {
	g     *grafter
	delta *Delta // from the draft as the first Mirror found it
	// standsFor says which inode of the source each file that was left is taken for.
	standsFor map[Ino]Ino
}

// CopierFrom returns a copier from a state into the draft.
func (d Draft) CopierFrom(from State) *Copier {
	return &Copier{g: newGrafter(d, d.store.View(from).atRest()), standsFor: map[Ino]Ino{}}
}

// copying is a name of the draft, and what it is to become.
type copying struct {
	at     Place // zero for the root
	source Attr
}

// Overlay unpacks one path over another as tar would: directories merge, and all else is replaced.
func (c *Copier) Overlay(to, from string) error { return c.place(to, from, false) }

// Mirror makes a path equal to one of the source, or removes it if that is missing. Its cost follows their difference.
func (c *Copier) Mirror(to, from string) error {
	if c.delta == nil {
		sealed, err := c.g.Finish()
		if err != nil {
			return err
		}
		c.delta = &Delta{before: c.g.store.viewOf(sealed), after: c.g.from}
	}
	return c.place(to, from, true)
}

func (c *Copier) place(to, from string, exactly bool) error {
	source, err := c.g.from.lstat(from)
	switch {
	case err != nil:
		return err
	case !source.Exists() && exactly:
		return c.g.RemoveAll(to)
	case !source.Exists():
		return fault.NotFound.Errorf("there is no %q to copy", from)
	}
	return c.changing(to, func(at Place) error {
		// A tree can be too deep to recurse into.
		for stack := []copying{{at, source}}; len(stack) > 0; {
			next := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			existing, dir, err := c.put(next, exactly)
			if err == nil && dir != 0 {
				stack, err = c.appendEntries(stack, dir, existing == dir && exactly, next.source.Ino)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// appendEntries adds the work below a directory. With extras, the draft's has names of its own to remove.
func (c *Copier) appendEntries(stack []copying, dir Ino, extras bool, source Ino) (_ []copying, err error) {
	var names []string
	switch {
	case !extras:
		names, err = c.g.from.appendNames(nil, source)
	case dir == source:
		names, err = c.delta.namesToVisit(dir, source)
	default:
		names, err = namesInEither(c.g.atRest(), dir, c.g.from, source)
	}
	for i := len(names) - 1; err == nil && i >= 0; i-- {
		next := copying{at: Place{dir, names[i]}}
		next.source, err = c.g.from.find(Place{source, names[i]})
		stack = append(stack, next)
	}
	return stack, err
}

// put settles one name. It returns the inode that had the name, and the directory that has it now, if any.
func (c *Copier) put(next copying, exactly bool) (was, dir Ino, err error) {
	existing, err := c.g.occupant(next.at)
	source := next.source
	switch {
	case err != nil:
		return 0, 0, err
	case existing.IsDir() && source.IsDir():
		return existing.Ino, existing.Ino, c.adoptDirectory(existing, source)
	case existing.Ino == Root || existing.IsDir() && existing.Size > 0 && !exactly:
		name, err := c.g.Path(existing.Ino)
		return 0, 0, cmp.Or(err, fault.Conflict.Errorf("%q is a directory, and a file would take its place: remove it first, or choose another path", "/"+name))
	}
	if left, err := c.leave(existing, source); left || err != nil {
		return existing.Ino, 0, err
	}
	if err := c.g.removeTree(next.at, existing); err != nil || !source.Exists() {
		return existing.Ino, 0, err
	}
	if err := c.findTwin(source, exactly); err != nil {
		return 0, 0, err
	}
	ino, err := c.g.graft(next.at, source)
	if !source.IsDir() {
		ino = 0
	}
	return existing.Ino, ino, err
}

// leave reports whether a file of the draft can stand for one of the source.
func (c *Copier) leave(existing, source Attr) (bool, error) {
	if !existing.Exists() || !source.Exists() {
		return false, nil
	}
	if ino, copied := c.g.copies[source.Ino]; copied {
		return ino == existing.Ino, nil
	}
	if other, taken := c.standsFor[existing.Ino]; taken && other != source.Ino {
		return false, nil
	}
	same, err := c.sameAttrs(existing, source)
	if same && err == nil {
		same, err = sameContent(c.g.atRest(), existing.Ino, c.g.from, source.Ino)
	}
	if same && max(existing.Links, source.Links) > 1 {
		c.g.copies[source.Ino], c.standsFor[existing.Ino] = existing.Ino, source.Ino
	}
	return same, err
}

// findTwin lets a mirrored file be linked again to its other names, wherever the draft still has them.
func (c *Copier) findTwin(source Attr, exactly bool) error {
	if _, copied := c.g.copies[source.Ino]; copied || !exactly || source.IsDir() || source.Links < 2 {
		return nil
	}
	paths, err := c.g.from.paths(source.Ino)
	for i, found := 0, false; err == nil && !found && i < len(paths); i++ {
		var twin Attr
		if twin, err = c.g.Lstat(paths[i]); err == nil && twin.Birth == source.Birth {
			found, err = c.leave(twin, source)
		}
	}
	return err
}

func (c *Copier) sameAttrs(a, b Attr) (bool, error) {
	if a.Mode != b.Mode || a.UID != b.UID || a.GID != b.GID || a.Mtime != b.Mtime {
		return false, nil
	}
	return sameXattrs(c.g.atRest(), &a, c.g.from, &b)
}

func (c *Copier) adoptDirectory(existing, source Attr) error {
	if same, err := c.sameAttrs(existing, source); same || err != nil {
		return err
	}
	source.Birth, source.Links, source.Size = existing.Birth, existing.Links, existing.Size
	return c.g.edit(func(t *tx) error { return t.adoptAttrs(existing.Ino, c.g.from, source) })
}

// Copy replaces a path with a new inode like one of the source: a file with no other name, or an empty directory.
func (c *Copier) Copy(to string, source Attr) (ino Ino, err error) {
	source.Links = 1
	err = c.changing(to, func(at Place) error {
		existing, err := c.g.occupant(at)
		if err == nil {
			err = c.g.removeTree(at, existing)
		}
		if err == nil {
			ino, err = newGrafter(c.g.Draft, c.g.from).graft(at, source)
		}
		return err
	})
	return ino, err
}

// CopyXattrs gives an inode of the draft the extended attributes of one of the source, in place of its own.
func (c *Copier) CopyXattrs(to Ino, source Attr) error {
	return c.g.edit(func(t *tx) error {
		a, err := t.attr(to)
		if err != nil {
			return err
		}
		a.Ino, a.xattrBytes = source.Ino, source.xattrBytes
		return t.adoptAttrs(to, c.g.from, a)
	})
}

// changing runs a change to a path, with its parents made.
func (c *Copier) changing(name string, change func(Place) error) error {
	d, name := c.g.Draft, path.Clean("/"+name)
	if name == "/" {
		return change(Place{})
	}
	dir, err := d.MkdirAll(path.Dir(name))
	if errors.Is(err, syscall.ENOTDIR) {
		return fault.Conflict.Errorf("a file or a link is in the way of %q: remove it first, or choose another path", name)
	} else if err != nil {
		return err
	}
	return d.touchingParent(Place{dir, path.Base(name)}, change)
}
