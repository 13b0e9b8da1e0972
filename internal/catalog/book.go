package catalog

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/records"
)

// MaxFact is the longest encoded value, in bytes. It keeps a fact within one Badger transaction.
const MaxFact = 1 << 20

var streamFormat = disk.Format{Name: "record stream", Magic: "loamrec", Version: 1}

// Strings are stored as bytes, because a file name need not be UTF-8.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano, String: cbor.StringToByteString, Sort: cbor.SortCanonical}.EncMode()
	decoding, _ = cbor.DecOptions{
		ByteStringToString:  cbor.ByteStringToStringAllowed,
		ByteStringToTime:    cbor.ByteStringToTimeAllowed,
		FieldNameByteString: cbor.FieldNameByteStringAllowed,
	}.DecMode()
)

// Marshal encodes a value as facts are encoded.
func Marshal(value any) ([]byte, error) { return encoding.Marshal(value) }

// Unmarshal reverses Marshal.
func Unmarshal(encoded []byte, value any) error { return decoding.Unmarshal(encoded, value) }

// StreamID names a stream.
type StreamID [16]byte

func (id StreamID) String() string { return hex.EncodeToString(id[:]) }

// record is one numbered step of a stream. Its keys are blinded, and lack the stream's prefix.
type record struct {
	_       struct{} `cbor:",toarray"`
	Number  uint64
	Changes []Entry
}

// progress is how much of a stream the index holds.
type progress struct {
	_       struct{} `cbor:",toarray"`
	Records uint64
	Offset  int64
}

// Book is a durable map of facts, each named by a table, a group and a key. Its
// stream is the truth, and the index answers reads. A stream has one Book at a time.
type Book struct {
	catalog *Catalog
	owner   *keys.Key
	id      StreamID
	log     *records.Log

	// updating serialises updates. Reads take it only to catch up.
	updating sync.Mutex
	count    uint64
	// mu guards current, which says that the index holds every record.
	mu      sync.RWMutex
	current bool
}

// Book returns the book of a stream. The first use indexes the records that the index lacks.
func (c *Catalog) Book(owner *keys.Key, id StreamID) *Book {
	return &Book{catalog: c, owner: owner, id: id, log: records.New(c.streams, id.String(), streamFormat, owner)}
}

func (b *Book) progressKey() []byte { return append([]byte{spaceStream}, b.id[:]...) }

func (b *Book) indexKey(key []byte) []byte { return slices.Concat([]byte{spaceFact}, b.id[:], key) }

func (b *Book) factKey(table, group, key string) []byte {
	prefix, suffix := b.owner.Blind(table, group), b.owner.Blind(table, group, key)
	return slices.Concat(prefix[:], suffix[:])
}

func (b *Book) isCurrent() bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.current
}

func (b *Book) setCurrent(current bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current = current
}

func (b *Book) catchUp() error {
	if b.isCurrent() {
		return nil
	}
	b.updating.Lock()
	defer b.updating.Unlock()
	return b.catchUpLocked()
}

func (b *Book) catchUpLocked() error {
	if b.isCurrent() {
		return nil
	}
	var indexed progress
	if _, err := b.decode(b.progressKey(), &indexed); err != nil {
		return err
	}
	b.count = indexed.Records
	synced := false
	err := b.log.Replay(indexed.Offset, func(encoded []byte, next int64) error {
		var r record
		if err := Unmarshal(encoded, &r); err != nil || r.Number != b.count+1 {
			return fault.Damaged.Errorf("%s is damaged at record %d", b.catalog.streams.Path(b.id.String()), b.count+1)
		}
		if !synced {
			// A killed worker may have left a record unsynced, and the index must not run ahead of the disk.
			if err := b.catalog.streams.SyncFile(b.id.String()); err != nil {
				return err
			}
			synced = true
		}
		return b.index(r, next)
	})
	b.setCurrent(err == nil)
	return err
}

