package store

import (
	"encoding/binary"

	"github.com/tidwall/btree"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/tree"
	"github.com/loamfs/loam/internal/wire"
)

// span is a range of a file that is bytes in memory, a part of a chunk, or a hole.
type span struct {
	ino        Ino
	start, end int64
	data       []byte // never changed, though its spare capacity may be appended to
	chunk      *cas.Ref
	skip       int64 // where the range starts in the chunk
	inline     bool  // data came from the sealed tree, so it is no reason to chunk again
}

func hole(ino Ino, start, end int64) span { return span{ino: ino, start: start, end: end} }

func (s *span) length() int64 { return s.end - s.start }
func (s *span) isHole() bool  { return s.data == nil && s.chunk == nil }
func (s *span) isFresh() bool { return s.data != nil && !s.inline }

// clip returns the part of the span that lies in a range, which it must overlap.
func (s span) clip(start, end int64) span {
	start, end = max(start, s.start), min(end, s.end)
	if s.data != nil {
		s.data = s.data[start-s.start : end-s.start : end-s.start]
	} else if s.chunk != nil {
		s.skip += start - s.start
	}
	s.start, s.end = start, end
	return s
}

// extentKey uses the end, so that the first key after an offset is the extent that covers it.
func extentKey(ino Ino, end int64) string { return numberedKey(ino, kindExtent, uint64(end), "") }

func (s *span) extent() tree.Entry {
	entry := tree.Entry{Key: extentKey(s.ino, s.end)}
	if s.chunk == nil {
		entry.Value = string(s.data)
	} else {
		entry.Value = string(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(s.length())), uint64(s.skip)))
		entry.Ref = *s.chunk
	}
	return entry
}

func spanOf(extent tree.Entry) span {
	ino, _ := splitKey(extent.Key)
	end, _ := splitNumbered(extent.Key)
	s := span{ino: ino, end: int64(end)}
	if extent.Ref.IsZero() {
		s.start, s.data, s.inline = s.end-int64(len(extent.Value)), []byte(extent.Value), true
	} else {
		in, chunk := wire.Reader{Rest: extent.Value}, extent.Ref
		s.start, s.skip, s.chunk = s.end-int64(in.Uvarint()), int64(in.Uvarint()), &chunk
	}
	return s
}

// spanSet holds spans that do not overlap, in order of file and offset.
type spanSet struct{ *btree.BTreeG[span] }

func newSpanSet() spanSet {
	less := func(a, b span) bool { return a.ino < b.ino || (a.ino == b.ino && a.end < b.end) }
	return spanSet{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})}
}

// after returns a file's first span that ends beyond an offset.
func (set spanSet) after(ino Ino, offset int64) (found span, ok bool) {
	set.Ascend(span{ino: ino, end: offset + 1}, func(s span) bool {
		found, ok = s, s.ino == ino
		return false
	})
	return found, ok
}

// cover puts a span in place of whatever lay in its range.
func (set spanSet) cover(s span) {
	for {
		old, ok := set.after(s.ino, s.start)
		if !ok || old.start >= s.end {
			break
		}
		if old.start < s.start {
			set.Set(old.clip(old.start, s.start))
		}
		if old.end > s.end {
			set.Set(old.clip(s.end, old.end))
			break
		}
		set.Delete(old)
	}
	set.Set(s)
}
