package store

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
)

func (v *view) file(ino Ino) (Attr, error) {
	a, err := v.attr(ino)
	switch {
	case err != nil:
		return a, err
	case a.IsDir():
		return a, syscall.EISDIR
	case a.Type() != syscall.S_IFREG:
		return a, syscall.EINVAL
	}
	return a, nil
}

// ReadAt reads from a file. It is short only at the end.
func (v *Volume) ReadAt(ino Ino, out []byte, offset int64) (int, error) {
	var pieces []span
	var root cas.Ref
	length, err := read(v, func(view view) (int64, error) {
		root = view.base.Root()
		a, err := view.file(ino)
		if err != nil {
			return 0, err
		}
		length := max(0, min(int64(len(out)), a.Size-offset))
		pieces = pieces[:0]
		return length, view.pieces(ino, offset, offset+length, func(s span) bool {
			pieces = append(pieces, s)
			return true
		})
	})
	if err != nil {
		return 0, err
	}
	if v.ahead != nil && length > 0 {
		v.recall.note(fileRead{ino, offset, offset + length})
		if from, to := v.ahead.advance(ino, offset, offset+length, v.store.blobs.PrefetchLimit()); from < to {
			go v.store.fetchAhead(v.store.forest.Tree(root), ino, from, to)
		}
	}
	if err := v.store.fill(out[:length], offset, pieces...); errors.Is(err, fault.Unreachable) {
		return 0, err
	} else if err != nil {
		// A seal and a collection may have taken chunks that were overwritten meanwhile.
		if moved, _ := read(v, func(view view) (bool, error) { return view.base.Root() != root, nil }); moved {
			return v.ReadAt(ino, out, offset)
		}
		return 0, err
	}
	return int(length), nil
}

// fill gives out, which starts at an offset of the file, the bytes of some pieces and zeros between them.
func (s *Store) fill(out []byte, offset int64, pieces ...span) error {
	var parts []cas.Part
	var filled int64
	for _, piece := range pieces {
		clear(out[filled : piece.start-offset])
		filled = piece.end - offset
		if into := out[piece.start-offset : filled]; piece.chunk == nil {
			copy(into, piece.data)
		} else {
			parts = append(parts, cas.Part{Chunk: *piece.chunk, Offset: piece.skip, Out: into})
		}
	}
	clear(out[filled:])
	return s.blobs.Read(parts)
}

// Reader returns a file's content, up to the size in a.
func (v *Volume) Reader(a Attr) *io.SectionReader {
	return io.NewSectionReader(fileReader{v, a.Ino}, 0, a.Size)
}

type fileReader struct {
	volume *Volume
	ino    Ino
}

func (r fileReader) ReadAt(out []byte, offset int64) (int, error) {
	n, err := r.volume.ReadAt(r.ino, out, offset)
	if err == nil && n < len(out) {
		err = io.EOF
	}
	return n, err
}

// Seek finds the next data (unix.SEEK_DATA) or hole (unix.SEEK_HOLE) from an offset.
func (v *Volume) Seek(ino Ino, offset int64, whence int) (int64, error) {
	return read(v, func(view view) (int64, error) {
		a, err := view.file(ino)
		if err != nil {
			return 0, err
		}
		if offset < 0 || offset >= a.Size {
			return 0, syscall.ENXIO
		}
		switch whence {
		case unix.SEEK_DATA:
			found := int64(-1)
			err = view.pieces(ino, offset, a.Size, func(s span) bool {
				found = s.start
				return false
			})
			if err == nil && found < 0 {
				err = syscall.ENXIO
			}
			return found, err
		case unix.SEEK_HOLE:
			if a.Allocated == a.Size {
				return a.Size, nil
			}
			found := offset
			err = view.pieces(ino, offset, a.Size, func(s span) bool {
				if s.start == found {
					found = s.end
				}
				return found == s.end
			})
			return found, err
		}
		return 0, syscall.EINVAL
	})
}
