package snapshot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

const fileBytes = 400_000

func (f *fixture) collect() Collected {
	f.Helper()
	collected, err := f.Collect(f.Context(), CollectOptions{})
	f.must(err)
	return collected
}

func (f *fixture) wantSound() {
	f.Helper()
	checked, err := f.Check(f.Context(), CheckOptions{ReadData: true})
	if f.must(err); len(checked.Problems) > 0 {
		f.Fatalf("the check found %+v", checked)
	}
}

func (f *fixture) wantNoise(v *store.Volume, name string, seed byte) {
	f.Helper()
	if f.read(v, name) != string(blobtest.Noise(seed, fileBytes)) {
		f.Fatalf("%s has other content", name)
	}
}

// filled makes an unused sandbox with a file of noise, and returns its state.
func (f *fixture) filled(name string, seed byte) store.State {
	h := f.create(name, "ann", store.State{})
	defer h.Release()
	f.must(write(h, "file", 0, blobtest.Noise(seed, fileBytes)))
	return f.snapshot(h, Request{}).Volumes[route]
}

func (f *fixture) remove(name string) { f.must(f.Remove(named(name))) }

func (f *fixture) files(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(f.home, pattern))
	f.must(err)
	return paths
}

func TestADryRunIsThePlanThatARealRunFollows(t *testing.T) {
	f := newFixture(t, Options{})
	f.filled("whole pack", 1)
	f.reopen()
	f.filled("kept", 2)
	f.filled("half pack", 3)
	f.remove("whole pack")
	f.remove("half pack")
	before := f.files("packs/*")
	spared, err := f.Collect(t.Context(), CollectOptions{Grace: time.Hour})
	if f.must(err); len(spared.Steps) > 0 || spared.SparedBytes < 2*fileBytes {
		t.Fatalf("within the grace: %+v", spared)
	}
	plan, err := f.Collect(t.Context(), CollectOptions{DryRun: true})
	if f.must(err); !slices.Equal(f.files("packs/*"), before) || len(plan.Steps) != 2 || plan.Steps[0].LiveBytes != 0 {
		t.Fatalf("the dry run changed the packs, or planned %+v", plan)
	}
	if done := f.collect(); fmt.Sprint(done) != fmt.Sprint(plan) || f.StoredBytes() > fileBytes*1.05 {
		t.Fatalf("did %+v of %+v, and left %d bytes", done, plan, f.StoredBytes())
	}
	for _, lose := range []string{"nothing", "index"} {
		f.reopen(lose)
		f.wantNoise(f.acquire("kept").Volume(route), "file", 2)
		f.wantSound()
	}
}

func TestCollectionKeepsWhatWorkUnderWayNeeds(t *testing.T) {
	// Each begins with a state of the sandbox "source", and ends once that has been removed and collected.
	for name, begin := range map[string]func(*fixture, store.State) (end func() store.State){
		"a view": func(f *fixture, state store.State) func() store.State {
			view := f.View(state)
			return func() store.State { defer runtime.KeepAlive(view); return state }
		},
		"a fork": func(f *fixture, state store.State) func() store.State {
			f.Cleanup(f.Hold())
			return func() store.State { return state }
		},
		"a promotion": func(f *fixture, state store.State) func() store.State {
			f.Cleanup(f.Hold())
			extracted, err := f.Extract(state, "")
			f.must(err)
			return func() store.State { return extracted }
		},
		"a draft": func(f *fixture, state store.State) func() store.State {
			draft, err := f.Draft("acme", "ann", map[string]store.State{route: state})
			f.must(err)
			return func() store.State {
				states, err := draft.Finish()
				f.must(err)
				return states[route]
			}
		},
		"a fact of any table": func(f *fixture, state store.State) func() store.State {
			ledger, err := f.Ledger("acme", "ann")
			f.must(errors.Join(err, ledger.Update(func(tx *LedgerTx) error {
				tx.Put("unheard of", "", "", map[string][]store.State{"deep": {state}})
				return nil
			})))
			return func() store.State { return state }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Options{})
			state := f.filled("source", 1)
			f.reopen()
			end := begin(f, state)
			f.remove("source")
			f.collect()
			f.must(f.Create(spec("result", "ann", end())))
			f.collect()
			f.wantSound()
			f.wantNoise(f.acquire("result").Volume(route), "file", 1)
		})
	}
}

func TestADeadChunkMayBeReusedBetweenMarkAndSweep(t *testing.T) {
	f := newFixture(t, Options{})
	f.filled("dead", 1)
	f.remove("dead")
	f.reopen()
	sweep := f.blobs.BeginSweep()
	plan, err := sweep.Plan(t.Context(), 0)
	if f.must(err); len(plan.Steps) != 1 {
		t.Fatalf("the plan is %+v", plan)
	}
	before := f.StoredBytes()
	if f.filled("again", 1); f.StoredBytes() > before+fileBytes/10 {
		t.Fatal("the chunks were not reused")
	}
	_, err = sweep.Run(t.Context(), plan)
	sweep.End()
	f.must(err)
	f.wantNoise(f.acquire("again").Volume(route), "file", 1)
}

