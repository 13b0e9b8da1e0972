package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// idle mounts sandboxes, uses each once, and then watches the daemon do nothing.
func (b *bench) idle(ctx context.Context) error {
	var each, load samples
	err := b.eachRound(func(s *scratch) error {
		d, err := b.startDaemon(ctx, s)
		if err != nil {
			return err
		}
		empty, err := d.memory(residentNow)
		if err != nil {
			return err
		}
		for number := range b.scale.idleSandboxes {
			workspace, err := d.mount(ctx, fmt.Sprint("idle-", number))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(workspace, "note"), fmt.Appendln(nil, number), 0o644); err != nil {
				return err
			}
		}
		if _, err := b.settle(ctx); err != nil {
			return err
		}
		share, cpuErr := coreShare(ctx, 2*b.scale.watch, d.cpu)
		resident, memoryErr := d.memory(residentNow)
		load.add(share)
		each.add((resident - empty) / float64(b.scale.idleSandboxes))
		return errors.Join(cpuErr, memoryErr)
	})
	if err != nil {
		return err
	}
	sandboxes := count(b.scale.idleSandboxes) + " mounted, idle sandboxes"
	b.report.judge(
		under("Daemon's memory for each of "+sandboxes, each.median(), 2*mib, size),
		under("Share of a core for all "+sandboxes, load.median(), 0.01, percent))
	return nil
}
