package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/loamfs/loam/client"
)

// The rows that have a target for their traffic.
const (
	lineEdit  = "Edit one line of it, and sync"
	unpacking = "Unpack the Go tree, and sync"
)

// A cost is the time and the traffic of one piece of work.
type cost struct {
	work                                          string
	took, gets, lists, puts, uploaded, downloaded samples
}

func (r *remoteRun) cost(work string) *cost {
	at := slices.IndexFunc(r.costs, func(c *cost) bool { return c.work == work })
	if at < 0 {
		at, r.costs = len(r.costs), append(r.costs, &cost{work: work})
	}
	return r.costs[at]
}

func (r *remoteRun) measure(work string, action func() error) error {
	c := r.cost(work)
	r.bucket.proxy.Take()
	if err := c.took.time(action); err != nil {
		return fmt.Errorf("%s: %w", work, err)
	}
	traffic := r.bucket.proxy.Take()
	c.gets.add(float64(traffic.Gets))
	c.lists.add(float64(traffic.Lists))
	c.puts.add(float64(traffic.Puts))
	c.uploaded.add(float64(traffic.Uploaded))
	c.downloaded.add(float64(traffic.Downloaded))
	return nil
}

func (r *remoteRun) measureQuietly(ctx context.Context, work string, action func() error) error {
	if _, err := r.settle(ctx); err != nil {
		return err
	}
	return r.measure(work, action)
}

func (r *remoteRun) costTable() table {
	t := table{title: fmt.Sprintf("With a bucket %v away", latency), rows: [][]string{{"Work", "Time", "GET", "LIST", "PUT", "Up", "Down"}}}
	for _, c := range r.costs {
		t.add(c.work, seconds(c.took.median()), whole(c.gets.median()), whole(c.lists.median()), whole(c.puts.median()),
			size(c.uploaded.median()), size(c.downloaded.median()))
	}
	t.note = fmt.Sprintf("%s and the proxy share the machine's cores. The first workspace has %s files of %s, and the large file %s.",
		r.bucket.server.Name, count(r.scale.manyFiles), size(float64(r.scale.remoteBytes)), size(float64(r.large.size)))
	return t
}

func whole(n float64) string { return count(int(math.Round(n))) }

func (d *daemon) sync(ctx context.Context) error {
	_, err := d.Sync(ctx, client.SyncRequest{})
	return err
}

// live takes a new sandbox through its life. The host is new too, and so has none of the bytes.
func (r *remoteRun) live(ctx context.Context) error {
	return r.onHost(ctx, func(d *daemon) error {
		sandbox, workspace := strings.ToLower(rand.Text()), ""
		// The host's first mount also learns the tenant and the user.
		if _, err := d.mount(ctx, treeSandbox); err != nil {
			return err
		}
		if err := d.unmount(ctx, treeSandbox); err != nil {
			return err
		}
		for _, step := range []struct {
			work   string
			action func() error
		}{
			{"Create and mount a sandbox", func() (err error) {
				workspace, err = d.mount(ctx, sandbox)
				return err
			}},
			{unpacking, func() error { return errors.Join(r.inputs.unpackTree(ctx, workspace), d.sync(ctx)) }},
			{"A turn with ten edits and an output, and sync", func() error {
				_, err := r.goTree(workspace).edit()
				if err := errors.Join(err, os.WriteFile(filepath.Join(workspace, "../outputs/report"), []byte(sandbox), 0o644)); err != nil {
					return err
				}
				_, err = d.Turn(ctx, client.TurnRequest{Sandbox: sandbox})
				return errors.Join(err, d.sync(ctx))
			}},
			{"Unmount", func() error { return d.unmount(ctx, sandbox) }},
		} {
			if err := r.measure(step.work, step.action); err != nil {
				return err
			}
		}
		return nil
	})
}

// steadyStates counts what time alone costs. Counts vary little, so it has one round.
func (r *remoteRun) steadyStates(ctx context.Context) error {
	const looks = 20
	span := 4 * r.scale.watch
	during := func(each func() error) func() error {
		return func() (err error) {
			for look := 0; look < looks && err == nil; look++ {
				time.Sleep(span / looks)
				err = errors.Join(each(), ctx.Err())
			}
			return err
		}
	}
	return r.onHost(ctx, func(d *daemon) error {
		workspace, err := d.mount(ctx, wideSandbox)
		if err != nil {
			return err
		}
		file := filepath.Join(workspace, r.wantedName)
		if err := errors.Join(r.checkWanted(workspace), d.sync(ctx)); err != nil {
			return err
		}
		if err := r.measure("Stay mounted and idle", during(func() error { return nil })); err != nil {
			return err
		}
		return r.measure("Keep appending to a file", during(func() error { return appendLine(file) }))
	})
}
