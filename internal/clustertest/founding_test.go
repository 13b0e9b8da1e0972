package clustertest

import (
	"errors"
	"os"
	"testing"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
)

// Each request of the first start fails in turn, before and after taking effect.
func TestAnExistingHomeGetsARemoteWhereverThatIsInterrupted(t *testing.T) {
	w := newWorld(t)
	a := w.newHost()
	check(a.open(cluster.Config{}))
	for _, name := range []string{"demo", "journalled"} {
		a.create(name)
	}
	a.edit(demo, "file", "first")
	a.edit(memories, "notes.md", "# Notes\n")
	check(must(a.enter(named("journalled"), false)).write("file", "unsealed"))
	a.kill()

	for attempt := 0; ; attempt++ {
		left := attempt / 2
		a.set(func(string) fate {
			if left--; left < 0 {
				return []fate{fails, losesReply}[attempt%2]
			}
			return passes
		})
		err := a.start()
		if err == nil {
			break
		}
		if !errors.Is(err, fault.Unreachable) {
			t.Fatalf("attempt %d: %v", attempt, err)
		}
		if attempt == 20 {
			wantKind(t, w.newHost().start(), fault.Conflict, "has not finished uploading")
		}
	}
	if _, err := os.Stat(a.home + "/keys/master"); err == nil {
		t.Error("the home can still be read without the key file")
	}
	b := w.startHost()
	wantText(t, b.read(demo, "file")+b.read(named("journalled"), "file")+b.read(memories, "notes.md"), "firstunsealed# Notes\n")
	must(b.enter(demo, false)).close()

	other := w.newHost()
	check(other.open(cluster.Config{}))
	other.create("own")
	other.kill()
	wantKind(t, other.start(), fault.Conflict, "cannot be combined")
	check(other.open(cluster.Config{}))
	must(other.library.Stat(named("own")))
}
