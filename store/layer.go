package store

import (
	"bytes"

	"github.com/tidwall/btree"
)

const (
	// itemOverhead is roughly what a row or a span costs in memory besides its bytes.
	itemOverhead = 96
	// Writes that continue one another share a span up to this size.
	coalesceBytes = 16 << 10
)

// row sets or deletes one key that is not an extent.
type row struct {
	key string
	rowValue
}

type rowValue struct {
	value   string
	deleted bool
}

// layer is changes that are not yet sealed. Its rows hide older ones by key and
// its spans by range, so it stays true when a seal chunks the data below it anew.
type layer struct {
	// attrs has the rows that nearly every operation reads and writes, and that none scans.
	attrs map[Ino]rowValue
	rows  btree.Map[string, rowValue]
	spans spanSet
	// bytes counts all that was written, overwritten or not, and so bounds the journal too.
	bytes int64
}

func newLayer() *layer { return &layer{attrs: map[Ino]rowValue{}, spans: newSpanSet()} }

// apply copies a change into the layer and returns the bytes that it counted.
func (l *layer) apply(c *change) (added int64) {
	for _, r := range c.rows {
		added += int64(len(r.key) + len(r.value))
		if replaced := l.set(r); !replaced {
			added += itemOverhead
		}
	}
	for _, s := range c.spans {
		added += int64(len(s.data)) + itemOverhead
		l.spans.cover(l.own(s))
	}
	l.bytes += added
	return added
}

func (l *layer) set(r row) (replaced bool) {
	ino, k := splitKey(r.key)
	if k != kindAttr {
		_, replaced = l.rows.Set(r.key, r.rowValue)
		return replaced
	}
	before := len(l.attrs)
	l.attrs[ino] = r.rowValue
	return len(l.attrs) == before
}

func (l *layer) get(key string) (r rowValue, ok bool) {
	if ino, k := splitKey(key); k == kindAttr {
		r, ok = l.attrs[ino]
		return r, ok
	}
	return l.rows.Get(key)
}

// each visits every row, in no order.
func (l *layer) each(visit func(key string, r rowValue) bool) {
	l.rows.Scan(visit)
	for ino, r := range l.attrs {
		visit(prefixKey(ino, kindAttr), r)
	}
}

// own copies a span's data, onto the end of the span before it if both are small.
func (l *layer) own(s span) span {
	if s.isFresh() && s.start > 0 && len(s.data) < coalesceBytes/2 {
		previous, ok := l.spans.Get(span{ino: s.ino, end: s.start})
		if ok && previous.isFresh() && len(previous.data)+len(s.data) <= coalesceBytes {
			if length := len(previous.data) + len(s.data); length > cap(previous.data) {
				// append alone would grow by a quarter, and copy for nearly every write.
				previous.data = append(make([]byte, 0, min(2*length, coalesceBytes)), previous.data...)
			}
			previous.data, previous.end = append(previous.data, s.data...), s.end
			return previous
		}
	}
	s.data = bytes.Clone(s.data)
	return s
}