func (b *Book) index(r record, next int64) error {
	b.count = r.Number
	entries := make([]Entry, 0, len(r.Changes)+1)
	for _, change := range r.Changes {
		entries = append(entries, Entry{Key: b.indexKey(change.Key), Value: change.Value})
	}
	indexed, err := Marshal(progress{Records: r.Number, Offset: next})
	if err != nil {
		return err
	}
	return b.catalog.Apply(b.owner, append(entries, Entry{Key: b.progressKey(), Value: indexed}))
}

func (b *Book) decode(indexKey []byte, value any) (bool, error) {
	encoded, err := b.catalog.Get(b.owner, indexKey)
	if encoded == nil {
		return false, err
	}
	return true, Unmarshal(encoded, value)
}

// Get decodes a fact into value and reports whether there is one.
func (b *Book) Get(table, group, key string, value any) (bool, error) {
	if err := b.catchUp(); err != nil {
		return false, err
	}
	return b.decode(b.indexKey(b.factKey(table, group, key)), value)
}

// Scan visits the facts of a group in no particular order.
func (b *Book) Scan(table, group string, visit func(decode func(value any) error) error) error {
	if err := b.catchUp(); err != nil {
		return err
	}
	prefix := b.owner.Blind(table, group)
	return b.catalog.scan(b.owner, b.indexKey(prefix[:]), func(entry Entry) error {
		return visit(func(value any) error { return Unmarshal(entry.Value, value) })
	})
}

// Update runs change, and appends what it did as one durable record.
func (b *Book) Update(change func(*Tx) error) error {
	b.updating.Lock()
	defer b.updating.Unlock()
	if err := b.catchUpLocked(); err != nil {
		return err
	}
	tx := Tx{book: b, positions: map[string]int{}}
	if err := errors.Join(change(&tx), tx.failure); err != nil || len(tx.changes) == 0 {
		return err
	}
	r := record{Number: b.count + 1, Changes: tx.changes}
	encoded, err := Marshal(r)
	if err != nil {
		return err
	}
	if err := b.log.Commit(encoded); err != nil {
		return err
	}
	// The record stands even if the index fails: the next use reads it again.
	b.setCurrent(b.index(r, b.log.Committed()) == nil)
	return nil
}

// Close releases the stream's descriptor.
func (b *Book) Close() error { return b.log.Close() }

// Destroy deletes the stream and its part of the index.
func (b *Book) Destroy() error {
	entries := []Entry{{Key: b.progressKey()}}
	err := b.catalog.scan(b.owner, b.indexKey(nil), func(entry Entry) error {
		entries = append(entries, Entry{Key: entry.Key})
		return nil
	})
	return errors.Join(err, b.catalog.Apply(b.owner, entries), b.log.Remove())
}

// Tx gathers the changes of one record.
type Tx struct {
	book      *Book
	changes   []Entry
	positions map[string]int
	failure   error
}

// Get is Book.Get, and sees the changes made so far.
func (tx *Tx) Get(table, group, key string, value any) (bool, error) {
	factKey := tx.book.factKey(table, group, key)
	position, changed := tx.positions[string(factKey)]
	if !changed {
		return tx.book.decode(tx.book.indexKey(factKey), value)
	}
	if encoded := tx.changes[position].Value; encoded != nil {
		return true, Unmarshal(encoded, value)
	}
	return false, nil
}

// Put sets a fact. A value that cannot be stored fails the update.
func (tx *Tx) Put(table, group, key string, value any) {
	encoded, err := Marshal(value)
	if err == nil && len(encoded) > MaxFact {
		err = fault.Usage.Errorf("%d bytes are over the limit of %d", len(encoded), MaxFact)
	}
	if err != nil {
		tx.failure = fmt.Errorf("store %s: %w", table, err)
	}
	tx.set(tx.book.factKey(table, group, key), encoded)
}

// Delete removes a fact.
func (tx *Tx) Delete(table, group, key string) { tx.set(tx.book.factKey(table, group, key), nil) }

func (tx *Tx) set(key, value []byte) {
	tx.positions[string(key)] = len(tx.changes)
	tx.changes = append(tx.changes, Entry{Key: key, Value: value})
}
