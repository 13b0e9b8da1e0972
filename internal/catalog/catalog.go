// Package catalog is the Badger index over streams and packs. It holds nothing
// that they do not, so it is never synced, may be deleted at any start, and is
// begun anew whenever it fails.
package catalog

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

// The first byte of an index key says what it is for.
const (
	SpaceBlob   = 'b' // owner, blob id: its location
	SpacePack   = 'p' // owner, pack id: how much of the pack is indexed
	spaceFact   = 'f' // stream, group, key: a fact
	spaceStream = 's' // stream: how much of the stream is indexed
)

// pageEntries is how many entries a scan reads at a time.
const pageEntries = 1024

var errReset = errors.New("the index failed and is being rebuilt: try again")

// Catalog is the index of one home. It is safe for concurrent use.
type Catalog struct {
	// Dropped, if set before the first update, is told each fact's value once it can no longer be read.
	Dropped func(value []byte)
	// Remote is set before any book is used, if the home has one.
	Remote *Remote

	path    string
	streams disk.Dir
	log     *slog.Logger

	generation atomic.Uint64
	postponed  atomic.Bool // by PostponeCompacting
	resets     chan struct{}
	digests    sync.Map // by StreamID; each belongs to that stream's Book
	doubtful   sync.Map // the streams that may have a failed record on disk

	// mu is held for reading by whoever uses db.
	mu sync.RWMutex
	db *database // nil if there is none, for lack of room
	// waiting has the sealed changes that db had no room for, or that came while it was being copied. They hide its entries.
	waiting btree.Map[string, []byte]
	copying bool
}

// Entry is one change to the index. A nil Value deletes.
type Entry struct {
	_     struct{} `cbor:",toarray"`
	Key   []byte
	Value []byte
}

// Open opens the index at path, and starts an empty one if Badger cannot. The
// caller must hold the home's lock.
func Open(path string, streams disk.Dir, log *slog.Logger) (*Catalog, error) {
	c := &Catalog{path: path, streams: streams, log: log, resets: make(chan struct{}, 1)}
	c.generation.Store(1)
	err := errors.Join(removeUnfinished(streams), os.RemoveAll(path+disk.TemporarySuffix))
	if err != nil {
		log.Warn("cannot delete what an interrupted gc left", "error", err)
	}
	if c.db, err = openDatabase(path, streams.Room); err != nil {
		log.Warn("rebuilding the index", "cause", err)
		if err := c.emptyLocked(); err != nil {
			return nil, fmt.Errorf("open the index: %w", err)
		}
	}
	return c, nil
}

// Close closes the index.
func (c *Catalog) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.db.close()
}

func (c *Catalog) emptyLocked() (err error) {
	_ = c.db.close() // It is going anyway.
	c.db, c.waiting = nil, btree.Map[string, []byte]{}
	if err = os.RemoveAll(c.path); err == nil && c.streams.Room() >= minRoom {
		c.db, err = openDatabase(c.path, c.streams.Room)
	}
	return err
}

// Generation counts, from 1, how often the index has been begun since Open.
func (c *Catalog) Generation() uint64 { return c.generation.Load() }

// Resets signals each new generation to one receiver.
func (c *Catalog) Resets() <-chan struct{} { return c.resets }

// Reset empties the index. Books then fill it again as they are used.
func (c *Catalog) Reset() { _ = c.fail(c.Generation(), errors.New("a repair")) }

// fail gives up a generation of the index, unless that has been done, and returns errReset.
func (c *Catalog) fail(generation uint64, cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if generation == c.Generation() {
		c.log.Warn("rebuilding the index", "cause", cause)
		if err := c.emptyLocked(); err != nil {
			c.log.Error("the index stays in memory", "error", err)
		}
		c.generation.Add(1)
		select {
		case c.resets <- struct{}{}:
		default:
		}
	}
	return errReset
}

// using runs a use of the index under a lock, and resets an index that fails it.
func (c *Catalog) using(lock sync.Locker, use func() error) error {
	lock.Lock()
	generation, err := c.Generation(), guarded(use)
	lock.Unlock()
	if err != nil {
		return c.fail(generation, err)
	}
	return nil
}

// Verify reads all of the index, resets it if it is damaged, and reports whether it was sound.
func (c *Catalog) Verify() bool {
	return c.using(c.mu.RLocker(), func() error { return c.db.verify() }) == nil
}

