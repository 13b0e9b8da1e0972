package bisect

import (
	"math/bits"
	"strconv"
	"testing"

	"github.com/loamfs/loam/client"
)

// Every line of up to nine steps is searched with every first bad step, and every set of skipped ones between its ends.
func TestSearchIsRightOrSaysThatItCannotKnow(t *testing.T) {
	for steps := []client.Step{{Ref: "0"}}; len(steps) < 9; {
		steps = append(steps, client.Step{Ref: strconv.Itoa(len(steps))})
		for firstBad := 1; firstBad < len(steps); firstBad++ {
			for skips := 0; skips < 1<<(len(steps)-1); skips += 2 {
				checkSearch(t, steps, firstBad, skips)
			}
		}
	}
}

func checkSearch(t *testing.T, steps []client.Step, firstBad, skips int) {
	tried := map[int]bool{}
	result, err := Search(steps, func(step client.Step) (int, error) {
		i, err := strconv.Atoi(step.Ref)
		if tried[i] {
			t.Fatalf("step %d was tried twice", i)
		}
		switch tried[i] = true; {
		case skips&(1<<i) != 0:
			return statusSkip, err
		case i >= firstBad:
			return 1, err
		}
		return 0, err
	})
	knowable := skips&(0b11<<(firstBad-1)) == 0
	if knowable != (err == nil) || knowable && (result.FirstBad != steps[firstBad].Ref || result.LastGood != steps[firstBad-1].Ref) {
		t.Fatalf("%d steps, bad from %d, skips %b: got %+v, %v", len(steps), firstBad, skips, result, err)
	}
	if skips == 0 && len(tried) > 2+bits.Len(uint(len(steps)-2)) {
		t.Fatalf("%d of %d steps were tried", len(tried), len(steps))
	}
}
