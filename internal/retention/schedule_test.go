package retention

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

func TestTheScheduleRestsUntilSomethingChangesOrFallsDue(t *testing.T) {
	f := newFixture(t, "[retention]\nkeep_last = 1\nkeep_within = \"12h\"\n")
	f.create("demo", client.Options{})
	noise := make([]byte, 1<<20)
	must(rand.Read(noise))
	f.write("demo", "/workspace/file", string(noise))
	f.snapshot("demo", "1")
	s := &schedule{Keeper: f.Keeper, interval: time.Hour}
	passesAfter := func(length time.Duration) bool {
		f.wait(length)
		return s.passIfDue(t.Context(), f.now())
	}
	wantEqual(t, "a first pass", passesAfter(0), true)
	wantEqual(t, "a pass with nothing new", passesAfter(2*time.Hour), false)
	f.edit("demo", "2")
	wantEqual(t, "a pass after a change", passesAfter(0), true)
	f.edit("demo", "3")
	wantEqual(t, "a pass within the interval", passesAfter(time.Minute), false)
	wantEqual(t, "a pass after the interval", passesAfter(time.Hour), true)
	wantEqual(t, "a pass before anything is due", passesAfter(8*time.Hour), false)
	wantEqual(t, "a pass once something is due", passesAfter(2*time.Hour), true)
	f.wantLog("demo", "3")
	if stored := f.Library.StoredBytes(); stored > 1<<19 {
		t.Errorf("%d bytes are still stored", stored)
	}
}
