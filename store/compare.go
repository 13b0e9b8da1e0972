package store

import (
	"errors"
	"slices"
	"syscall"

	"github.com/loamfs/loam/internal/tree"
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
	k := kindExtent
	if x.Type() == syscall.S_IFLNK {
		k = kindTarget
	}
	xs, err := first.sealedEntries(a, k)
	if err != nil {
		return false, err
	}
	ys, err := second.sealedEntries(b, k)
	return slices.EqualFunc(xs, ys, func(x, y tree.Entry) bool {
		return x.Key[prefixSize:] == y.Key[prefixSize:] && x.Value == y.Value && x.Ref.Name == y.Ref.Name
	}), err
}

func (v *view) sealedEntries(ino Ino, k kind) (entries []tree.Entry, err error) {
	err = v.base.Scan(prefixKey(ino, k), prefixKey(ino, k+1), func(entry tree.Entry) bool {
		entries = append(entries, entry)
		return true
	})
	return entries, err
}
