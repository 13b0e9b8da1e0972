package ref

import (
	"strings"

	"github.com/loamfs/loam/internal/fault"
)

const (
	maxPairs = 64
	maxKey   = 128
	maxValue = 1024
)

// CheckPairs checks labels or metadata; what says which.
func CheckPairs(what string, pairs map[string]string) error {
	if len(pairs) > maxPairs {
		return fault.Usage.Errorf("%d %s entries are too many; give at most %d", len(pairs), what, maxPairs)
	}
	for key, value := range pairs {
		if key == "" || strings.Contains(key, "=") || !IsText(key, maxKey) || !IsText(value, maxValue) {
			return fault.Usage.Errorf("invalid %s %.140q; use printable text, 1 to %d bytes with no \"=\" for the key and at most %d for the value", what, key, maxKey, maxValue)
		}
	}
	return nil
}

// ParsePairs reads KEY=VALUE items as labels or metadata.
func ParsePairs(what string, items []string) (map[string]string, error) {
	pairs := make(map[string]string, len(items))
	for _, item := range items {
		key, value, ok := strings.Cut(item, "=")
		if !ok {
			return nil, fault.Usage.Errorf("invalid %s %.140q; write KEY=VALUE", what, item)
		}
		if _, twice := pairs[key]; twice {
			return nil, fault.Usage.Errorf("%s %.140q is given twice; give it once", what, key)
		}
		pairs[key] = value
	}
	return pairs, CheckPairs(what, pairs)
}
