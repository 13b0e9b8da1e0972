package catalog

import (
	"errors"
	"slices"
	"sync"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/records"
)

const (
	// maxAttempts is how many generations of the index one read may outlast.
	maxAttempts = 3
	maxRecent   = 8
)

// progress is how much of a stream the index holds.
type progress struct {
	_       struct{} `cbor:",toarray"`
	Records uint64
	Offset  int64
	// Sum is the digest of all facts, and Recent has those of the last changes.
	Sum    uint64
	Recent map[token]uint64
}

// Book is a durable map of facts, each named by a table, a group and a key. Its
// stream is the truth, and the index answers reads. A stream has one Book at a time.
type Book struct {
	catalog *Catalog
	owner   *keys.Key
	id      StreamID
	replica replica

	// replacing keeps the file in its place for those who read all of it, updating serialises
	// updates, and appending guards log. Take them in this order, and before mu.
	replacing sync.RWMutex
	updating  sync.Mutex
	appending sync.Mutex
	log       *records.Log

	// mu guards the rest, and the book's part of the index. A read never waits for a sync.
	mu         sync.Mutex
	generation uint64 // of the index that holds every record, or zero
	progress   progress
	destroyed  bool
}

// Book returns the book of a stream. The first use indexes the records that the index lacks.
func (c *Catalog) Book(owner *keys.Key, id StreamID) *Book {
	b := &Book{catalog: c, owner: owner, id: id}
	b.log = b.logIn(c.streams)
	return b
}

func (b *Book) logIn(dir disk.Dir) *records.Log {
	return records.New(dir, b.id.String(), streamFormat, b.owner)
}

// ID returns the id of the book's stream.
func (b *Book) ID() StreamID { return b.id }

func (b *Book) progressKey() []byte { return append([]byte{spaceStream}, b.id[:]...) }

func (b *Book) indexKey(key []byte) []byte { return slices.Concat([]byte{spaceFact}, b.id[:], key) }

func factKey(owner *keys.Key, table, group, key string) []byte {
	prefix, suffix := owner.Blind(table, group), owner.Blind(table, group, key)
	return slices.Concat(prefix[:], suffix[:])
}