func TestAChunkThatOnlyAJournalNamesIsKept(t *testing.T) {
	f := newFixture(t, Options{})
	f.filled("dead", 2)
	f.remove("dead")
	h, small := f.create("demo", "ann", store.State{}), blobtest.Noise(1, 5000)
	f.must(errors.Join(write(h, "file", 0, small), write(h, "copy", 0, nil), h.seal()))
	// The seal joins the chunk to the bytes after it, while a newer change shares it.
	f.must(write(h, "file", 5000, small))
	cuts, err := cutLocked(h)
	f.must(err)
	v := h.Volume(route)
	from, _ := v.Resolve("file", false)
	to, _ := v.Resolve("copy", false)
	_, err = v.CopyRange(store.Request{}, from.Ino, 0, to.Ino, 0, 5000)
	f.must(errors.Join(err, cuts[h].checkpoint(), v.Sync()))
	f.reopen()
	if len(f.collect().Steps) == 0 {
		t.Fatal("nothing was repacked")
	}
	if f.read(f.acquire("demo").Volume(route), "copy") != string(small) {
		t.Fatal("the copy differs")
	}
}

func TestAnyMarkingErrorCancelsTheSweep(t *testing.T) {
	for name, damage := range map[string]func(*fixture, *History){
		"a lost stream":        func(f *fixture, h *History) { f.reopen("streams/" + string(h.id)) },
		"a lost tenant ledger": func(f *fixture, _ *History) { f.reopen("streams/*0000000000000000", "index") },
		"a lost pack":          func(f *fixture, h *History) { f.reopen("packs/" + h.key.Owner.String() + "-*") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Options{})
			f.filled("dead", 1)
			f.remove("dead")
			h := f.create("demo", "bob", store.State{})
			f.snapshot(h, Request{})
			damage(f, h)
			before := f.files("packs/*")
			_, err := f.Collect(t.Context(), CollectOptions{})
			if f.want(err, fault.Damaged); !slices.Equal(f.files("packs/*"), before) {
				t.Fatal("packs changed")
			}
			if checked, err := f.Check(t.Context(), CheckOptions{}); err != nil || len(checked.Problems) == 0 {
				t.Fatalf("the check found nothing: %v", err)
			}
		})
	}
}

func TestCollectionClearsWhatARemovalLeftAndOldReceipts(t *testing.T) {
	f := newFixture(t, Options{})
	gone, h := f.create("gone", "ann", store.State{}), f.create("demo", "ann", store.State{})
	f.snapshot(gone, Request{})
	f.must(write(gone, "file", 0, []byte("unsealed")))
	f.must(f.amend(h.id, func(tx *LedgerTx) error {
		tx.Put(tableReceipt, "", "old", receipt[int]{Time: time.Now().Add(-2 * receiptLife)})
		Once("new").Note(tx, 1)
		return nil
	}))
	f.reopen()
	left := map[string][]byte{}
	for _, path := range append(f.files("journal/*"), f.index.Path(gone.book.ID())) {
		left[path], _ = os.ReadFile(path)
	}
	f.remove("gone")
	for path, content := range left {
		f.must(os.WriteFile(path, content, 0o600))
	}
	f.wantSound()
	f.collect()
	for path := range left {
		_, err := os.Stat(path)
		f.want(err, os.ErrNotExist)
	}
	for once, want := range map[Once]bool{"old": false, "new": true} {
		if _, found, err := Recall[int](once, f.acquire("demo")); found != want || err != nil {
			t.Errorf("the %s receipt is there: %t, %v", once, found, err)
		}
	}
}

func TestCollectionBesideWritersForksAndRemovals(t *testing.T) {
	f := newFixture(t, Options{})
	turn := func(name string, seed byte) error {
		defer f.Hold()()
		data := blobtest.Noise(seed, fileBytes)
		if err := f.Create(spec(name, "ann", store.State{})); err != nil {
			return err
		}
		h, err := f.Acquire(named(name))
		if err != nil {
			return err
		}
		err = write(h, "file", 0, data)
		s, snapshotErr := h.Snapshot(Request{})
		h.Release()
		fork := spec(name+" fork", "ann", s.Volumes[route])
		if err := errors.Join(err, snapshotErr, f.Remove(named(name)), f.Create(fork)); err != nil {
			return err
		}
		view := f.View(s.Volumes[route])
		a, err := view.Resolve("file", false)
		got, readErr := io.ReadAll(view.Reader(a))
		if !slices.Equal(got, data) {
			err = errors.Join(err, errors.New("the file differs"))
		}
		return errors.Join(err, readErr, f.Remove(fork.Name))
	}
	f.filled("steady", 1)
	var workers sync.WaitGroup
	for worker := range 2 {
		workers.Go(func() {
			for i := range 40 {
				if err := turn(fmt.Sprint("worker", worker), byte(i%4)); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(time.Duration(i%5) * 3 * time.Millisecond)
			}
		})
	}
	finished := make(chan struct{})
	go func() { workers.Wait(); close(finished) }()
	var steps []cas.Step
	for running := true; running; {
		select {
		case <-finished:
			running = false
		default:
		}
		collected, err := f.Collect(t.Context(), CollectOptions{})
		if steps = append(steps, collected.Steps...); err != nil && !t.Failed() {
			t.Error(err)
		}
	}
	if f.wantSound(); len(steps) == 0 || f.StoredBytes() > fileBytes*1.3 {
		t.Fatalf("%d packs were dropped, and %d bytes are left", len(steps), f.StoredBytes())
	}
}
