package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// The targets: a fixed allowance plus some fsyncs at either size, and little growth between them.
const (
	allowance     = 5 * time.Millisecond
	allowedFsyncs = 3
	allowedGrowth = 1.5
)

type report struct {
	small, large *subject
	fsyncs       timings
	peakKiB      int
}

func (r report) print(out io.Writer) error {
	fsync := r.fsyncs.median()
	budget := allowance + allowedFsyncs*fsync
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "median of %d, after %d edits\t%d files\t%d files\tlarge/small\tslower/budget\ttargets\n",
		len(r.small.snapshots), editsPerRound, r.small.files, r.large.files)
	row := func(name string, small, large time.Duration) {
		growth, share := float64(large)/float64(small), float64(max(small, large))/float64(budget)
		verdict := "met"
		if growth > allowedGrowth || share > 1 {
			verdict = "MISSED"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2f\t%.2f\t%s\n", name, milliseconds(small), milliseconds(large), growth, share, verdict)
	}
	row("snapshot", r.small.snapshots.median(), r.large.snapshots.median())
	row("fork", r.small.forks.median(), r.large.forks.median())

	fmt.Fprintf(table, "\nnative append and fsync\t%s\n", milliseconds(fsync))
	fmt.Fprintf(table, "budget: %v and %d fsyncs\t%s\n", allowance, allowedFsyncs, milliseconds(budget))
	fmt.Fprintf(table, "allowed large/small\t%.2f\n", allowedGrowth)
	fmt.Fprintf(table, "daemon's peak resident memory\t%d MiB\n", r.peakKiB>>10)
	return table.Flush()
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
