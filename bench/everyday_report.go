package main

import (
	"fmt"
	"slices"
	"strings"
)

// cheapFUSE is the most that fuse-overlayfs may cost, as a multiple of the disk, on a host where the
// targets against the disk bind. Beyond it, round trips alone put them out of reach.
const cheapFUSE = 2.5

// ratio is how many times longer a step takes here than in another column.
func (c *column) ratio(other *column, step string) float64 {
	return c.times[step].median() / other.times[step].median()
}

// meanRatio is the geometric mean over the steps that count, if all of them ran.
func (c *column) meanRatio(other *column) (mean float64, ok bool) {
	var ratios samples
	for _, s := range steps {
		if s.extra {
			continue
		}
		if c.times[s.name] == nil {
			return 0, false
		}
		ratios.add(c.ratio(other, s.name))
	}
	return ratios.geometricMean(), true
}

func (b *bench) reportEveryday(columns []*column) {
	disk, overlay, loam := columns[onDisk], columns[onOverlay], columns[onLoam]
	t := table{title: "Everyday work", rows: [][]string{{"Step", disk.name}}}
	chart := panel{title: "Everyday work: time as a multiple of " + disk.name + "'s", format: times, mark: 1}
	for _, c := range columns[1:] {
		t.rows[0] = append(t.rows[0], c.name)
		chart.series = append(chart.series, c.name)
	}
	t.rows[0] = append(t.rows[0], "Loam / fuse-overlayfs")

	addRow := func(name, first string, cell func(*column) string, last string) {
		row := []string{name, first}
		for _, c := range columns[1:] {
			row = append(row, cell(c))
		}
		t.add(append(row, last)...)
	}
	addBars := func(name string, value func(*column) float64) {
		g := group{label: name}
		for _, c := range columns[1:] {
			g.bars = append(g.bars, bar{value(c), c == loam})
		}
		chart.groups = append(chart.groups, g)
	}
	for _, s := range b.steps {
		addRow(s.name, seconds(disk.times[s.name].median()), func(c *column) string {
			return fmt.Sprintf("%s (%s)", seconds(c.times[s.name].median()), times(c.ratio(disk, s.name)))
		}, times(loam.ratio(overlay, s.name)))
		addBars(s.name, func(c *column) float64 { return c.ratio(disk, s.name) })
	}
	if mean, ok := loam.meanRatio(overlay); ok {
		ofDisk := func(c *column) float64 {
			mean, _ := c.meanRatio(disk)
			return mean
		}
		addRow("geometric mean, without npm-ci and random-*", "", func(c *column) string { return times(ofDisk(c)) }, times(mean))
	}
	waited := func(c *column) string { return seconds(c.background.median()) }
	addRow("waiting for quiet after the steps", waited(disk), waited, "")
	t.note = fmt.Sprintf("In one round, background work included, Loam's daemon used %s of CPU time and at most %s of memory.",
		seconds(loam.cpu.median()), size(slices.Max(loam.peak)))
	b.report.tables = append(b.report.tables, t)
	b.report.panels = append(b.report.panels, chart)
	b.judgeEveryday(disk, overlay, loam)
}

func (b *bench) judgeEveryday(disk, overlay, loam *column) {
	overlayMean, complete := overlay.meanRatio(disk)
	againstDisk := func(work string, ratio, limit float64) {
		t := atMost(work+" / "+disk.name, ratio, limit)
		if complete && overlayMean > cheapFUSE {
			t.remark = fmt.Sprintf("not binding: fuse-overlayfs takes %s here", times(overlayMean))
		}
		b.report.judge(t)
	}
	if complete {
		ofDisk, _ := loam.meanRatio(disk)
		ofOverlay, _ := loam.meanRatio(overlay)
		againstDisk("Everyday geometric mean", ofDisk, 1.4)
		b.report.judge(atMost("Everyday geometric mean / fuse-overlayfs", ofOverlay, 0.65))
	}
	b.judgeEachStep(overlay, loam)
	if b.hasStep(npmCI) {
		againstDisk("npm ci", loam.ratio(disk, npmCI), 1.5)
		b.report.judge(atMost("npm ci / fuse-overlayfs", loam.ratio(overlay, npmCI), 0.75))
	}
	large := size(float64(b.scale.largeFile))
	if b.hasStep(largeWrite) {
		againstDisk(large+" written with fsync", loam.ratio(disk, largeWrite), 1.5)
	}
	if b.hasStep(largeRead) {
		againstDisk(large+" read cold", loam.ratio(disk, largeRead), 2)
	}
	b.report.judge(under("Daemon's memory through the everyday work", slices.Max(loam.peak), memoryLimit, size))
}

func (b *bench) judgeEachStep(overlay, loam *column) {
	const limit = 1.25
	var worst float64
	var over []string
	for _, s := range b.steps {
		if s.extra || s.name == largeWrite {
			continue
		}
		ratio := loam.ratio(overlay, s.name)
		if worst = max(worst, ratio); ratio > limit {
			over = append(over, s.name)
		}
	}
	if worst > 0 {
		t := atMost("Worst step of the mean, the large write aside / fuse-overlayfs", worst, limit)
		t.remark = strings.Join(over, ", ")
		b.report.judge(t)
	}
}
