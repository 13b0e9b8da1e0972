package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// A report collects what the sections find.
type report struct {
	heading      string
	tables       []table
	targets      []target
	panels       []panel
	unfinished   []string // sections
	disturbances int      // how often the machine would not go quiet
}

// A target is a figure and the bound that it should keep.
type target struct {
	work, measured, bound string
	met                   bool
	remark                string
}

func atMost(work string, ratio, limit float64) target {
	return target{work: work, measured: times(ratio), bound: "at most " + times(limit), met: ratio <= limit}
}

func atLeast(work string, value, limit float64, format func(float64) string) target {
	return target{work: work, measured: format(value), bound: "at least " + format(limit), met: value >= limit}
}

func under(work string, value, limit float64, format func(float64) string) target {
	return target{work: work, measured: format(value), bound: "under " + format(limit), met: value < limit}
}

func (r *report) judge(targets ...target) { r.targets = append(r.targets, targets...) }

func (r *report) render(format func(table) string) string {
	parts := []string{r.heading + "\n"}
	if len(r.unfinished) > 0 {
		parts = append(parts, "These sections did not finish: "+strings.Join(r.unfinished, ", ")+".\n")
	}
	if r.disturbances > 0 {
		parts = append(parts, fmt.Sprintf("The machine failed to go quiet before %d measurements.\n", r.disturbances))
	}
	for _, t := range append(slices.Clone(r.tables), r.verdicts()) {
		if len(t.rows) > 1 {
			parts = append(parts, format(t))
		}
	}
	return strings.Join(parts, "\n")
}

func (r *report) verdicts() table {
	verdicts := table{title: "Targets", rows: [][]string{{"Work", "Measured", "Target", "Result"}}}
	for _, t := range r.targets {
		result := "missed"
		if t.met {
			result = "met"
		}
		if t.remark != "" {
			result += " (" + t.remark + ")"
		}
		verdicts.add(t.work, t.measured, t.bound, result)
	}
	return verdicts
}

// A table's first row is its header.
type table struct {
	title, note string
	rows        [][]string
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t table) text() string {
	var out strings.Builder
	out.WriteString("== " + t.title + "\n")
	aligned := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	for _, row := range t.rows {
		fmt.Fprintln(aligned, strings.Join(row, "\t"))
	}
	_ = aligned.Flush() // Writing to memory cannot fail.
	if t.note != "" {
		out.WriteString(t.note + "\n")
	}
	return out.String()
}

func (t table) markdown() string {
	var out strings.Builder
	out.WriteString("### " + t.title + "\n\n")
	escape := strings.NewReplacer("|", `\|`, "*", `\*`)
	for i, row := range t.rows {
		for _, cell := range row {
			out.WriteString("| " + escape.Replace(cell) + " ")
		}
		out.WriteString("|\n")
		if i == 0 {
			out.WriteString("|---" + strings.Repeat("|--:", len(row)-1) + "|\n")
		}
	}
	if t.note != "" {
		out.WriteString("\n" + t.note + "\n")
	}
	return out.String()
}
