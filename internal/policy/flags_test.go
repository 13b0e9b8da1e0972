package policy

import (
	"errors"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"1.5 GiB", "1d12h", "data@v1:/data:ro"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, len(text), func() {
			size, sizeErr := ParseSize(text)
			duration, durationErr := ParseDuration(text)
			_, driveErr := ParseDrive(text)
			if size < 0 || duration < 0 {
				t.Fatalf("got %d bytes and %v", size, duration)
			}
			for _, err := range []error{sizeErr, durationErr, driveErr} {
				if err != nil && (!errors.Is(err, fault.Usage) || strings.Contains(err.Error(), "\n")) {
					t.Fatalf("%q", err)
				}
			}
		})
	})
}
