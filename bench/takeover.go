package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// takeover kills the worker again and again while a program appends, and times the call that meets each death.
func (b *bench) takeover(ctx context.Context) error {
	pauses := table{
		title: "Pause when the worker is killed", rows: [][]string{{"Mounted sandboxes", "Kills", "Median", "Worst"}},
		note: "From SIGKILL until the next append returns. Between kills the program appends 4 KiB 100 times, which the next worker replays until it is sealed.",
	}
	for _, run := range []struct{ sandboxes, kills int }{{1, b.scale.kills}, {b.scale.idleSandboxes, b.scale.kills / 10}} {
		var took samples
		err := withScratch(b.dir, func(s *scratch) (err error) {
			took, err = b.timePauses(ctx, s, run.sandboxes, run.kills)
			return err
		})
		if err != nil {
			return err
		}
		pauses.add(count(run.sandboxes), count(run.kills), seconds(took.median()), seconds(slices.Max(took)))
		b.report.judge(under("Worst pause after a kill, with "+count(run.sandboxes)+" mounted", slices.Max(took), 0.25, seconds))
	}
	b.report.tables = append(b.report.tables, pauses)
	return nil
}

func (b *bench) timePauses(ctx context.Context, s *scratch, sandboxes, kills int) (pauses samples, err error) {
	const appendsBetween = 100
	d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
	for number := 1; number < sandboxes && err == nil; number++ {
		_, err = d.mount(ctx, fmt.Sprint("idle-", number))
	}
	if err != nil {
		return nil, err
	}
	content, err := newNoise(int64(kills) * (appendsBetween + 1) * blockSize)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(workspace, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	block, blocks := make([]byte, blockSize), int64(0)
	appendBlock := func() error {
		content.fill(block, blocks)
		blocks++
		_, err := log.Write(block)
		return err
	}
	if _, err := b.settle(ctx); err != nil {
		return nil, err
	}
	for range kills {
		status, err := d.Status(ctx)
		for i := 0; i < appendsBetween && err == nil; i++ {
			err = appendBlock()
		}
		if err != nil {
			return nil, err
		}
		time.Sleep(time.Millisecond) // A worker that is still polling might answer once more before it dies.
		if err := pauses.time(func() error { return errors.Join(syscall.Kill(status.WorkerPID, syscall.SIGKILL), appendBlock()) }); err != nil {
			return nil, err
		}
	}
	_, err = content.readBlocks(ctx, log.Name(), directRead, content.everyBlock())
	return pauses, err
}
