package store

import (
	"encoding/binary"
	"io"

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

// Describe writes how a file of a sealed volume is stored, without reading its
// chunks. Files with one description have the same bytes; the converse does not hold.
func (v *Volume) Describe(a Attr, to io.Writer) error {
	for offset := int64(0); offset < a.Size; {
		var next int64
		batch, err := read(v, func(view view) (batch []span, err error) {
			batch, next, err = view.batchOfPieces(&a, offset)
			return batch, err
		})
		if err != nil {
			return err
		}
		var text []byte
		for _, s := range batch {
			for _, number := range []int64{s.start, s.end, s.skip, int64(len(s.data))} {
				text = binary.AppendVarint(text, number)
			}
			if text = append(text, s.data...); s.chunk != nil {
				text = s.chunk.AppendName(text)
			}
		}
		if _, err := to.Write(text); err != nil {
			return err
		}
		offset = next
	}
	return nil
}
