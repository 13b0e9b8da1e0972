package store

import "math"

// grafter copies inodes of another tree into a draft. It keeps the hard links
// among them, and changes no timestamp.
type grafter struct {
	Draft
	from *view
	// copies finds the copy of a file that has several names.
	copies map[Ino]Ino
}

func newGrafter(d Draft, from *view) *grafter { return &grafter{d, from, map[Ino]Ino{}} }

// graft copies an inode to a new name, a directory without its entries.
func (g *grafter) graft(at Place, source Attr) (Ino, error) {
	enter := func(t *tx, a *Attr) error {
		dir, err := t.attr(at.Dir)
		t.enter(&dir, at.Name, a.child())
		t.putAttr(&dir)
		return err
	}
	if ino, ok := g.copies[source.Ino]; ok {
		return ino, g.edit(func(t *tx) error {
			a, err := t.attr(ino)
			if err != nil {
				return err
			}
			a.Links++
			t.putAttr(&a)
			return enter(t, &a)
		})
	}
	ino, err := g.importInode(g.from, &source, func(t *tx) error {
		a := source
		if a.Ino, a.Links = t.newIno(), 1; a.IsDir() {
			a.Links, a.Size = 2, 0
		}
		if err := enter(t, &a); err != nil {
			return err
		}
		return t.copyInode(g.from, source.Ino, &a)
	})
	if !source.IsDir() && source.Links > 1 {
		g.copies[source.Ino] = ino
	}
	return ino, err
}

// graftBelow copies all that is below a directory. It does not recurse, since a tree can be of any depth.
func (g *grafter) graftBelow(into, source Ino) error {
	for queue := [][2]Ino{{into, source}}; len(queue) > 0; queue = queue[1:] {
		entries, err := g.from.entries(queue[0][1], FirstCookie, math.MaxInt)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			a, err := g.from.attr(entry.Ino)
			if err != nil {
				return err
			}
			ino, err := g.graft(Place{queue[0][0], entry.Name}, a)
			if err != nil {
				return err
			}
			if a.IsDir() {
				queue = append(queue, [2]Ino{ino, a.Ino})
			}
		}
	}
	return nil
}