// Get returns the value of a key, or nil. Damage to the index can pass for an
// absent key or an older value, so callers must be able to tell or to do without.
func (c *Catalog) Get(owner *keys.Key, key []byte) (value []byte, err error) {
	err = c.using(c.mu.RLocker(), func() (err error) {
		sealed, waits := c.waiting.Get(string(key))
		if !waits {
			sealed, err = c.db.get(key)
		}
		if sealed != nil && err == nil {
			value, err = unseal(owner, Entry{Key: key, Value: sealed})
		}
		return err
	})
	return value, err
}

func unseal(owner *keys.Key, entry Entry) ([]byte, error) {
	value, ok := owner.Unseal(entry.Value, entry.Key)
	if !ok {
		return nil, errors.New("an entry fails its integrity check")
	}
	return value, nil
}

// Scan visits, in order, the entries whose keys have a prefix. Visit may use the index.
func (c *Catalog) Scan(owner *keys.Key, prefix []byte, visit func(Entry) error) (err error) {
	var page []Entry
	for from := prefix; from != nil && err == nil; {
		page, from, err = c.Page(owner, prefix, from)
		for i := 0; i < len(page) && err == nil; i++ {
			err = visit(page[i])
		}
	}
	return err
}

// Page is one step of a Scan. Next is nil after the last. With no owner the values stay sealed.
func (c *Catalog) Page(owner *keys.Key, prefix, from []byte) (page []Entry, next []byte, err error) {
	err = c.using(c.mu.RLocker(), func() (err error) {
		page, err = c.pageLocked(prefix, from)
		next = after(page)
		page = slices.DeleteFunc(page, func(entry Entry) bool { return entry.Value == nil })
		for i := 0; i < len(page) && owner != nil && err == nil; i++ {
			page[i].Value, err = unseal(owner, page[i])
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return page, next, nil
}

// after returns where the page after this one starts, or nil if there is none.
func after(page []Entry) []byte {
	if len(page) < pageEntries {
		return nil
	}
	return append(slices.Clip(page[len(page)-1].Key), 0)
}

// pageLocked returns the next sealed entries, waiting deletions among them.
func (c *Catalog) pageLocked(prefix, from []byte) ([]Entry, error) {
	stored, err := c.db.page(prefix, from)
	if err != nil || c.waiting.Len() == 0 {
		return stored, err
	}
	var page []Entry
	c.waiting.Ascend(string(from), func(key string, sealed []byte) bool {
		if !strings.HasPrefix(key, string(prefix)) {
			return false
		}
		page = append(page, Entry{Key: []byte(key), Value: sealed})
		return len(page) < pageEntries
	})
	page = append(page, stored...)
	slices.SortStableFunc(page, func(a, b Entry) int { return slices.Compare(a.Key, b.Key) })
	page = slices.CompactFunc(page, func(a, b Entry) bool { return slices.Equal(a.Key, b.Key) })
	return page[:min(len(page), pageEntries)], nil
}

// Apply makes changes in order. A crash can keep only the first ones, so a
// caller puts the entry that notes its progress last.
func (c *Catalog) Apply(owner *keys.Key, entries []Entry) error {
	sealed := slices.Clone(entries)
	for i, entry := range sealed {
		if entry.Value != nil {
			sealed[i].Value = owner.Seal(entry.Value, entry.Key)
		}
	}
	err := c.using(c.mu.RLocker(), func() (err error) {
		if c.waiting.Len() == 0 && !c.copying {
			sealed, err = c.writeLocked(sealed)
		}
		return err
	})
	if err != nil || len(sealed) == 0 {
		return err
	}
	return c.using(&c.mu, func() error {
		for _, entry := range sealed {
			c.waiting.Set(string(entry.Key), entry.Value)
		}
		return c.storeWaitingLocked()
	})
}

func (c *Catalog) writeLocked(sealed []Entry) (left []Entry, err error) {
	if left, err = c.db.write(sealed); err == nil && !c.postponed.Load() {
		c.db.considerCompacting()
	}
	return left, err
}

// storeWaitingLocked writes what waits, if there is room again. The order of the
// keys puts blobs and facts before the notes of progress.
func (c *Catalog) storeWaitingLocked() (err error) {
	if c.copying || c.streams.Room() < minRoom {
		return nil
	}
	if !c.db.writable() {
		_ = c.db.close() // It has nothing to write.
		if c.db, err = openDatabase(c.path, c.streams.Room); err != nil {
			return err
		}
	}
	entries := make([]Entry, 0, c.waiting.Len())
	c.waiting.Scan(func(key string, sealed []byte) bool {
		entries = append(entries, Entry{Key: []byte(key), Value: sealed})
		return true
	})
	left, err := c.writeLocked(entries)
	for _, entry := range entries[:len(entries)-len(left)] {
		c.waiting.Delete(string(entry.Key))
	}
	return err
}