// reading runs read under mu, with an index that holds every record, and again if that fails it.
func (b *Book) reading(read func() error) (err error) {
	if b.owner.Erased() {
		return keys.ErrErased
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for range maxAttempts {
		if err = b.catchUpLocked(); err == nil {
			err = read()
		}
		if !errors.Is(err, errReset) {
			break
		}
	}
	return err
}

func (b *Book) catchUpLocked() error {
	if b.generation == b.catalog.Generation() {
		return nil
	}
	b.mu.Unlock()
	b.appending.Lock()
	defer b.appending.Unlock()
	b.mu.Lock()
	if b.progress.Records > 0 {
		// A replay that meets damage must not move the end of a log that has been written to.
		_ = b.log.Close() // All of it is synced.
		b.log = b.logIn(b.catalog.streams)
	}
	b.generation, b.progress = b.catalog.Generation(), progress{}
	err := b.replayLocked()
	if err != nil {
		b.generation = 0
	}
	return err
}

func (b *Book) replayLocked() error {
	encoded, err := b.catalog.Get(b.owner, b.progressKey())
	if err != nil {
		return err
	}
	if encoded != nil {
		if err := Unmarshal(encoded, &b.progress); err != nil {
			return b.catalog.fail(b.generation, err)
		}
		if err := b.forgetReplacedLocked(); err != nil {
			return err
		}
	}
	tail := b.newTally(b.progress)
	if err := b.log.Replay(b.progress.Offset, tail.add); err != nil {
		return err
	}
	if tail.records == b.progress.Records {
		return nil
	}
	// A killed worker may have left a record unsynced, and the index must not run ahead of the disk.
	if err := b.catalog.streams.SyncFile(b.id.String()); err != nil {
		return err
	}
	before := map[string][]byte{}
	for key := range tail.values {
		if b.progress.Records > 0 {
			if before[key], err = b.catalog.Get(b.owner, b.indexKey([]byte(key))); err != nil {
				return err
			}
		}
	}
	return b.indexLocked(tail, before)
}

// indexLocked applies records, given the values that they replace.
func (b *Book) indexLocked(t *tally, before map[string][]byte) error {
	if b.generation != b.catalog.Generation() {
		return errReset
	}
	next, known := progress{Records: t.records, Offset: t.offset, Sum: b.progress.Sum, Recent: map[token]uint64{}}, b.knownLocked()
	entries := make([]Entry, 0, len(t.values)+1)
	for name, value := range t.values {
		key := []byte(name)
		change := digestOf(key, value) - digestOf(key, before[name])
		if next.Sum += change; known != nil {
			known.add(key, change)
		}
		entries = append(entries, Entry{Key: b.indexKey(key), Value: value})
	}
	// A history's head is the last change of each record.
	for _, change := range t.last[max(0, len(t.last)-maxRecent):] {
		next.Recent[tokenOf(change.Key)] = digestOf(change.Key, change.Value)
	}
	encoded, err := Marshal(next)
	if err != nil {
		return err
	}
	b.progress = next
	return b.catalog.Apply(b.owner, append(entries, Entry{Key: b.progressKey(), Value: encoded}))
}

// scanLocked visits what the index holds under a prefix, unverified.
func (b *Book) scanLocked(prefix []byte, visit func(key, value []byte)) error {
	return b.catalog.Scan(b.owner, b.indexKey(prefix), func(entry Entry) error {
		visit(entry.Key[len(entry.Key)-factKeySize:], entry.Value)
		return nil
	})
}

// groupLocked returns the facts of a group, or with no prefix all.
func (b *Book) groupLocked(prefix []byte) (facts []Entry, err error) {
	var group token
	var sum uint64
	copy(group[:], prefix)
	err = b.scanLocked(prefix, func(key, value []byte) {
		facts, sum = append(facts, Entry{Key: key, Value: value}), sum+digestOf(key, value)
	})
	if err != nil {
		return nil, err
	}
	return facts, b.expectLocked(group, sum)
}

func (b *Book) value(key []byte) (value []byte, err error) {
	err = b.reading(func() error {
		if value, err = b.catalog.Get(b.owner, b.indexKey(key)); err != nil {
			return err
		}
		return b.expectLocked(tokenOf(key), digestOf(key, value))
	})
	return value, err
}

// Get decodes a fact into value and reports whether there is one.
func (b *Book) Get(table, group, key string, value any) (bool, error) {
	return (&Tx{book: b}).Get(table, group, key, value)
}

// Scan visits the facts of a group in no particular order.
func (b *Book) Scan(table, group string, visit func(decode func(value any) error) error) error {
	prefix := b.owner.Blind(table, group)
	var facts []Entry
	err := b.reading(func() (err error) {
		facts, err = b.groupLocked(prefix[:])
		return err
	})
	for i := 0; i < len(facts) && err == nil; i++ {
		err = visit(func(value any) error { return Unmarshal(facts[i].Value, value) })
	}
	return err
}

// Update runs change, and appends what it did as one durable record.
func (b *Book) Update(change func(*Tx) error) (err error) {
	b.updating.Lock()
	defer b.updating.Unlock()
	tx := Tx{book: b, values: map[string][]byte{}}
	if err := errors.Join(change(&tx), tx.failure); err != nil || len(tx.changes) == 0 {
		return err
	}
	before := make(map[string][]byte, len(tx.values))
	for key := range tx.values {
		if before[key], err = b.value([]byte(key)); err != nil {
			return err
		}
	}
	if err := b.commit(&tally{values: tx.values, last: tx.changes}, before); err != nil {
		return err
	}
	for _, value := range before {
		b.drop(value)
	}
	return nil
}

func (b *Book) commit(t *tally, before map[string][]byte) error {
	b.appending.Lock()
	defer b.appending.Unlock()
	// Both change only under appending.
	if t.records = b.progress.Records + 1; b.generation == 0 {
		return errReset
	}
	encoded, err := Marshal(record{Number: t.records, Changes: t.last})
	if err != nil {
		return err
	}
	if err := b.log.Commit(encoded); err != nil {
		b.catalog.doubtful.Store(b.id, true)
		return err
	}
	t.offset = b.log.Committed()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.indexLocked(t, before) != nil {
		b.generation = 0 // The record stands: the next use reads it again.
	}
	return nil
}

func (b *Book) drop(value []byte) {
	if value != nil && b.catalog.Dropped != nil {
		b.catalog.Dropped(value)
	}
}

// Close releases the stream's descriptor.
func (b *Book) Close() error {
	b.appending.Lock()
	defer b.appending.Unlock()
	return b.log.Close()
}

// Destroy deletes the stream, even a damaged one, and its part of the index.
func (b *Book) Destroy() error {
	b.updating.Lock()
	defer b.updating.Unlock()
	var facts []Entry
	_ = b.reading(func() (err error) { // What cannot be read is in nobody's hands.
		facts, err = b.groupLocked(nil)
		return err
	})
	b.appending.Lock()
	defer b.appending.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.destroyed, b.progress = true, progress{}
	for _, fact := range facts {
		b.drop(fact.Value)
	}
	return errors.Join(b.log.Close(), b.catalog.Discard(b.owner, b.id))
}

// Discard deletes a stream whose facts nobody can be using, and its part of the index.
func (c *Catalog) Discard(owner *keys.Key, id StreamID) error {
	b := c.Book(owner, id)
	return errors.Join(b.unindexLocked(), b.log.Remove())
}

func (b *Book) unindexLocked() error {
	b.catalog.digests.Delete(b.id)
	var entries []Entry
	err := b.scanLocked(nil, func(key, _ []byte) { entries = append(entries, Entry{Key: b.indexKey(key)}) })
	return errors.Join(err, b.catalog.Apply(b.owner, append(entries, Entry{Key: b.progressKey()})))
}
