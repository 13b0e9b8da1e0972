package store

import (
	"io"
	"syscall"

	"golang.org/x/sys/unix"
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
	length, err := read(v, func(view view) (int64, error) {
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
	var filled int64
	for _, s := range pieces {
		clear(out[filled : s.start-offset])
		filled = s.end - offset
		if err := v.store.readSpan(s, out[s.start-offset:filled]); err != nil {
			return 0, err
		}
	}
	clear(out[filled:length])
	return int(length), nil
}

func (s *Store) readSpan(from span, out []byte) error {
	if from.chunk != nil {
		return s.blobs.ReadAt(*from.chunk, out, from.skip)
	}
	copy(out, from.data)
	return nil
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
