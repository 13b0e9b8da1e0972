package main

import (
	"context"
	"fmt"
	"path/filepath"
)

const probeName = "probe"

// A generation is one sandbox in a chain of forks.
type generation struct {
	sandbox string
	content *noise
	path    string
	reads   samples
}

func (b *bench) generations(ctx context.Context) error {
	return withScratch(b.dir, func(s *scratch) error {
		d, err := b.startDaemon(ctx, s)
		if err != nil {
			return err
		}
		first, last, err := b.makeChain(ctx, d)
		if err != nil {
			return err
		}
		// The two share most of their data. Both are read once beforehand, so neither warms the other.
		ends := []*generation{first, last}
		for _, g := range ends {
			if g.path, err = mountProbe(ctx, d, g.sandbox, g.content); err != nil {
				return err
			}
		}
		if _, err := b.settle(ctx); err != nil {
			return err
		}
		const passesPerRound = 4
		for pass := range b.rounds * passesPerRound {
			blocks := first.content.scatter(b.scale.randomBlocks, uint64(pass))
			for _, g := range rotated(ends, pass) {
				took, err := g.content.readBlocks(ctx, g.path, directRead, blocks)
				if err != nil {
					return err
				}
				g.reads.add(took.Seconds() / float64(len(blocks)))
			}
		}
		t := atMost("O_DIRECT reads "+count(b.scale.generations)+" forks deep / in the first", last.reads.median()/first.reads.median(), 1.1)
		t.remark = seconds(last.reads.median()) + " and " + seconds(first.reads.median())
		b.report.judge(t)
		return nil
	})
}

// makeChain forks again and again. Each generation replaces a block of the file that will be read.
func (b *bench) makeChain(ctx context.Context, d *daemon) (first, last *generation, err error) {
	first = &generation{sandbox: "generation-0"}
	if first.content, err = b.storeProbe(ctx, d, first.sandbox); err != nil {
		return nil, nil, err
	}
	last = &generation{sandbox: first.sandbox, content: first.content.clone()}
	for number, block := range first.content.scatter(b.scale.generations, 0) {
		child := fmt.Sprint("generation-", number+1)
		if err := d.fork(ctx, last.sandbox, child); err != nil {
			return nil, nil, err
		}
		workspace, err := d.mount(ctx, child)
		if err != nil {
			return nil, nil, err
		}
		if _, err := last.content.rewriteBlocks(ctx, filepath.Join(workspace, probeName), []int64{block}); err != nil {
			return nil, nil, err
		}
		if err := d.unmount(ctx, child); err != nil {
			return nil, nil, err
		}
		last.sandbox = child
	}
	return first, last, d.restart()
}

// storeProbe leaves an unmounted sandbox with a file to read block by block.
func (b *bench) storeProbe(ctx context.Context, d *daemon, sandbox string) (*noise, error) {
	content, err := newNoise(b.scale.probeFile)
	if err != nil {
		return nil, err
	}
	workspace, err := d.mount(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	if err := content.create(ctx, filepath.Join(workspace, probeName)); err != nil {
		return nil, err
	}
	return content, d.unmount(ctx, sandbox)
}

// mountProbe returns the path of that file, after reading and checking all of it.
func mountProbe(ctx context.Context, d *daemon, sandbox string, content *noise) (string, error) {
	workspace, err := d.mount(ctx, sandbox)
	if err != nil {
		return "", err
	}
	path := filepath.Join(workspace, probeName)
	_, err = content.readBlocks(ctx, path, directRead, content.everyBlock())
	return path, err
}
