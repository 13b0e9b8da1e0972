package catalog

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/loamfs/loam/internal/disk"
)

// minIndexWaste is the least that is worth the syncs of a new database.
const minIndexWaste = 64 << 10

var errFilledUp = errors.New("the disk has filled up while the index was copied")

// PostponeCompacting is for work that may change every entry, and ends with Shrink. Compacting
// beside it would rewrite the whole index for as long as it lasts. Calls must not overlap.
func (c *Catalog) PostponeCompacting() (resume func()) {
	c.postponed.Store(true)
	return func() {
		c.postponed.Store(false)
		c.mu.RLock()
		defer c.mu.RUnlock()
		c.db.considerCompacting()
	}
}

// Shrink gives up the index's old values and deletions, if they are worth it and there is room, and returns their
// bytes. Badger would keep them until it had many tables, so the rest is copied into a new database. Reads
// go on, and changes wait in memory meanwhile. Calls must not overlap.
func (c *Catalog) Shrink(ctx context.Context, dryRun bool) (freed int64, err error) {
	generation := c.Generation()
	var live, waste int64
	err = c.using(c.mu.RLocker(), func() (err error) {
		live, waste, err = c.db.weigh(ctx)
		return err
	})
	if err != nil || ctx.Err() != nil || waste < max(minIndexWaste, (live+waste)/wasteShare) || c.streams.Room() < 2*minRoom+2*live {
		return 0, ctx.Err() // An index that has failed is empty now.
	}
	if dryRun {
		return waste, nil
	}
	// Copying would drop what it cannot read, and say nothing.
	if !c.Verify() {
		return 0, nil
	}
	c.setCopying(true)
	defer c.setCopying(false)
	copyPath := c.path + disk.TemporarySuffix
	defer os.RemoveAll(copyPath)
	if err := c.copyTo(ctx, copyPath); errors.Is(err, errReset) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	_ = c.using(&c.mu, func() (err error) { // As above.
		if generation != c.Generation() {
			return nil
		}
		_ = c.db.close() // It is going anyway.
		c.db, freed = nil, waste
		if err = os.RemoveAll(c.path); err == nil {
			err = os.Rename(copyPath, c.path)
		}
		if err == nil {
			c.db, err = openDatabase(c.path, c.streams.Room)
		}
		return err
	})
	return freed, nil
}

func (c *Catalog) setCopying(copying bool) {
	_ = c.using(&c.mu, func() error { // A failure begins the index anew.
		if c.copying = copying; c.waiting.Len() == 0 {
			return nil
		}
		return c.storeWaitingLocked()
	})
}

// copyTo writes whole tables, in order, so the copy needs no compacting.
func (c *Catalog) copyTo(ctx context.Context, path string) (err error) {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	copied, err := openDatabase(path, c.streams.Room)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, copied.close()) }()
	if !copied.writable() {
		return errFilledUp
	}
	tables, buffer := copied.db.NewStreamWriter(), z.NewBuffer(0, "")
	defer func() { _ = buffer.Release() }()
	defer tables.Cancel()
	if err := tables.Prepare(); err != nil {
		return err
	}
	var page []Entry
	for from := []byte{}; from != nil && ctx.Err() == nil; buffer.Reset() {
		err := c.using(c.mu.RLocker(), func() (err error) {
			page, err = c.db.page(nil, from)
			return err
		})
		if err != nil {
			return err
		}
		if c.streams.Room() < 2*minRoom { // Up to sixteen tables of 2 MiB are on their way.
			return errFilledUp
		}
		for _, entry := range page {
			badger.KVToBuffer(&pb.KV{Key: entry.Key, Value: entry.Value, Version: 1}, buffer)
		}
		if err := guarded(func() error { return tables.Write(buffer) }); err != nil {
			return err
		}
		from = after(page)
	}
	return cmp.Or(tables.Flush(), ctx.Err())
}
