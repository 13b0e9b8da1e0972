package store

import (
	"bytes"
	"errors"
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
