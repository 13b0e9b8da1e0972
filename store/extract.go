package store

import (
	"math"

	"github.com/loamfs/loam/cas"
)

// ExtractedFile is the name that Extract gives to anything but a directory.
const ExtractedFile = "content"

// Extract returns a directory of a state as a volume of its own, or a volume
// that holds one file as ExtractedFile. It shares every chunk.
func (s *Store) Extract(out *cas.Writer, state State, path string) (State, error) {
	from := s.viewOf(state)
	top, err := from.resolve(path, true)
	if err != nil || top.Ino == Root {
		return state, err
	}
	d, err := s.Draft(out, State{})
	if err != nil {
		return State{}, err
	}
	x := extraction{d, from, map[Ino]Ino{}}
	if top.IsDir() {
		empty := top
		empty.Links, empty.Size = 2, 0
		if err = d.edit(func(t *tx) error { return t.adoptAttrs(Root, from, empty) }); err == nil {
			err = x.directory(Root, top.Ino)
		}
	} else {
		err = x.entry(Place{Root, ExtractedFile}, top)
	}
	if err != nil {
		return State{}, err
	}
	return d.Finish()
}

type extraction struct {
	Draft
	from *view
	// copies finds the copy of a file that has several names.
	copies map[Ino]Ino
}

func (x *extraction) directory(into, source Ino) error {
	entries, err := x.from.entries(source, FirstCookie, math.MaxInt)
	for i := 0; err == nil && i < len(entries); i++ {
		var a Attr
		if a, err = x.from.attr(entries[i].Ino); err == nil {
			err = x.entry(Place{into, entries[i].Name}, a)
		}
	}
	return err
}

func (x *extraction) entry(at Place, source Attr) error {
	if ino, ok := x.copies[source.Ino]; ok {
		return x.edit(func(t *tx) error {
			dir, err := t.attr(at.Dir)
			if err != nil {
				return err
			}
			a, err := t.attr(ino)
			a.Links++
			t.enter(&dir, at.Name, a.child())
			t.putAttr(&dir)
			t.putAttr(&a)
			return err
		})
	}
	ino, err := x.update(Request{}, func(t *tx) error { return t.graft(at, x.from, source) })
	if err == nil && source.IsDir() {
		return x.directory(Ino(ino), source.Ino)
	}
	if source.Links > 1 {
		x.copies[source.Ino] = Ino(ino)
	}
	return err
}
