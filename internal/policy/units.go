package policy

import (
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/internal/fault"
)

const day = 24 * time.Hour

// ParseSize reads a positive number of bytes, such as 20GiB, "20 GB" or 20g.
// Units with an i are powers of 1,024, and the others of 1,000.
func ParseSize(text string) (int64, error) {
	// The library drops commas, which would turn 1,5 GB into 15 GB.
	if strings.Contains(text, ",") {
		return 0, fault.Usage.Errorf("the comma in %s is ambiguous; write 1.5GiB or 1500MiB", quote(text))
	}
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n == 0 || n > math.MaxInt64 {
		return 0, fault.Usage.Errorf("%s is not a size above zero; write one such as 20GiB or 500MB", quote(text))
	}
	return int64(n), nil
}

var leadingDays = regexp.MustCompile(`^([0-9.]+)d(.*)$`)

// ParseDuration reads a length of time, such as 30d, 720h or 1d12h.
func ParseDuration(text string) (time.Duration, error) {
	days, rest := "0", strings.ToLower(strings.Join(strings.Fields(text), ""))
	if match := leadingDays.FindStringSubmatch(rest); match != nil {
		days, rest = match[1], match[2]
		if rest == "" {
			rest = "0"
		}
	}
	asHours, daysErr := time.ParseDuration(days + "h")
	remainder, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || remainder < 0 || asHours > (math.MaxInt64-remainder)/24 {
		return 0, fault.Usage.Errorf("%s is not a length of time; write one such as 30d, 24h, 5m or 90s", quote(text))
	}
	return 24*asHours + remainder, nil
}
