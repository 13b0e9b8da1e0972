package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

type savingTimes struct {
	saves
	first, pause             samples // straight after unpacking
	btrfs, copy, tar, restic samples
}

func (b *bench) saving(ctx context.Context) error {
	var m savingTimes
	err := b.eachRound(func(s *scratch) error {
		if err := b.saveWithTools(ctx, s, &m); err != nil {
			return err
		}
		return b.saveWithSnapshots(ctx, s, &m)
	})
	if err == nil {
		b.reportSaving(m)
	}
	return err
}

func (b *bench) saveWithTools(ctx context.Context, s *scratch, m *savingTimes) error {
	sh, err := b.diskTree(ctx, s)
	if err != nil {
		return err
	}
	for script, into := range map[string]*samples{saveByCopy: &m.copy, saveByTar: &m.tar, saveByRestic: &m.restic} {
		if _, err := b.goTree(sh.dir).edit(); err != nil {
			return err
		}
		if _, err := b.settle(ctx); err != nil {
			return err
		}
		err := into.time(func() error {
			_, err := sh.script(ctx, script)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) saveWithSnapshots(ctx context.Context, s *scratch, m *savingTimes) error {
	subvolume, err := b.btrfsTree(ctx, s)
	if err != nil {
		return err
	}
	d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
	if err != nil {
		return err
	}
	if err := b.saveAfterUnpacking(ctx, d, b.goTree(workspace), m); err != nil {
		return err
	}
	if _, err := b.settle(ctx); err != nil {
		return err
	}
	for number := range b.scale.savesPerRound {
		if err := m.measure(ctx, d, mainSandbox, b.goTree(workspace)); err != nil {
			return err
		}
		if _, err := subvolume.edit(); err != nil {
			return err
		}
		err := m.btrfs.time(func() error {
			return shell{}.run(ctx, "btrfs", "subvolume", "snapshot", subvolume.dir, fmt.Sprint(subvolume.dir, "-", number))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// saveAfterUnpacking leaves the daemon no time to catch up, and keeps a writer going meanwhile.
func (b *bench) saveAfterUnpacking(ctx context.Context, d *daemon, t tree, m *savingTimes) error {
	probe, err := os.Create(filepath.Join(t.dir, "probe"))
	if err != nil {
		return err
	}
	defer probe.Close()
	if _, err := b.settle(ctx); err != nil {
		return err
	}
	if err := b.inputs.unpackTree(ctx, t.dir); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- m.first.time(func() error { return d.snapshot(ctx, mainSandbox, "unpacked") }) }()
	var writes samples
	for running := true; running && err == nil; running = len(done) == 0 {
		err = writes.time(func() error {
			_, err := probe.WriteString("still writing\n")
			return err
		})
		pause(200 * time.Microsecond)
	}
	if err = errors.Join(err, <-done); err != nil {
		return err
	}
	m.pause.add(writes.percentile(100))
	return t.checkSaved(ctx, d, mainSandbox+"@unpacked", t.name(t.files-1))
}

func (b *bench) reportSaving(m savingTimes) {
	t := table{title: "Saving the Go tree after ten edits", rows: [][]string{{"Way", "Time"}}}
	chart := panel{title: t.title, format: seconds}
	for _, way := range []struct {
		name  string
		times samples
		loam  bool
	}{
		{"Loam snapshot", m.snapshots, true}, {"Loam fork", m.forks, true}, {"btrfs snapshot", m.btrfs, false},
		{"tar with zstd", m.tar, false}, {"cp -a", m.copy, false}, {"restic backup", m.restic, false},
	} {
		t.add(way.name, seconds(way.times.median()))
		chart.groups = append(chart.groups, group{way.name, []bar{{way.times.median(), way.loam}}})
	}
	t.note = fmt.Sprintf("Loam is called through its API, the others as commands; btrfs is on a loop device. Straight after unpacking the tree, a snapshot takes %s.",
		seconds(m.first.median()))
	b.report.tables = append(b.report.tables, t)
	b.report.panels = append(b.report.panels, chart)
	b.report.judge(
		under("Snapshot after ten edits / btrfs", m.snapshots.median()/m.btrfs.median(), 1, times),
		under("Fork after ten edits / btrfs", m.forks.median()/m.btrfs.median(), 1, times),
		atMost("Snapshot straight after unpacking / tar with zstd", m.first.median()/m.tar.median(), 1.0/3),
		under("Longest write during that snapshot", m.pause.median(), 0.005, seconds))
}
