package main

import (
	"context"
	"path/filepath"
)

// hugeFile watches the daemon's memory until the whole file is in a snapshot.
func (b *bench) hugeFile(ctx context.Context) error {
	var peaks, writes samples
	err := b.eachRound(func(s *scratch) error {
		content, err := newNoise(b.scale.hugeFile)
		if err != nil {
			return err
		}
		d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
		if err != nil {
			return err
		}
		path := filepath.Join(workspace, "huge")
		err = writes.time(func() error {
			if err := content.create(ctx, path); err != nil {
				return err
			}
			return d.snapshot(ctx, mainSandbox, "")
		})
		if err != nil {
			return err
		}
		if _, err := content.readBlocks(ctx, path, directRead, content.scatter(b.scale.randomBlocks/10, 0)); err != nil {
			return err
		}
		peak, err := d.peakMemory()
		peaks.add(peak)
		return err
	})
	if err != nil {
		return err
	}
	t := under("Daemon's memory with a "+size(float64(b.scale.hugeFile))+" file written", peaks.median(), memoryLimit, size)
	t.remark = "written and saved in " + seconds(writes.median())
	b.report.judge(t)
	return nil
}
