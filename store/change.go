package store

import (
	"encoding/binary"
	"strings"
	"unsafe"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

// change is the effect of one operation, and one record of the journal. It holds
// results, not the operation, so replaying it needs no filesystem logic.
//
//	request[8] result nextIno bytes inodes rowCount row... spanCount span...
//	row:  key deleted[1] value
//	span: ino start length form[1] (nothing | data | ref[64] skip)
//
// Numbers are uvarints, and a key or value has its length before it.
type change struct {
	request, result uint64
	totals
	rows  []row
	spans []span
}

const (
	formHole = iota
	formData
	formChunk
)

// isEmpty is true of a record that only carries a request's result past a seal. Its totals mean nothing.
func (c *change) isEmpty() bool { return len(c.rows)+len(c.spans) == 0 }

func (c *change) encode(out []byte) []byte {
	out = binary.BigEndian.AppendUint64(out, c.request)
	for _, number := range [...]uint64{c.result, uint64(c.nextIno), uint64(c.bytes), uint64(c.inodes), uint64(len(c.rows))} {
		out = binary.AppendUvarint(out, number)
	}
	for _, r := range c.rows {
		var deleted byte
		if r.deleted {
			deleted = 1
		}
		out = wire.AppendText(append(wire.AppendText(out, r.key), deleted), r.value)
	}
	out = binary.AppendUvarint(out, uint64(len(c.spans)))
	for _, s := range c.spans {
		for _, number := range [...]uint64{uint64(s.ino), uint64(s.start), uint64(s.length())} {
			out = binary.AppendUvarint(out, number)
		}
		switch {
		case s.data != nil:
			out = append(append(out, formData), s.data...)
		case s.chunk != nil:
			out = binary.AppendUvarint(s.chunk.AppendHint(s.chunk.AppendName(append(out, formChunk))), uint64(s.skip))
		default:
			out = append(out, formHole)
		}
	}
	return out
}

// decodeChange returns a change whose data points into record.
func decodeChange(record []byte) (*change, error) {
	in := wire.Reader{Rest: unsafe.String(unsafe.SliceData(record), len(record))} // No string of it is kept.
	c := &change{request: in.Fixed(8), result: in.Uvarint()}
	c.totals = totals{Ino(in.Uvarint()), int64(in.Uvarint()), int64(in.Uvarint())}
	for count := in.Uvarint(); count > 0 && !in.Failed; count-- {
		key, deleted, value := in.Text(), in.Fixed(1) != 0, in.Text()
		both := strings.Clone(key + value)
		c.rows = append(c.rows, row{both[:len(key)], rowValue{both[len(key):], deleted}})
	}
	for count := in.Uvarint(); count > 0 && !in.Failed; count-- {
		ino, start, length := Ino(in.Uvarint()), in.Uvarint(), in.Uvarint()
		s := hole(ino, int64(start), int64(start+length))
		switch in.Fixed(1) {
		case formHole:
		case formData:
			s.data = record[len(record)-len(in.Rest):]
			s.data = s.data[:len(in.Take(length))]
		case formChunk:
			chunk := cas.DecodeRef(in.Take(cas.NameSize), in.Take(cas.HintSize))
			s.chunk, s.skip = &chunk, int64(in.Uvarint())
		default:
			in.Failed = true
		}
		in.Failed = in.Failed || length == 0 || length > maxFileSize || start > maxFileSize-length
		c.spans = append(c.spans, s)
	}
	if !in.Done() {
		return nil, fault.Damaged.Errorf("a journal record is malformed")
	}
	return c, nil
}
