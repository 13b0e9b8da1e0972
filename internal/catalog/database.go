package catalog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
)

const (
	memtableBytes = 8 << 20
	// minRoom is the free space below which Badger is not written to. It writes
	// through mappings, where a full disk is SIGBUS, and in the background.
	minRoom = 4 * memtableBytes
	// fewTables are not worth compacting.
	fewTables = 8
	// maxLevels is enough, since compacting merges everything. With more, a copy would hold tables of 64 MiB in memory.
	maxLevels = 2
)

// database is Badger, kept from filling the disk and from working while idle. A nil one is empty and takes no writes.
type database struct {
	db   *badger.DB
	room func() int64

	unchecked  atomic.Int64 // bytes written since compacting was last considered
	compacting sync.Mutex
	failure    atomic.Pointer[error] // of a compaction
}

// openDatabase opens read-only if there is too little room.
func openDatabase(path string, room func() int64) (*database, error) {
	readOnly := room() < minRoom
	if err := removeUnusable(path, readOnly); err != nil {
		return nil, err
	}
	settings := badger.DefaultOptions(path).
		WithReadOnly(readOnly).
		WithLogger(nil).
		WithBypassLockGuard(true).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithMemTableSize(memtableBytes).
		WithNumMemtables(1).
		WithNumCompactors(0). // They wake twenty times a second, and never look at the room.
		WithNumLevelZeroTablesStall(1 << 30).
		WithMaxLevels(maxLevels).
		WithValueLogFileSize(16 << 20).
		WithBlockCacheSize(0).
		WithCompression(options.None). // Values are encrypted.
		WithVerifyValueChecksum(true).
		WithChecksumVerificationMode(options.OnBlockRead)
	d := &database{room: room}
	err := guarded(func() (err error) {
		if err = checkLevels(settings); err == nil {
			d.db, err = badger.Open(settings)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	d.unchecked.Store(memtableBytes)
	return d, nil
}

// removeUnusable deletes the files that would stop Badger from opening. It then
// misses a table that it needs, and is merely stale without its latest logs.
func removeUnusable(path string, readOnly bool) error {
	files, _ := os.ReadDir(path) // Badger says what is wrong with the directory.
	for _, file := range files {
		info, err := file.Info()
		if err != nil {
			return err
		}
		name, unusable := filepath.Join(path, file.Name()), false
		switch filepath.Ext(name) {
		case ".mem":
			unusable = info.Size() == 0 || readOnly // Replaying it would write.
		case ".vlog":
			unusable = info.Size() == 0
		case ".sst":
			unusable = tryTable(name) != nil
		}
		if unusable {
			if err := os.Remove(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLevels refuses a database with more levels than the settings, at which Badger panics in a goroutine of its own.
func checkLevels(settings badger.Options) error {
	file, err := os.Open(filepath.Join(settings.Dir, badger.ManifestFilename))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	manifest, _, err := badger.ReplayManifestFile(file, settings.ExternalMagicVersion, settings)
	for _, each := range manifest.Tables {
		if int(each.Level) >= settings.MaxLevels {
			return fmt.Errorf("it has a table at level %d", each.Level)
		}
	}
	return err
}

// tryTable opens a table where its panics can be caught. Badger opens them in goroutines of its own.
func tryTable(name string) error {
	file, err := z.OpenMmapFile(name, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _, _ = z.Munmap(file.Data), file.Fd.Close() }()
	return guarded(func() error {
		_, err := table.OpenTable(file, table.Options{ChkMode: options.OnBlockRead})
		return err
	})
}

// guarded turns a panic or a fault into an error. Badger parses a block before it verifies it.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its files are damaged: %.200v", cause)
		}
	}()
	return use()
}

func (d *database) writable() bool { return d != nil && !d.db.Opts().ReadOnly }

// close leaves Badger as a kill would, if there is no room for its last table.
func (d *database) close() error {
	if d == nil {
		return nil
	}
	d.compacting.Lock()
	defer d.compacting.Unlock()
	if d.writable() && d.room() < minRoom {
		return nil
	}
	// If the directory was deleted, Badger would try for ever to write there.
	if err := os.MkdirAll(d.db.Opts().Dir, 0o700); err != nil {
		return err
	}
	return guarded(d.db.Close)
}

func (d *database) get(key []byte) (value []byte, err error) {
	if d == nil {
		return nil, nil
	}
	err = d.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get(key)
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, nil
	}
	return value, err
}

func (d *database) page(prefix, from []byte) (page []Entry, err error) {
	if d == nil {
		return nil, nil
	}
	err = d.db.View(func(txn *badger.Txn) error {
		items := txn.NewIterator(badger.IteratorOptions{Prefix: prefix})
		defer items.Close()
		for items.Seek(from); items.Valid() && len(page) < pageEntries; items.Next() {
			value, err := items.Item().ValueCopy(nil)
			if err != nil {
				return err
			}
			page = append(page, Entry{Key: items.Item().KeyCopy(nil), Value: value})
		}
		return nil
	})
	return page, err
}

// write returns the entries that there was no room for.
func (d *database) write(entries []Entry) ([]Entry, error) {
	for len(entries) > 0 && d.writable() && d.room() >= minRoom {
		if err := d.failed(); err != nil {
			return entries, err
		}
		count, err := d.commit(entries)
		if err != nil {
			return entries, err
		}
		entries = entries[count:]
	}
	return entries, nil
}

// considerCompacting compacts in the background, if enough has been written.
func (d *database) considerCompacting() {
	if !d.writable() || d.unchecked.Load() < memtableBytes || !d.compacting.TryLock() {
		return
	}
	d.unchecked.Store(0)
	go func() {
		defer d.compacting.Unlock()
		if err := guarded(d.compact); err != nil {
			d.failure.Store(&err)
		}
	}()
}

func (d *database) failed() error {
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// commit writes as many entries as one transaction takes.
func (d *database) commit(entries []Entry) (count int, err error) {
	txn := d.db.NewTransaction(true)
	defer txn.Discard()
	for _, entry := range entries {
		if entry.Value == nil {
			err = txn.Delete(entry.Key)
		} else {
			err = txn.Set(entry.Key, entry.Value)
		}
		if errors.Is(err, badger.ErrTxnTooBig) && count > 0 {
			break
		} else if err != nil {
			return 0, err
		}
		count++
		d.unchecked.Add(int64(len(entry.Key) + len(entry.Value)))
	}
	return count, txn.Commit()
}

// compact merges all tables once the new ones could be a quarter of the whole. Badger then
// merges them again and again, until no new table has come meanwhile.
func (d *database) compact() error {
	levels := d.db.Levels()
	var size int64
	for _, level := range levels {
		size += level.Size
	}
	if fresh := int64(levels[0].NumTables); fresh < fewTables || 4*fresh*memtableBytes < size || d.room() < minRoom+4*size {
		return nil
	}
	// Compacting would drop what it cannot read, and say nothing.
	if err := d.db.VerifyChecksum(); err != nil {
		return err
	}
	return d.db.Flatten(1)
}

// weigh returns the bytes of the present entries, and of the older values and deletions. It stops early if ctx ends.
func (d *database) weigh(ctx context.Context) (live, waste int64, err error) {
	if d == nil {
		return 0, 0, nil
	}
	err = d.db.View(func(txn *badger.Txn) error {
		items := txn.NewIterator(badger.IteratorOptions{AllVersions: true})
		defer items.Close()
		var last []byte
		for items.Rewind(); items.Valid() && ctx.Err() == nil; items.Next() {
			item := items.Item()
			if item.IsDeletedOrExpired() || bytes.Equal(item.Key(), last) { // The newest comes first.
				waste += item.EstimatedSize()
			} else {
				live += item.EstimatedSize()
			}
			last = item.KeyCopy(last)
		}
		return nil
	})
	return live, waste, err
}

func (d *database) verify() error {
	if d == nil {
		return nil
	}
	return d.db.VerifyChecksum()
}
