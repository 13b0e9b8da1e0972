// Package catalog is the Badger index over streams and packs. It holds nothing
// that they do not, so it is never synced and may be deleted at any start.
package catalog

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// The first byte of an index key says what it is for.
const (
	SpaceBlob   = 'b' // owner, blob id: its location
	SpacePack   = 'p' // owner, pack id: how much of the pack is indexed
	spaceFact   = 'f' // stream, group, key: a fact
	spaceStream = 's' // stream: how much of the stream is indexed
)

// Catalog is the index of one home.
type Catalog struct {
	db      *badger.DB
	streams disk.Dir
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
	settings := badger.DefaultOptions(path).
		WithLogger(nil).
		WithBypassLockGuard(true).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithMemTableSize(16 << 20).
		WithNumMemtables(2).
		WithNumCompactors(2).
		WithValueLogFileSize(16 << 20).
		WithBlockCacheSize(0).
		WithCompression(options.None). // Values are encrypted.
		WithVerifyValueChecksum(true).
		WithChecksumVerificationMode(options.OnBlockRead)
	db, err := badger.Open(settings)
	if err != nil {
		log.Warn("rebuilding the index", "cause", err)
		if err := os.RemoveAll(path); err != nil {
			return nil, err
		}
		if db, err = badger.Open(settings); err != nil {
			return nil, fmt.Errorf("open the index: %w", err)
		}
	}
	return &Catalog{db: db, streams: streams}, nil
}

// Close closes the index.
func (c *Catalog) Close() error { return c.db.Close() }

// Get returns the value of a key, or nil.
func (c *Catalog) Get(owner *keys.Key, key []byte) (value []byte, err error) {
	err = c.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get(key)
		if err == nil {
			value, err = unseal(owner, item)
		}
		return err
	})
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, nil
	}
	return value, err
}

func (c *Catalog) scan(owner *keys.Key, prefix []byte, visit func(Entry) error) error {
	return c.db.View(func(txn *badger.Txn) error {
		items := txn.NewIterator(badger.IteratorOptions{Prefix: prefix})
		defer items.Close()
		for items.Rewind(); items.Valid(); items.Next() {
			value, err := unseal(owner, items.Item())
			if err != nil {
				return err
			}
			if err := visit(Entry{Key: items.Item().KeyCopy(nil), Value: value}); err != nil {
				return err
			}
		}
		return nil
	})
}

func unseal(owner *keys.Key, item *badger.Item) (value []byte, err error) {
	err = item.Value(func(sealed []byte) error {
		var ok bool
		if value, ok = owner.Unseal(sealed, item.Key()); !ok {
			return fault.Damaged.Errorf("the index is damaged: stop the daemon and delete the home's index folder")
		}
		return nil
	})
	return value, err
}

// Apply makes changes in order. A crash can keep only the first ones, so a
// caller puts the entry that notes its progress last.
func (c *Catalog) Apply(owner *keys.Key, entries []Entry) error {
	txn := c.db.NewTransaction(true)
	defer func() { txn.Discard() }()
	for len(entries) > 0 {
		var err error
		if entry := entries[0]; entry.Value == nil {
			err = txn.Delete(entry.Key)
		} else {
			err = txn.Set(entry.Key, owner.Seal(entry.Value, entry.Key))
		}
		if err == nil {
			entries = entries[1:]
			continue
		}
		if !errors.Is(err, badger.ErrTxnTooBig) {
			return err
		}
		if err := txn.Commit(); err != nil {
			return err
		}
		txn = c.db.NewTransaction(true)
	}
	return txn.Commit()
}
