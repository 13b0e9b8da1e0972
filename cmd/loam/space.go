package main

import (
	"context"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/mount"
)

// measurePatience bounds a measurement that nobody asked for, since a small store may still have very many files.
const measurePatience = 3 * time.Second

func measureFlag() cli.Flag {
	return toggle("measure", "measure the space now, which reads every tree in the store")
}

// measure renews the figures of space if the user asks for that, or if it is cheap.
func (in *invocation) measure(c *client.Client) error {
	if in.socket() == mount.SocketPath {
		return nil // The command itself is about to be refused, and the audit record should have only that.
	}
	if in.Bool("measure") {
		_, err := c.Measure(in.ctx, client.MeasureRequest{})
		return err
	}
	ctx, cancel := context.WithTimeout(in.ctx, measurePatience)
	defer cancel()
	// Damage must not hide the rest, and the old figures say how old they are.
	_, _ = c.Measure(ctx, client.MeasureRequest{IfCheap: true})
	return nil
}

func (p *page) space(s *client.Space) {
	if s == nil {
		p.row("measured", "not since the worker started; add --measure")
		return
	}
	p.row("measured", humanize.Time(s.Measured))
	p.linef("  logical\t%s in live states and snapshots", size(s.LogicalBytes))
	p.linef("  stored\t%s, so deduplication and compression save %s", size(s.StoredBytes), size(s.SavedBytes))
	p.linef("  reclaimable\t%s by gc", size(s.ReclaimableBytes))
}

func (p *page) entries(entries []client.Entry) {
	p.row("NAME", "USER", "SIZE", "LOGICAL", "STORED", "SAVED", "RECLAIMABLE", "MOUNTED", "CHANGED")
	var measured time.Time
	unmeasured := false
	for _, e := range entries {
		cells := []string{e.Ref, orDash(e.User), size(e.Bytes)}
		if s := e.Space; s != nil {
			cells, measured = append(cells, size(s.LogicalBytes), size(s.StoredBytes), size(s.SavedBytes), size(s.ReclaimableBytes)), s.Measured
		} else {
			cells, unmeasured = append(cells, "-", "-", "-", "-"), true
		}
		p.row(append(cells, map[bool]string{false: "no", true: "yes"}[e.Mounted], humanize.Time(e.Changed))...)
	}
	if !measured.IsZero() && time.Since(measured) > measurePatience {
		p.linef("space was measured %s; add --measure to renew it", humanize.Time(measured))
	} else if unmeasured {
		p.linef("add --measure for the space that is not shown")
	}
}
