package main

import (
	"context"
	"errors"
	"fmt"
	"os"
)

type growthTimes struct {
	few, many, most         *crowd
	walks, walkPeak, fsyncs samples
}

func (m *growthTimes) crowds() []*crowd { return []*crowd{m.few, m.many, m.most} }

// growth keeps one home for all rounds, because the largest sandbox takes long to make.
func (b *bench) growth(ctx context.Context) error {
	return withScratch(b.dir, func(s *scratch) error {
		d, err := b.startDaemon(ctx, s)
		if err != nil {
			return err
		}
		var m growthTimes
		if m.few, err = newCrowd(ctx, d, b.scale.fewFiles); err != nil {
			return err
		}
		if m.many, err = newCrowd(ctx, d, b.scale.manyFiles); err != nil {
			return err
		}
		if m.most, err = newCrowd(ctx, d, b.scale.mostFiles); err != nil {
			return err
		}
		// Walks come first: the others change what a walk expects to find.
		for _, measure := range []func(context.Context, *daemon, *growthTimes, int) error{b.growthWalk, b.growthNames, b.growthSaves} {
			for round := range b.rounds {
				if err := measure(ctx, d, &m, round); err != nil {
					return err
				}
			}
		}
		b.reportGrowth(&m)
		return nil
	})
}

// growthWalk also times the lookups that find every cache empty.
func (b *bench) growthWalk(ctx context.Context, d *daemon, m *growthTimes, round int) error {
	if err := b.makeCold(ctx, d); err != nil {
		return err
	}
	for _, c := range rotated(m.crowds(), round) {
		if err := c.timeLookups(&c.coldLookups, b.scale.fewFiles/2); err != nil {
			return err
		}
	}
	if err := m.walks.time(func() error { return m.most.walk(ctx) }); err != nil {
		return err
	}
	peak, err := d.memory(residentPeak)
	m.walkPeak.add(peak)
	return err
}

// growthNames makes the kernel forget its names, so that every lookup reaches the daemon. The
// daemon's caches hold whatever they kept of the walk.
func (b *bench) growthNames(ctx context.Context, _ *daemon, m *growthTimes, round int) error {
	for _, c := range rotated(m.crowds(), round) {
		if err := dropCaches(cachedNames); err != nil {
			return err
		}
		if _, err := b.settle(ctx); err != nil {
			return err
		}
		if err := errors.Join(c.timeLookups(&c.lookups, b.scale.fewFiles), c.timeCreates(b.scale.fewFiles/4)); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) growthSaves(ctx context.Context, d *daemon, m *growthTimes, _ int) error {
	native, err := os.Create(d.scratch.path("native"))
	if err != nil {
		return err
	}
	defer native.Close()
	// Earlier changes are saved first, so that each timed save has only its own edits to store.
	for _, c := range m.crowds() {
		if err := d.snapshot(ctx, c.sandbox, ""); err != nil {
			return err
		}
	}
	if _, err := b.settle(ctx); err != nil {
		return err
	}
	for number := range b.scale.savesPerRound {
		for _, c := range rotated(m.crowds(), number) {
			_, err := native.Write(make([]byte, blockSize))
			if err = errors.Join(err, m.fsyncs.time(native.Sync), c.measure(ctx, d, c.sandbox, c.tree)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) reportGrowth(m *growthTimes) {
	t := table{title: "As the files in a directory grow many", rows: [][]string{{"Files", "Snapshot", "Fork", "Lookup", "Lookup, cold", "Create"}}}
	for _, c := range m.crowds() {
		t.add(count(c.files), seconds(c.snapshots.median()), seconds(c.forks.median()),
			seconds(c.lookups.median()), seconds(c.coldLookups.median()), seconds(c.creates.median()))
	}
	t.note = fmt.Sprintf("Snapshot and fork follow ten edits. A native fsync takes %s. Walking %s files from cold takes %s.",
		seconds(m.fsyncs.median()), count(m.most.files), seconds(m.walks.median()))
	b.report.tables = append(b.report.tables, t)

	grows := func(work string, c *crowd, of func(*crowd) samples, limit float64) target {
		return atMost(fmt.Sprintf("%s at %s files / at %s", work, count(c.files), count(m.few.files)), of(c).median()/of(m.few).median(), limit)
	}
	judgeSave := func(work string, of func(*crowd) samples) {
		budget := 0.005 + 3*m.fsyncs.median()
		slower := max(of(m.few).median(), of(m.many).median())
		b.report.judge(atMost(fmt.Sprintf("%s at up to %s files / (5 ms + 3 fsyncs)", work, count(m.many.files)), slower/budget, 1),
			grows(work, m.many, of, 1.5), grows(work, m.most, of, 1.2))
	}
	judgeSave("Snapshot", func(c *crowd) samples { return c.snapshots })
	judgeSave("Fork", func(c *crowd) samples { return c.forks })
	b.report.judge(
		grows("Lookup in a directory", m.most, func(c *crowd) samples { return c.lookups }, 2),
		grows("Create in a directory", m.most, func(c *crowd) samples { return c.creates }, 2),
		under("Daemon's memory with "+count(m.most.files)+" files walked", m.walkPeak.median(), memoryLimit, size))
}
