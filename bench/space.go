package main

import (
	"context"
	"fmt"
	"path/filepath"
)

// space counts the blocks of the whole home, index and journal included, with the daemon stopped.
func (b *bench) space(ctx context.Context) error {
	var restic, store, fork samples
	err := b.eachRound(func(s *scratch) error {
		sh, err := b.diskTree(ctx, s)
		if err != nil {
			return err
		}
		repository, err := diskUsage(filepath.Join(sh.dir, "repository"))
		if err != nil {
			return err
		}
		restic.add(repository)

		d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
		if err != nil {
			return err
		}
		if err := b.inputs.unpackTree(ctx, workspace); err != nil {
			return err
		}
		before, err := stoppedSize(d)
		if err != nil {
			return err
		}
		store.add(before)

		if err := d.start(ctx); err != nil {
			return err
		}
		for number := range b.scale.forks {
			if err := d.fork(ctx, mainSandbox, fmt.Sprint("fork-", number)); err != nil {
				return err
			}
		}
		original := b.goTree(sh.dir)
		if err := original.checkSaved(ctx, d, fmt.Sprint("fork-", b.scale.forks-1), original.name(original.files-1)); err != nil {
			return err
		}
		after, err := stoppedSize(d)
		fork.add((after - before) / float64(b.scale.forks))
		return err
	})
	if err != nil {
		return err
	}
	b.report.tables = append(b.report.tables, table{title: "Space for the Go tree", rows: [][]string{
		{"Store", "On disk"}, {"Loam's home", size(store.median())}, {"restic's repository", size(restic.median())}}})
	b.report.judge(
		under("Each of "+count(b.scale.forks)+" forks of the Go tree, on disk", fork.median(), 16*kib, size),
		atMost("Store for the Go tree / restic", store.median()/restic.median(), 1.25))
	return nil
}

func stoppedSize(d *daemon) (float64, error) {
	if err := d.stop(); err != nil {
		return 0, err
	}
	return diskUsage(d.home)
}
