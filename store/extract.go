package store

import "github.com/loamfs/loam/cas"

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
	g := newGrafter(d, from)
	if top.IsDir() {
		empty := top
		empty.Links, empty.Size = 2, 0
		if err = d.edit(func(t *tx) error { return t.adoptAttrs(Root, from, empty) }); err == nil {
			err = g.graftBelow(Root, top.Ino)
		}
	} else {
		_, err = g.graft(Place{Root, ExtractedFile}, top)
	}
	if err != nil {
		return State{}, err
	}
	return d.Finish()
}
