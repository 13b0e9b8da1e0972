package proof

import (
	"io"
	"slices"
)

// Part is a run of bytes, such as a bytes.Reader or an io.SectionReader.
type Part interface {
	io.ReaderAt
	Size() int64
}

// Join returns parts one after another, and copies none.
func Join(parts ...Part) *io.SectionReader {
	j, size := joined{parts, make([]int64, len(parts))}, int64(0)
	for i, part := range parts {
		size += part.Size()
		j.ends[i] = size
	}
	return io.NewSectionReader(j, 0, size)
}

type joined struct {
	parts []Part
	ends  []int64
}

// ReadAt is asked only for bytes that exist, since a SectionReader stands before it.
func (j joined) ReadAt(out []byte, offset int64) (filled int, err error) {
	for filled < len(out) {
		at := offset + int64(filled)
		i, _ := slices.BinarySearch(j.ends, at+1)
		into := out[filled:][:min(int64(len(out)-filled), j.ends[i]-at)]
		n, err := j.parts[i].ReadAt(into, at-j.ends[i]+j.parts[i].Size())
		if filled += n; n < len(into) {
			return filled, err
		}
	}
	return filled, nil
}
