package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"time"
)

func (b *bench) neighbour(ctx context.Context) error {
	var quiet, loud samples
	err := b.eachRound(func(s *scratch) error {
		d, workspace, err := b.startSandbox(ctx, s, "writer")
		if err != nil {
			return err
		}
		content, err := b.storeProbe(ctx, d, "reader")
		if err != nil {
			return err
		}
		path, err := mountProbe(ctx, d, "reader", content)
		if err != nil {
			return err
		}
		if _, err := b.settle(ctx); err != nil {
			return err
		}
		return content.with(path, directRead, func(f *noiseFile) error {
			if err := b.addTailLatency(ctx, &quiet, f); err != nil {
				return err
			}
			return whileFlooding(ctx, filepath.Join(workspace, "flood"), func() error { return b.addTailLatency(ctx, &loud, f) })
		})
	})
	if err != nil {
		return err
	}
	t := atMost("p99 of O_DIRECT reads beside a flat-out writer / quiet", loud.median()/quiet.median(), 5)
	t.remark = seconds(loud.median()) + " and " + seconds(quiet.median())
	b.report.judge(t)
	return nil
}

// addTailLatency spaces its reads out. Back to back, the fast ones would far outnumber the stalls.
func (b *bench) addTailLatency(ctx context.Context, into *samples, f *noiseFile) error {
	var reads samples
	for start := time.Now(); len(reads) == 0 || time.Since(start) < b.scale.watch; pause(time.Millisecond) {
		took, err := f.read(rand.Int64N(f.content.blocks()))
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		reads.add(took.Seconds())
	}
	into.add(reads.percentile(99))
	return nil
}

// whileFlooding writes an endless file as fast as it can, for as long as the work lasts.
func whileFlooding(ctx context.Context, path string, work func() error) error {
	endless, err := newNoise(math.MaxInt64)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- endless.create(ctx, path) }()
	err = work()
	stop()
	if floodErr := <-ended; !errors.Is(floodErr, context.Canceled) {
		err = errors.Join(err, floodErr)
	}
	return err
}
