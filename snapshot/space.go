package snapshot

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/loamfs/loam/cas"
)

// A home within these limits is usually measured in a fraction of a second.
const (
	smallPackBytes   = 128 << 20
	smallStreamBytes = 2 << 20
	fewFiles         = 200
)

// Space is what one history takes, or the whole home.
type Space struct {
	// Time is when it was measured, and zero if it has not been.
	Time time.Time
	// Logical is in the files of live states and snapshots, as if they shared nothing.
	Logical int64
	// Stored is what all that is needed takes in packs.
	Stored int64
	// Reclaimable is what only the history needs. For the home, it is what a collection would free.
	Reclaimable int64
}

// Measurement is the last that is known of a home's space. It holds no names, and is never changed.
type Measurement struct {
	Home      Space
	Histories map[ID]Space
}

// holder is a stream with the roots that it keeps alive.
type holder struct {
	id, origin ID
	forkedAt   uint64 // the number of the origin's snapshot
	roots      []cas.Ref
	logical    int64
}

// IsCheapToMeasure reports whether Measure would be quick, and would neither wait, seal, nor ask the bucket.
func (l *Library) IsCheapToMeasure() bool {
	if l.remote != nil || len(l.upkeep) > 0 || l.store.DirtyBytes() > 0 || l.home.Room() < smallPackBytes {
		return false
	}
	return isSmall(l.home.Path("streams"), smallStreamBytes) && isSmall(l.home.Path("packs"), smallPackBytes)
}

func isSmall(dir string, bytes int64) bool {
	files, err := os.ReadDir(dir)
	if err != nil || len(files) > fewFiles {
		return false
	}
	for _, file := range files {
		if info, err := file.Info(); err == nil { // It may just have gone.
			bytes -= info.Size()
		}
	}
	return bytes >= 0
}

// Measured returns the figures of the last Measure, with the home's from the last Collect.
func (l *Library) Measured() *Measurement { return cmp.Or(l.measured.Load(), &Measurement{}) }

// noteSpace keeps what a collection has found out, which costs nothing more.
func (l *Library) noteSpace(c Collected, dryRun bool) {
	home := Space{Time: time.Now(), Logical: c.LogicalBytes, Stored: c.LiveBytes}
	for i := 0; dryRun && i < len(c.Steps); i++ {
		home.Reclaimable += c.Steps[i].Bytes - c.Steps[i].LiveBytes
	}
	l.measured.Store(&Measurement{home, l.Measured().Histories})
}

// Measure seals every volume and walks the whole store, while all other work goes on.
func (l *Library) Measure(ctx context.Context) error {
	if _, err := l.Collect(ctx, CollectOptions{DryRun: true}); err != nil {
		return err
	}
	end, err := l.beginUpkeep(ctx) // So that no sweep takes a root between the survey and the walk.
	if err != nil {
		return err
	}
	defer end()
	holders, err := l.holders(ctx)
	if err != nil {
		return explainDamage(err)
	}
	tally, previous := l.blobs.NewTally(), &holder{}
	for _, h := range holders {
		if err := l.visitAll(ctx, h.roots, tally.Add); err != nil {
			return explainDamage(err)
		}
		if err := l.visitAll(ctx, previous.roots, tally.Drop); err != nil {
			return explainDamage(err)
		}
		tally.Next()
		previous = h
	}
	now, histories := time.Now(), map[ID]Space{}
	for i, share := range tally.Finish() {
		histories[holders[i].id] = Space{now, holders[i].logical, share.Needed, share.Alone}
	}
	l.measured.Store(&Measurement{l.Measured().Home, histories})
	return nil
}

func (l *Library) visitAll(ctx context.Context, roots []cas.Ref, visit func(cas.Ref) bool) (err error) {
	for i := 0; i < len(roots) && err == nil; i++ {
		err = l.store.Visit(ctx, roots[i], visit)
	}
	return err
}

// holders returns every ledger and history, with those that are alike next to each other.
func (l *Library) holders(ctx context.Context) ([]*holder, error) {
	var all []*holder
	_, err := l.survey(ctx, func(held *holding) error {
		h, err := held.holder()
		all = append(all, h)
		return err
	})
	return byDescent(all), err
}

func (held *holding) holder() (*holder, error) {
	h := &holder{id: ID(held.stream.String())}
	values, valuesErr := held.values()
	snapshots, err := held.snapshots()
	err = cmp.Or(held.failure, valuesErr, err)
	for _, value := range values {
		roots, rootsErr := cas.RefsIn(value)
		h.roots, err = append(h.roots, roots...), cmp.Or(err, rootsErr)
	}
	for _, s := range snapshots {
		h.logical += bytesIn(s.Volumes)
	}
	if held.head == nil {
		return h, err
	}
	h.logical += bytesIn(held.head.Info.Volumes)
	if origin, point := held.head.Info.Origin, held.head.Descent.ForkPoint; origin != nil && point != nil {
		h.origin, h.forkedAt = origin.History, point.Number
	}
	return h, err
}

// byDescent puts each history's forks right after it. The forks of one that is gone stay together.
func byDescent(holders []*holder) (ordered []*holder) {
	// An id starts with its owner, and only the forks of one owner are sure to share their blobs.
	owner := func(h *holder) ID { return h.id[:len(h.id)/2] }
	slices.SortFunc(holders, func(a, b *holder) int {
		return cmp.Or(cmp.Compare(a.origin, b.origin), cmp.Compare(owner(a), owner(b)), cmp.Compare(a.forkedAt, b.forkedAt))
	})
	forks, exists := map[ID][]*holder{}, map[ID]bool{}
	for _, h := range holders {
		forks[h.origin], exists[h.id] = append(forks[h.origin], h), true
	}
	var add func(*holder)
	add = func(h *holder) {
		ordered = append(ordered, h)
		for _, fork := range forks[h.id] {
			add(fork)
		}
	}
	for _, h := range holders {
		if !exists[h.origin] {
			add(h)
		}
	}
	return ordered
}
