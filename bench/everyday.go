package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"time"
)

// A column holds the everyday section's measurements of one filesystem.
type column struct {
	filesystem
	times      map[string]samples // by step
	background samples
	cpu, peak  samples // of Loam's daemon
}

// A round is what all filesystems share in one pass over the steps.
type round struct {
	large   *noise
	printed map[string]string // by step, on the filesystem that went first
}

func (b *bench) hasStep(name string) bool {
	return slices.ContainsFunc(b.steps, func(s step) bool { return s.name == name })
}

func (b *bench) everyday(ctx context.Context) error {
	filesystems, err := b.filesystems(ctx)
	if err == nil && b.hasStep(npmCI) {
		err = b.makeNPMProject(ctx)
	}
	if err != nil {
		return err
	}
	var columns []*column
	for _, f := range filesystems {
		columns = append(columns, &column{filesystem: f, times: map[string]samples{}})
	}
	for number := range b.rounds {
		r, err := b.newRound(ctx)
		if err != nil {
			return err
		}
		for _, c := range rotated(columns, number) {
			log.Printf("round %d of %d on %s", number+1, b.rounds, c.name)
			if err := c.use(ctx, func(p place) error { return b.runSteps(ctx, r, c, p) }); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	b.reportEveryday(columns)
	return nil
}

// newRound makes new bytes for the large file, which a deduplicating store cannot have seen.
func (b *bench) newRound(ctx context.Context) (round, error) {
	large, err := newNoise(b.scale.largeFile)
	if err == nil && b.hasStep(largeWrite) {
		err = large.create(ctx, filepath.Join(b.inputs.dir, largeFileName))
	}
	return round{large, map[string]string{}}, err
}

func (b *bench) runSteps(ctx context.Context, r round, c *column, p place) error {
	if _, err := b.settle(ctx); err != nil {
		return err
	}
	var background time.Duration
	for _, s := range b.steps {
		took, printed, err := b.runStep(ctx, s, p, r.large)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if first, ok := r.printed[s.name]; ok && printed != first {
			return fmt.Errorf("%s gave %.200q, but %.200q on another filesystem", s.name, printed, first)
		}
		r.printed[s.name] = printed
		c.times[s.name] = append(c.times[s.name], took.Seconds())
		busy, err := b.settle(ctx)
		if err != nil {
			return err
		}
		background += busy
	}
	c.background.add(background.Seconds())
	if p.daemon == nil {
		return nil
	}
	if err := p.daemon.unmount(ctx, mainSandbox); err != nil {
		return err
	}
	cpu, cpuErr := p.daemon.cpu()
	peak, peakErr := p.daemon.peakMemory()
	c.cpu.add(cpu.Seconds())
	c.peak.add(peak)
	return errors.Join(cpuErr, peakErr)
}
