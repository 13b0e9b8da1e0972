package main

import (
	"context"
	"fmt"
	"path/filepath"
)

// An arrival is one way to get the Go tree into a sandbox's workspace.
type arrival struct {
	name  string
	bring func(ctx context.Context, d *daemon, workspace, tree string) error
	took  samples
}

// importing times each arrival in a store of its own, which therefore has none of the bytes.
// An import is durable when it returns. Tar is timed without the snapshot that would make it so.
func (b *bench) importing(ctx context.Context) error {
	byTar := &arrival{name: "tar -x through a mount", bring: func(ctx context.Context, _ *daemon, workspace, _ string) error {
		return b.inputs.unpackTree(ctx, workspace)
	}}
	ofArchive := &arrival{name: "Importing the Go tree's archive", bring: func(ctx context.Context, d *daemon, _, _ string) error {
		return d.importInto(ctx, mainSandbox, b.inputs.treeTar)
	}}
	ofDirectory := &arrival{name: "Importing the Go tree's directory", bring: func(ctx context.Context, d *daemon, _, tree string) error {
		return d.importInto(ctx, mainSandbox, tree)
	}}
	// Like the archive, the directory is in memory.
	err := withScratch(b.inputs.dir, func(tree *scratch) error {
		if err := b.inputs.unpackTree(ctx, tree.dir); err != nil {
			return err
		}
		for round := range b.rounds {
			for _, a := range rotated([]*arrival{byTar, ofArchive, ofDirectory}, round) {
				if err := b.useLoam(ctx, func(p place) error { return b.timeArrival(ctx, a, p, tree.dir) }); err != nil {
					return fmt.Errorf("%s: %w", a.name, err)
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, a := range []*arrival{ofArchive, ofDirectory} {
		speed := under(a.name+", beside "+byTar.name, a.took.median()/byTar.took.median(), 1, times)
		speed.remark = seconds(a.took.median()) + " and " + seconds(byTar.took.median())
		b.report.judge(speed)
	}
	return nil
}

func (b *bench) timeArrival(ctx context.Context, a *arrival, p place, tree string) error {
	if _, err := b.settle(ctx); err != nil {
		return err
	}
	if err := a.took.time(func() error { return a.bring(ctx, p.daemon, p.dir, tree) }); err != nil {
		return err
	}
	return shell{}.run(ctx, "diff", "--recursive", "--brief", filepath.Join(tree, b.scale.tree), filepath.Join(p.dir, b.scale.tree))
}

func (d *daemon) importInto(ctx context.Context, sandbox, source string) error {
	return shell{}.run(ctx, d.binary, "--home", d.home, "--socket", d.socket, "import", source, sandbox+":/workspace")
}
