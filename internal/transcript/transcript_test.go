package transcript

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newTranscript(t *testing.T) (*snapshot.History, *store.Volume) {
	library := must(snapshot.Open(disk.At(t.TempDir()), snapshot.Options{Log: slog.New(slog.DiscardHandler)}))
	name := snapshot.Name{Tenant: "acme", Kind: snapshot.Sandbox, Name: "demo"}
	must(0, library.Create(snapshot.Spec{Name: name, User: "ann"}))
	h := must(library.Acquire(name))
	t.Cleanup(func() {
		h.Release()
		must(0, library.Close())
	})
	return h, must(h.EnsureVolume(snapshot.TranscriptVolume))
}

func rewind(h *snapshot.History, to snapshot.Snapshot) {
	must(h.Rewrite(snapshot.Rewrite{Routes: []string{snapshot.TranscriptVolume}, Edit: func(e *snapshot.Edit) error {
		return e.Set(snapshot.TranscriptVolume, to.Volumes[snapshot.TranscriptVolume])
	}}))
}

// numbered returns entries whose uuids count up.
func numbered(first, count int) (batch Batch) {
	for i := first; i < first+count; i++ {
		batch = append(batch, entry{fmt.Appendf(nil, `{"uuid":"%d"}`, i), fmt.Sprint(i)})
	}
	return batch
}

func TestATranscriptFollowsItsModel(t *testing.T) {
	type model map[string]Batch
	h, v := newTranscript(t)
	random, live := rand.New(rand.NewPCG(7, 7)), model{}
	saved, snapshots := []model{{}}, []snapshot.Snapshot{must(h.Snapshot(snapshot.Request{}))}
	var earlier io.Reader = strings.NewReader("")
	var wantEarlier string
	for step := range 400 {
		name := []string{"main", "a/b", strings.Repeat("é", maxName/2)}[random.IntN(3)]
		switch action := random.IntN(20); {
		case action == 0:
			saved, snapshots = append(saved, maps.Clone(live)), append(snapshots, must(h.Snapshot(snapshot.Request{})))
		case action == 1:
			to := random.IntN(len(saved))
			rewind(h, snapshots[to])
			live = maps.Clone(saved[to])
		case action == 2 && live[name] != nil:
			must(Remove(v, name, ""))
			delete(live, name)
		default:
			batch := append(numbered(random.IntN(60), 3), entry{line: fmt.Appendf(nil, `"%0*d"`, random.IntN(20_000), step)})
			for _, e := range batch {
				if e.uuid == "" || !slices.ContainsFunc(live[name], func(old entry) bool { return old.uuid == e.uuid }) {
					live[name] = append(slices.Clip(live[name]), e)
				}
			}
			must(Append(v, name, batch, ""))
		}
		if got := string(must(io.ReadAll(earlier))); got != wantEarlier {
			t.Fatalf("step %d changed what a reader had opened before it", step)
		}
		if got := must(List(v, "")); len(got) != len(live) {
			t.Fatalf("step %d: %d streams, want %d", step, len(got), len(live))
		}
		if wantEarlier = ""; live[name] != nil {
			after := random.IntN(len(live[name]) + 1)
			earlier, wantEarlier = must(Read(v, client.TranscriptQuery{Stream: name, After: int64(after)})), live[name][after:].text()
		}
	}
}

func TestAReceiptRewindsWithItsEntries(t *testing.T) {
	h, v := newTranscript(t)
	empty, batch := must(h.Snapshot(snapshot.Request{})), Batch{{line: []byte("1")}}
	appending, removing := snapshot.NewOnce([]byte("a"), []byte("append")), snapshot.NewOnce([]byte("b"), []byte("remove"))
	for range 2 {
		must(Remove(v, "", removing))
		must(Append(v, "", batch, appending))
		must(Append(v, "", batch, appending))
		must(Remove(v, "", removing))
		if got := string(must(io.ReadAll(must(Read(v, client.TranscriptQuery{}))))); got != "1\n" {
			t.Fatalf("got %q, want the one entry", got)
		}
		if _, err := Append(v, "", batch, snapshot.NewOnce([]byte("a"), []byte("other"))); !errors.Is(err, fault.Conflict) {
			t.Errorf("another request with the key: %v", err)
		}
		rewind(h, empty)
	}
}

// Allocation stands in for work, since it does not depend on how busy the machine is.
func TestCostFollowsTheBatchAndRemovalFreesAll(t *testing.T) {
	h, v := newTranscript(t)
	cost := func(first int) uint64 {
		must(h.Snapshot(snapshot.Request{}))
		// The least of several, since the snapshot's packs are indexed meanwhile.
		least := uint64(math.MaxUint64)
		for i := range 100 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			must(Append(v, "", numbered(first+i, 1), ""))
			must(io.ReadAll(must(Read(v, client.TranscriptQuery{Last: 1}))))
			runtime.ReadMemStats(&after)
			least = min(least, after.Mallocs-before.Mallocs)
		}
		return least
	}
	must(Append(v, "", numbered(0, 100), ""))
	short := cost(100)
	must(Append(v, "", numbered(1000, 25_000), ""))
	if long := cost(200); long > 3*short {
		t.Errorf("%d allocations on a long transcript, and %d on a short one", long, short)
	}
	must(Remove(v, "", ""))
	if bytes, files := v.Usage(); bytes > 100 || files > 3 {
		t.Errorf("%d bytes and %d files are left", bytes, files)
	}
}
