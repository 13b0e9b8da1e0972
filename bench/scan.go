package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
)

// scanning times a scan of a snapshot of the Go tree, and sha256sum of the same tree as one file in memory.
func (b *bench) scanning(ctx context.Context) error {
	var scans, sums, extra samples
	var scanned client.Scanned
	err := b.eachRound(func(s *scratch) error {
		d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
		if err == nil {
			err = b.inputs.unpackTree(ctx, workspace)
		}
		if err == nil {
			err = d.snapshot(ctx, mainSandbox, "")
		}
		if err == nil {
			err = d.restart() // A new worker has neither the files nor the rules in memory.
		}
		if err == nil {
			_, err = b.settle(ctx)
		}
		if err != nil {
			return err
		}
		before, err := d.memory(residentNow)
		if err == nil {
			err = sums.time(func() error { return shell{}.run(ctx, "sha256sum", b.inputs.treeTar) })
		}
		if err == nil {
			err = scans.time(func() (err error) {
				scanned, err = d.Scan(ctx, client.ScanRequest{Ref: mainSandbox + "@latest"})
				return err
			})
		}
		if err != nil {
			return err
		}
		if scanned.Files != len(b.inputs.treeFiles) {
			return fmt.Errorf("the scan read %d of %d files", scanned.Files, len(b.inputs.treeFiles))
		}
		peak, err := d.memory(residentPeak)
		extra.add(peak - before)
		return err
	})
	if err != nil {
		return err
	}
	result := table{title: "Scan of the Go tree", note: "Findings: " + countByRule(scanned.Findings) + "."}
	result.add("Files", "Size", "Time", "Speed", "Beside sha256sum", "Extra memory")
	result.add(count(scanned.Files), size(float64(scanned.Bytes)), seconds(scans.median()),
		size(float64(scanned.Bytes)/scans.median())+"/s", times(scans.median()/sums.median()), size(extra.median()))
	b.report.tables = append(b.report.tables, result)
	return nil
}

func countByRule(findings []client.Finding) string {
	byRule, counts := map[string]int{}, []string{count(len(findings)) + " in all"}
	for _, finding := range findings {
		byRule[finding.Rule]++
	}
	for _, rule := range slices.Sorted(maps.Keys(byRule)) {
		counts = append(counts, count(byRule[rule])+" "+rule)
	}
	return strings.Join(counts, ", ")
}
