package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
)

const keptTurns = 20

// A workload leaves a mounted workspace, and its history, full of what is no longer needed.
type workload struct {
	name string
	run  func(ctx context.Context, d *daemon, workspace string) error
}

// A footprint is the blocks that a stopped home takes, but for its reserve, which is the same in every home.
type footprint struct{ packs, streams, index, audit, all float64 }

// wear runs once, since sizes do not vary with the machine's load.
func (b *bench) wear(ctx context.Context) error {
	t := table{title: "Space after gc, beside a fresh import of the retained states", rows: [][]string{{"Work", "Home", "Packs", "Streams", "Index", "Audit", "All"}},
		note: fmt.Sprintf("Each turn edits ten files, and the last %d turns are retained.", keptTurns)}
	for _, w := range []workload{b.turnsIn(b.scale.tree), b.turnsIn(b.scale.subtree), {count(b.scale.syncedAppends) + " fsynced appends", b.appendAndSync}} {
		worn, fresh, err := b.wearOut(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		t.add(w.name, "after gc", size(worn.packs), size(worn.streams), size(worn.index), size(worn.audit), size(worn.all))
		t.add("", "fresh", size(fresh.packs), size(fresh.streams), size(fresh.index), size(fresh.audit), size(fresh.all))
		b.report.judge(atMost("Home after "+w.name+" and gc / fresh import", worn.all/fresh.all, 1.3))
	}
	b.report.tables = append(b.report.tables, t)
	return nil
}

// turnsIn works in a sandbox that has one directory of the Go distribution.
func (b *bench) turnsIn(dir string) workload {
	files := slices.DeleteFunc(slices.Clone(b.inputs.treeFiles), func(name string) bool { return !strings.HasPrefix(name, dir+"/") })
	name := fmt.Sprintf("%s turns in %s files", count(b.scale.turns), count(len(files)))
	return workload{name, func(ctx context.Context, d *daemon, workspace string) error {
		if err := (shell{dir: workspace}).run(ctx, "tar", "--extract", "--no-same-owner", "--file", b.inputs.treeTar, dir); err != nil {
			return err
		}
		t := tree{workspace, len(files), func(number int) string { return files[number] }}
		var turns []string
		for number := range b.scale.turns {
			if _, err := t.edit(); err != nil {
				return err
			}
			turn, err := d.Turn(ctx, client.TurnRequest{Sandbox: mainSandbox})
			if turns = append(turns, turn.Ref); err == nil && number >= keptTurns {
				_, err = d.Remove(ctx, client.RemoveRequest{Ref: turns[number-keptTurns]})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}}
}

func (b *bench) appendAndSync(ctx context.Context, _ *daemon, workspace string) error {
	file, err := os.OpenFile(filepath.Join(workspace, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	for number := 0; number < b.scale.syncedAppends && err == nil; number++ {
		_, err = fmt.Fprintf(file, `{"step":%d,"trace":"%x%x","value":%v}`+"\n", number, rand.Uint64(), rand.Uint64(), rand.Float64())
		err = errors.Join(err, file.Sync(), ctx.Err())
	}
	return errors.Join(err, file.Close())
}

func (b *bench) wearOut(ctx context.Context, w workload) (worn, fresh footprint, err error) {
	err = withScratch(b.dir, func(s *scratch) error {
		d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
		if err != nil {
			return err
		}
		if err := w.run(ctx, d, workspace); err != nil {
			return err
		}
		if err := d.unmount(ctx, mainSandbox); err != nil {
			return err
		}
		if _, err := d.Collect(ctx, client.CollectRequest{}); err != nil {
			return err
		}
		if fresh, err = b.importRetained(ctx, d); err != nil {
			return err
		}
		worn, err = d.footprint()
		return err
	})
	return worn, fresh, err
}

// importRetained gives an empty home each of a sandbox's snapshots, oldest first. That also reads all that gc left.
func (b *bench) importRetained(ctx context.Context, from *daemon) (fresh footprint, err error) {
	retained, err := from.Log(ctx, client.LogRequest{Ref: mainSandbox})
	if err != nil {
		return fresh, err
	}
	err = withScratch(b.dir, func(s *scratch) error {
		d, err := b.startDaemon(ctx, s)
		if err != nil {
			return err
		}
		if _, err := d.Create(ctx, client.OpenRequest{Sandbox: mainSandbox}); err != nil {
			return err
		}
		for _, state := range slices.Backward(retained) {
			archive, err := from.Export(ctx, client.ExportRequest{Ref: state.Ref, Path: "/workspace"})
			if err != nil {
				return err
			}
			// Each import keeps the state before it as a snapshot.
			_, err = d.Import(ctx, client.ImportRequest{Ref: mainSandbox, Path: "/workspace", Archive: archive})
			if err = errors.Join(err, archive.Close()); err != nil {
				return err
			}
		}
		fresh, err = d.footprint()
		return err
	})
	return fresh, err
}

// footprint stops the daemon.
func (d *daemon) footprint() (f footprint, err error) {
	if f.all, err = stoppedSize(d); err != nil {
		return f, err
	}
	var reserve float64
	for name, bytes := range map[string]*float64{"packs": &f.packs, "streams": &f.streams, "index": &f.index, "audit": &f.audit, "reserve": &reserve} {
		if *bytes, err = diskUsage(filepath.Join(d.home, name)); err != nil {
			return f, err
		}
	}
	f.all -= reserve
	return f, nil
}
