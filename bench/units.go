package main

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

func count(n int) string { return humanize.Comma(int64(n)) }

func seconds(s float64) string { return inUnits(s*1e6, 1000, "µs", "ms", "s") }

func size(bytes float64) string { return inUnits(bytes, 1024, "B", "KiB", "MiB", "GiB") }

// inUnits gives about three digits, in the largest unit that fits.
func inUnits(value, factor float64, units ...string) string {
	for math.Abs(value) >= factor && len(units) > 1 {
		value, units = value/factor, units[1:]
	}
	decimals := 2
	switch {
	case value >= 100 || value == math.Trunc(value):
		decimals = 0
	case value >= 10:
		decimals = 1
	}
	return fmt.Sprintf("%.*f %s", decimals, value, units[0])
}
