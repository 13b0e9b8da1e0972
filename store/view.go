package store

import (
	"slices"
	"syscall"

	"github.com/tidwall/btree"

	"github.com/loamfs/loam/internal/tree"
)

// view reads a volume through its layers.
type view struct {
	pending []row    // of the change being made; only get sees them
	layers  []*layer // newest first
	base    tree.Tree
}

func (s *Store) viewOf(state State) *view { return &view{base: s.forest.Tree(state.Root)} }

func (v *view) get(key string) (string, bool, error) {
	for _, r := range slices.Backward(v.pending) {
		if r.key == key {
			return r.value, !r.deleted, nil
		}
	}
	for _, l := range v.layers {
		if r, ok := l.get(key); ok {
			return r.value, !r.deleted, nil
		}
	}
	entry, ok, err := v.base.Get(key)
	return entry.Value, ok, err
}

// scan visits the rows from one key up to another, unsealed attributes aside, until visit returns false.
func (v *view) scan(from, to string, visit func(key, value string) bool) error {
	var cursors []btree.MapIter[string, rowValue]
	for _, l := range v.layers {
		if cursor := l.rows.Iter(); cursor.Seek(from) && cursor.Key() < to {
			cursors = append(cursors, cursor)
		}
	}
	more := true
	// drain visits the layers' rows up to and including a key, and reports whether they have that key.
	drain := func(limit string) (shadowed bool) {
		for more && len(cursors) > 0 {
			newest := &cursors[0]
			for i := range cursors {
				if cursors[i].Key() < newest.Key() {
					newest = &cursors[i]
				}
			}
			key, r := newest.Key(), newest.Value()
			if key > limit {
				break
			}
			for i := len(cursors) - 1; i >= 0; i-- {
				if cursors[i].Key() == key && (!cursors[i].Next() || cursors[i].Key() >= to) {
					cursors = slices.Delete(cursors, i, i+1)
				}
			}
			shadowed, more = key == limit, r.deleted || visit(key, r.value)
		}
		return shadowed
	}
	err := v.base.Scan(from, to, func(entry tree.Entry) bool {
		if !drain(entry.Key) && more {
			more = visit(entry.Key, entry.Value)
		}
		return more
	})
	if err == nil {
		drain(to)
	}
	return err
}

// rows returns an inode's rows of one kind.
func (v *view) rows(ino Ino, k kind) (found []row, err error) {
	err = v.scan(prefixKey(ino, k), prefixKey(ino, k+1), func(key, value string) bool {
		found = append(found, row{key, rowValue{value: value}})
		return true
	})
	return found, err
}

// pieces visits, in order, the parts of a file's range that are not holes, until visit returns false.
func (v *view) pieces(ino Ino, start, end int64, visit func(span) bool) error {
	_, err := v.piecesBelow(v.layers, ino, start, end, visit)
	return err
}

func (v *view) piecesBelow(layers []*layer, ino Ino, start, end int64, visit func(span) bool) (more bool, err error) {
	more = true
	if start >= end {
		return more, nil
	}
	if len(layers) == 0 {
		err = v.base.Scan(extentKey(ino, start+1), prefixKey(ino, kindExtent+1), func(extent tree.Entry) bool {
			s := spanOf(extent)
			if s.start < end {
				more = visit(s.clip(start, end))
			}
			return more && s.end < end
		})
		return more, err
	}
	for more && start < end {
		s, ok := layers[0].spans.after(ino, start)
		if !ok || s.start >= end {
			return v.piecesBelow(layers[1:], ino, start, end, visit)
		}
		if more, err = v.piecesBelow(layers[1:], ino, start, s.start, visit); err != nil {
			return false, err
		}
		if more && !s.isHole() {
			more = visit(s.clip(start, end))
		}
		start = s.end
	}
	return more, nil
}

// batchOfPieces returns a bounded number of a file's pieces from an offset on, and the offset after them.
func (v *view) batchOfPieces(a *Attr, offset int64) (batch []span, next int64, err error) {
	const batchSize = 4096
	next = a.Size
	err = v.pieces(a.Ino, offset, a.Size, func(s span) bool {
		if batch = append(batch, s); len(batch) == batchSize {
			next = s.end
		}
		return len(batch) < batchSize
	})
	return batch, next, err
}

// attr fails with ESTALE for a number that is not in use, which makes the kernel look the name up again.
func (v *view) attr(ino Ino) (Attr, error) {
	value, ok, err := v.get(prefixKey(ino, kindAttr))
	if err != nil {
		return Attr{}, err
	}
	if !ok {
		return Attr{}, syscall.ESTALE
	}
	return decodeAttr(ino, value)
}

func (v *view) child(at Place) (child, error) {
	if len(at.Name) > MaxName {
		return child{}, syscall.ENAMETOOLONG
	}
	value, _, err := v.get(entryKey(at.Dir, at.Name))
	return decodeChild(value), err
}

func (v *view) lookup(at Place) (Attr, error) {
	c, err := v.child(at)
	if err != nil {
		return Attr{}, err
	}
	if !c.exists() {
		return Attr{}, syscall.ENOENT
	}
	return v.attr(c.ino)
}

// places returns the names that a set of rows records: an inode's own, or the volume's excluded ones.
func (v *view) places(ino Ino, k kind) ([]Place, error) {
	rows, err := v.rows(ino, k)
	places := make([]Place, len(rows))
	for i, r := range rows {
		places[i] = placeOf(r.key)
	}
	return places, err
}

// parent returns one name of an inode. The root and an orphan have the zero Place.
func (v *view) parent(ino Ino) (at Place, err error) {
	err = v.scan(prefixKey(ino, kindParent), prefixKey(ino, kindParent+1), func(key, _ string) bool {
		at = placeOf(key)
		return false
	})
	return at, err
}

// find is lookup, with the zero Attr for a name that is not there.
func (v *view) find(at Place) (Attr, error) {
	if at.Dir == 0 || len(at.Name) > MaxName {
		return Attr{}, nil
	}
	c, err := v.child(at)
	if err != nil || !c.exists() {
		return Attr{}, err
	}
	return v.attr(c.ino)
}

// atRest reads a view, or a draft between two changes.
func (v *Volume) atRest() *view {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return &view{layers: v.layers, base: v.base}
}
