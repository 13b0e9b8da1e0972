package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
)

// receiptLife is how long a request can at least be repeated without taking effect again.
const receiptLife = 24 * time.Hour

// CollectOptions configure a collection.
type CollectOptions struct {
	DryRun bool
	// Grace spares the packs that were written to this recently, and the owners of hosts that were heard from.
	Grace time.Duration
}

// DefaultGrace gives the other hosts of a bucket a day to come back with what they have yet to send.
func (l *Library) DefaultGrace() time.Duration {
	if l.remote == nil {
		return 0
	}
	return 24 * time.Hour
}

// Collected is the result of a collection.
type Collected struct {
	// Plan has the steps that were done, or in a dry run would be.
	cas.Plan
	// LogicalBytes is in the files of every live volume and snapshot, as if they shared nothing.
	LogicalBytes int64
	// RecordBytes is what streams and the index have given up. A dry run estimates it.
	RecordBytes int64
	// BucketBytes is the size of the bucket's packs before the steps.
	BucketBytes int64
	Skipped     []Skipped
}

// collection is the state of one Collect.
type collection struct {
	library  *Library
	sweep    *cas.Sweep
	logical  int64
	expired  []func() error
	wasteful []wastefulStream
}

// Collect frees the blobs that nothing needs, while all other work goes on. Any
// failure in finding out what is needed ends it before anything is changed.
func (l *Library) Collect(ctx context.Context, options CollectOptions) (Collected, error) {
	end, err := l.beginUpkeep(ctx)
	if err != nil {
		return Collected{}, err
	}
	defer end()
	// A file that was just deleted is alive until its volume is sealed, and on a full disk that takes the reserve.
	l.home.UseReserve()
	if err := l.SealAll(); err != nil {
		l.options.Log.Warn("cannot seal before collecting", "error", err)
	}
	if !options.DryRun {
		if err := l.hearErasures(); err != nil {
			return Collected{}, err
		}
		if err := l.purge(ctx); err != nil && !errors.Is(err, fault.Refused) { // The watcher reports that.
			return Collected{}, err
		}
	}
	defer l.index.PostponeCompacting()()
	collect := l.collectHome
	if l.remote != nil {
		collect = l.collectBucket
	}
	result, err := collect(ctx, options)
	if err != nil {
		return result, err
	}
	l.noteSpace(result, options.DryRun)
	freed, err := l.index.Shrink(ctx, options.DryRun)
	result.RecordBytes += freed
	return result, err
}

func (l *Library) collectHome(ctx context.Context, options CollectOptions) (Collected, error) {
	c := &collection{library: l, sweep: l.blobs.BeginSweep()}
	defer c.sweep.End()
	var plan cas.Plan
	left, err := l.survey(ctx, func(held *holding) error {
		c.noteWaste(held)
		return c.mark(ctx, held)
	})
	if err == nil {
		err = c.markRoots(ctx, slices.Concat(l.viewedRoots(), l.blobs.Retired()))
	}
	if err == nil {
		plan, err = c.sweep.Plan(ctx, options.Grace)
	}
	if err != nil {
		return Collected{}, explainDamage(fmt.Errorf("nothing was freed: %w", err))
	}
	if !options.DryRun {
		err = l.removeLeftovers(left)
		done, sweepErr := c.sweep.Run(ctx, plan)
		plan.Steps, err = done, cmp.Or(sweepErr, err)
		err = cmp.Or(err, c.forgetExpired())
	}
	freed, compactErr := c.compactStreams(ctx, options.DryRun)
	return Collected{Plan: plan, LogicalBytes: c.logical, RecordBytes: freed}, explainDamage(cmp.Or(err, compactErr))
}

func (c *collection) forgetExpired() (err error) {
	for _, forget := range c.expired {
		err = cmp.Or(err, forget())
	}
	return err
}

func explainDamage(err error) error {
	if errors.Is(err, fault.Damaged) {
		return fmt.Errorf("%w; \"loam check --read-data\" says what that touches", err)
	}
	return err
}

func (c *collection) mark(ctx context.Context, held *holding) error {
	values, err := held.values()
	if err := cmp.Or(held.failure, err); err != nil {
		return err
	}
	for _, value := range values {
		roots, err := cas.RefsIn(value)
		if err := cmp.Or(err, c.markRoots(ctx, roots)); err != nil {
			return err
		}
	}
	for _, named := range held.journals {
		if named.failure != nil {
			return named.failure
		}
		for _, chunk := range named.chunks {
			c.sweep.Mark(chunk)
		}
	}
	snapshots, err := held.snapshots()
	for _, s := range snapshots {
		c.logical += bytesIn(s.Volumes)
	}
	if held.head != nil {
		c.logical += bytesIn(held.head.Info.Volumes)
	}
	c.noteExpired(held)
	return err
}

func (c *collection) markRoots(ctx context.Context, roots []cas.Ref) error {
	for _, root := range roots {
		// A view or a hold may outlast its owner. A tree of any other owner's has none of that one's blobs.
		if err := c.library.store.Mark(ctx, c.sweep, root); err != nil && !c.library.ring.Erased(root.Owner()) {
			return err
		}
	}
	return nil
}

// noteExpired prepares to forget old receipts. That takes a record, so it waits until the sweep has made room.
func (c *collection) noteExpired(held *holding) {
	const perRecord = 10_000
	var old []catalog.Fact
	for fact := range held.facts.Group(tableReceipt, "") {
		var noted receipt[cbor.RawMessage]
		if catalog.Unmarshal(fact.Value, &noted) == nil && time.Since(noted.Time) > receiptLife {
			old = append(old, fact)
		}
	}
	book, isHistory, id := held.book, held.history != nil, ID(held.stream.String())
	for batch := range slices.Chunk(old, perRecord) {
		forget := func(tx *catalog.Tx) error {
			for _, fact := range batch {
				tx.Forget(fact)
			}
			return nil
		}
		c.expired = append(c.expired, func() error {
			if !isHistory {
				return book.Share(forget)
			}
			if err := c.library.amend(id, forget); !errors.Is(err, fault.NotFound) && !errors.Is(err, fault.Conflict) { // A replica's wait for a holder.
				return err
			}
			return nil
		})
	}
}

// amend changes facts of a history, and leaves its head as it is.
func (l *Library) amend(id ID, change func(*catalog.Tx) error) error {
	h, err := l.reference(id)
	if err != nil {
		return err
	}
	defer h.unreference()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.commitLocked(h.nextHead(), change)
}

func (l *Library) removeLeftovers(left leftovers) (err error) {
	for stream, key := range left.streams {
		err = cmp.Or(err, l.index.Discard(key, stream))
	}
	for _, segments := range left.segments {
		for _, name := range segments {
			err = cmp.Or(err, l.journals.Remove(name))
		}
	}
	return err
}
