package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/loamfs/loam/client"
)

// historyTimes are those of one mounted sandbox, which takes changes from mounted forks.
type historyTimes struct {
	*crowd
	diffs, restores, merges samples
}

func (b *bench) history(ctx context.Context) error {
	return withScratch(b.dir, func(s *scratch) error {
		d, err := b.startDaemon(ctx, s)
		if err != nil {
			return err
		}
		few, many := &historyTimes{}, &historyTimes{}
		if few.crowd, err = newCrowd(ctx, d, b.scale.fewFiles); err != nil {
			return err
		}
		if many.crowd, err = newCrowd(ctx, d, b.scale.manyFiles); err != nil {
			return err
		}
		for range b.rounds {
			if _, err := b.settle(ctx); err != nil {
				return err
			}
			for number := range b.scale.savesPerRound {
				for _, h := range rotated([]*historyTimes{few, many}, number) {
					if err := h.measure(ctx, d); err != nil {
						return err
					}
				}
			}
		}
		b.reportHistory(few, many)
		return nil
	})
}

// measure gives a new fork and its origin ten edits each, in different files, and then compares, merges and undoes the merge.
func (h *historyTimes) measure(ctx context.Context, d *daemon) error {
	fork := fmt.Sprint(h.sandbox, "-", len(h.merges))
	start, err := d.Fork(ctx, client.ForkRequest{Ref: h.sandbox, Name: fork})
	if err != nil {
		return err
	}
	forkDir, err := d.mount(ctx, fork)
	if err != nil {
		return err
	}
	picked := h.pick(2 * editsPerSave)
	for i, number := range picked {
		if err := appendLine(filepath.Join([]string{forkDir, h.dir}[i%2], h.name(number))); err != nil {
			return err
		}
	}
	witness := h.name(picked[0])
	var diff client.Diff
	var merged client.Merged
	err = errors.Join(
		h.diffs.time(func() (err error) {
			diff, err = d.Diff(ctx, client.DiffRequest{From: start.From, To: fork, Patch: true})
			return err
		}),
		h.merges.time(func() (err error) {
			merged, err = d.Merge(ctx, client.MergeRequest{Source: fork, Target: h.sandbox})
			return err
		}),
		h.checkSaved(ctx, d, fork, witness))
	if err != nil {
		return err
	}
	if len(diff.Changes) != editsPerSave || len(merged.Changes) != editsPerSave {
		return fmt.Errorf("of %d edits, the diff found %d and the merge brought %d", editsPerSave, len(diff.Changes), len(merged.Changes))
	}
	err = h.restores.time(func() error {
		_, err := d.Restore(ctx, client.RestoreRequest{Ref: merged.Undo})
		return err
	})
	return errors.Join(err, h.checkSaved(ctx, d, start.From, witness), d.unmount(ctx, fork))
}

func (b *bench) reportHistory(few, many *historyTimes) {
	t := table{title: "Using the history, with ten changed files", rows: [][]string{{"Files", "Diff", "Restore", "Merge"}},
		note: "Both sandboxes are mounted. The diff makes a patch of a live state, and the merge's target has ten edits of its own."}
	for _, h := range []*historyTimes{few, many} {
		t.add(count(h.files), seconds(h.diffs.median()), seconds(h.restores.median()), seconds(h.merges.median()))
	}
	b.report.tables = append(b.report.tables, t)
	grows := func(work string, few, many samples) target {
		return atMost(fmt.Sprintf("%s at %s files / at %s", work, count(b.scale.manyFiles), count(b.scale.fewFiles)), many.median()/few.median(), 2)
	}
	b.report.judge(grows("Diff", few.diffs, many.diffs), grows("Restore", few.restores, many.restores), grows("Merge", few.merges, many.merges))
}
