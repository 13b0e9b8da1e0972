package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"syscall"
)

// sameContent reports whether two named files of sealed trees are stored alike.
// Equal bytes that were chunked differently count as different, which is the safe side.
func sameContent(first *view, a Ino, second *view, b Ino) (bool, error) {
	x, err := first.attr(a)
	if errors.Is(err, syscall.ESTALE) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	y, err := second.attr(b)
	if err != nil || x.Links == 0 || x.Type() != y.Type() || x.Size != y.Size || x.Allocated != y.Allocated || x.Device != y.Device {
		return false, err
	}
	if x.Type() == syscall.S_IFLNK {
		xTarget, _, xErr := first.get(prefixKey(a, kindTarget))
		yTarget, _, yErr := second.get(prefixKey(b, kindTarget))
		return xTarget == yTarget, errors.Join(xErr, yErr)
	}
	for offset := int64(0); offset < x.Size; {
		ys, _, yErr := second.batchOfPieces(&y, offset)
		var xs []span
		if xs, offset, err = first.batchOfPieces(&x, offset); err != nil || yErr != nil || !slices.EqualFunc(xs, ys, samePiece) {
			return false, errors.Join(err, yErr)
		}
	}
	return true, nil
}

func samePiece(x, y span) bool {
	if x.start != y.start || x.end != y.end || (x.chunk == nil) != (y.chunk == nil) {
		return false
	}
	if x.chunk == nil {
		return bytes.Equal(x.data, y.data)
	}
	return x.chunk.Name == y.chunk.Name && x.skip == y.skip
}

// SameBytes reports whether inodes of two views have one type and one content, however each is stored.
func SameBytes(first *Volume, a Attr, second *Volume, b Attr) (bool, error) {
	x, y := first.atRest(), second.atRest()
	switch {
	case a.Type() != b.Type():
		return false, nil
	case !a.Exists() || a.IsDir():
		return true, nil
	case a.Size != b.Size || a.Device != b.Device:
		return false, nil
	}
	same, err := sameContent(x, a.Ino, y, b.Ino)
	if same || err != nil || a.Type() != syscall.S_IFREG {
		return same, err
	}
	if same, err = first.store.dataMatches(x, &a, y, b.Ino); same && err == nil {
		same, err = first.store.dataMatches(y, &b, x, a.Ino)
	}
	return same, err
}

// dataMatches reports whether another file has a's bytes wherever a has no hole. It reads only the pieces that they do not share.
func (s *Store) dataMatches(first *view, a *Attr, second *view, b Ino) (bool, error) {
	for offset := int64(0); offset < a.Size; {
		batch, next, err := first.batchOfPieces(a, offset)
		if err != nil {
			return false, err
		}
		for _, piece := range batch {
			var others []span
			err := second.pieces(b, piece.start, piece.end, func(other span) bool {
				others = append(others, other)
				return true
			})
			if err == nil && len(others) == 1 && samePiece(piece, others[0]) {
				continue
			}
			x, y := make([]byte, piece.length()), make([]byte, piece.length())
			if err = errors.Join(err, s.fill(x, piece.start, piece), s.fill(y, piece.start, others...)); err != nil || !bytes.Equal(x, y) {
				return false, err
			}
		}
		offset = next
	}
	return true, nil
}

// SameXattrs reports whether inodes of two views have the same extended attributes.
func SameXattrs(first *Volume, a Attr, second *Volume, b Attr) (bool, error) {
	return sameXattrs(first.atRest(), &a, second.atRest(), &b)
}

func sameXattrs(first *view, a *Attr, second *view, b *Attr) (bool, error) {
	if a.xattrBytes != b.xattrBytes || a.xattrBytes == 0 {
		return a.xattrBytes == b.xattrBytes, nil
	}
	xs, xErr := first.rows(a.Ino, kindXattr)
	ys, yErr := second.rows(b.Ino, kindXattr)
	same := func(x, y row) bool { return x.key[prefixSize:] == y.key[prefixSize:] && x.value == y.value }
	return slices.EqualFunc(xs, ys, same), errors.Join(xErr, yErr)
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
