package catalog

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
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

// Fact is a fact as its stream has it.
type Fact struct {
	Value []byte
	key   string
}

// Facts is what a stream holds.
type Facts struct {
	owner *keys.Key
	bytes int64 // of the records
	// later has the changes that came while the stream was read. Its deletions may yet fail.
	values, later map[string][]byte
}

// Facts reads the stream itself, and trusts nothing in the index. Updates go on
// meanwhile: it returns every fact as of the call, and maybe newer ones too.
func (b *Book) Facts() (Facts, error) {
	b.replacing.RLock()
	defer b.replacing.RUnlock()
	var indexed progress
	b.updating.Lock()
	err := errors.Join(b.settleLocked(), b.reading(func() error { indexed = b.progress; return nil }))
	b.updating.Unlock()
	if err != nil {
		return Facts{}, err
	}
	t, facts := b.newTally(progress{}), Facts{owner: b.owner, bytes: indexed.Offset}
	err = b.logIn(b.catalog.streams).Verify(func(encoded []byte, next int64) error {
		if next > indexed.Offset && facts.later == nil {
			facts.values, facts.later = t.values, map[string][]byte{}
			t.values = facts.later
		}
		return t.add(encoded, next)
	})
	if facts.later == nil {
		facts.values = t.values
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.destroyed {
		return Facts{owner: b.owner}, nil
	}
	if err == nil && t.records < indexed.Records {
		err = t.damaged()
	}
	return facts, err
}

// settleLocked makes sure that a record that failed, and was taken back, cannot return after a power cut.
func (b *Book) settleLocked() error {
	if _, doubtful := b.catalog.doubtful.Load(b.id); doubtful {
		if err := b.catalog.streams.SyncFile(b.id.String()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		b.catalog.doubtful.Delete(b.id)
	}
	return nil
}

// All returns every fact.
func (f Facts) All() iter.Seq[Fact] { return f.under("") }

// Group returns the facts of a group.
func (f Facts) Group(table, group string) iter.Seq[Fact] {
	prefix := f.owner.Blind(table, group)
	return f.under(string(prefix[:]))
}

func (f Facts) under(prefix string) iter.Seq[Fact] {
	return func(yield func(Fact) bool) {
		for _, values := range []map[string][]byte{f.values, f.later} {
			for key, value := range values {
				if value != nil && strings.HasPrefix(key, prefix) && !yield(Fact{value, key}) {
					return
				}
			}
		}
	}
}

// Deleted reports whether the stream has the record of a fact's deletion.
func (f Facts) Deleted(table, group, key string) bool {
	value, known := f.values[string(factKey(f.owner, table, group, key))]
	return known && value == nil
}
