package snapshot

import (
	"fmt"
	"testing"
)

func wantNearest(t *testing.T, a, b Ancestry, history ID, number uint64) {
	t.Helper()
	if common := a.common(b); len(common) == 0 || common[0].History != history || common[0].Last != number {
		t.Errorf("got %v in common, want first %s's snapshot %d", common, history, number)
	}
}

func TestTheNearestCommonSnapshotFollowsMergesAndRestores(t *testing.T) {
	first := Ancestry{}.extend("main", 1)
	second := first.extend("main", 2)
	fork := second.forkedFrom("main").extend("fork", 1)
	main := second.extend("main", 3)
	wantNearest(t, fork, main, "main", 2)
	merged := main.join(fork).extend("main", 4)
	wantNearest(t, fork.extend("fork", 2), merged, "fork", 1)
	wantNearest(t, fork, first.extend("main", 5), "main", 1)
	wantNearest(t, fork.join(merged).extend("fork", 2), merged.extend("main", 5), "main", 4)
}

func TestManyForksLeaveTheWayBackToTheTrunk(t *testing.T) {
	for name, take := range map[string]func(own, fork Ancestry) Ancestry{
		"merged": Ancestry.join, "adopted": func(_, fork Ancestry) Ancestry { return fork },
	} {
		t.Run(name, func(t *testing.T) {
			main := Ancestry{}.extend("main", 1)
			dev := main.forkedFrom("main").extend("dev", 1)
			for round := range uint64(3 * maxStrands) {
				id := ID(fmt.Sprint("try-", round))
				try := dev.forkedFrom("dev").extend(id, 1)
				dev = take(dev, try).extend("dev", round+2)
				wantNearest(t, try.extend(id, 2), dev, id, 1)
			}
			wantNearest(t, dev, main.extend("main", 2), "main", 1)
			if len(dev) > maxStrands {
				t.Errorf("it grew to %d strands", len(dev))
			}
		})
	}
}
