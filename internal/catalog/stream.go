package catalog

import (
	"encoding/hex"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/records"
)

var streamFormat = disk.Format{Name: "record stream", Magic: "loamrec", Version: 1}

// Strings are stored as bytes, because a file name need not be UTF-8.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano, String: cbor.StringToByteString, Sort: cbor.SortCanonical}.EncMode()
	decoding, _ = cbor.DecOptions{
		ByteStringToString:  cbor.ByteStringToStringAllowed,
		ByteStringToTime:    cbor.ByteStringToTimeAllowed,
		FieldNameByteString: cbor.FieldNameByteStringAllowed,
		MaxArrayElements:    records.MaxRecord / factKeySize, // Whatever could be written can be read.
	}.DecMode()
)

// Marshal encodes a value as facts are encoded.
func Marshal(value any) ([]byte, error) { return encoding.Marshal(value) }

// Unmarshal reverses Marshal.
func Unmarshal(encoded []byte, value any) error { return decoding.Unmarshal(encoded, value) }

// StreamID names a stream.
type StreamID [16]byte

func (id StreamID) String() string { return hex.EncodeToString(id[:]) }

// Streams lists the streams that have a file.
func (c *Catalog) Streams() (ids []StreamID, err error) {
	names, err := c.streams.Names()
	for _, name := range names {
		if id, err := hex.DecodeString(name); err == nil && len(id) == len(StreamID{}) {
			ids = append(ids, StreamID(id))
		}
	}
	return ids, err
}

// Path returns the path of a stream's file.
func (c *Catalog) Path(id StreamID) string { return c.streams.Path(id.String()) }

// record is one numbered step of a stream. Its keys are blinded, and lack the stream's prefix.
type record struct {
	_       struct{} `cbor:",toarray"`
	Number  uint64
	Changes []Entry
}

// tally is the joint effect of consecutive records.
type tally struct {
	path    string
	records uint64 // the last one's number
	offset  int64
	values  map[string][]byte // nil for a fact that was deleted
	last    []Entry
}

func (b *Book) newTally(from progress) *tally {
	return &tally{path: b.catalog.Path(b.id), records: from.Records, offset: from.Offset, values: map[string][]byte{}}
}

// add takes the next record. A stream that was rewritten starts at any number.
func (t *tally) add(encoded []byte, next int64) error {
	var r record
	if Unmarshal(encoded, &r) != nil || r.Number == 0 || (t.records > 0 && r.Number != t.records+1) ||
		slices.ContainsFunc(r.Changes, func(change Entry) bool { return len(change.Key) != factKeySize }) {
		return t.damaged()
	}
	t.records, t.offset, t.last = r.Number, next, r.Changes
	for _, change := range r.Changes {
		t.values[string(change.Key)] = change.Value
	}
	return nil
}

func (t *tally) damaged() error {
	return fault.Damaged.Errorf("%s is damaged at record %d", t.path, t.records+1)
}
