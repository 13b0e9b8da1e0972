package snapshot

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/simdisk"
	"github.com/loamfs/loam/store"
)

const wornRounds = 8

// wear leaves waste in the streams of a tenant and of its sandbox "worn".
func (f *fixture) wear() {
	h := f.create("worn", "ann", store.State{})
	defer h.Release()
	for round := range wornRounds {
		f.must(write(h, "file", 0, fmt.Append(nil, round)))
		f.snapshot(h, Request{Name: fmt.Sprint("round-", round)})
		f.must(h.Configure(make([]byte, 500), nil))
		passing := f.create("passing", "ann", store.State{})
		f.must(passing.Configure([]byte("so that it has a stream"), nil))
		passing.Release()
		f.remove("passing")
	}
}

func (f *fixture) wantWorn(last string) {
	f.Helper()
	h := f.acquire("worn")
	defer h.Release()
	if got := f.read(h.Volume(route), "file"); got != last {
		f.Fatalf("the file has %q, not %q", got, last)
	}
	for round := range wornRounds {
		s, err := h.Resolve(fmt.Sprint("round-", round))
		if f.must(err); f.read(f.View(s.Volumes[route]), "file") != fmt.Sprint(round) {
			f.Fatalf("snapshot %d has changed", round)
		}
	}
	f.wantSound()
}

func (f *fixture) streamBytes() (bytes int64) {
	names, err := f.streams.Names()
	f.must(err)
	for _, name := range names {
		size, err := f.streams.Size(name)
		f.must(err)
		bytes += size
	}
	return bytes
}

func TestCollectionCompactsStreams(t *testing.T) {
	f := newFixture(t, Options{})
	f.wear()
	f.reopen()
	before := f.streamBytes()
	plan, err := f.Collect(t.Context(), CollectOptions{DryRun: true})
	if f.must(err); f.streamBytes() != before {
		t.Fatal("a dry run changed the streams")
	}
	freed := f.collect().RecordBytes
	if freed != before-f.streamBytes() || freed < before/2 || max(freed-plan.RecordBytes, plan.RecordBytes-freed) > freed/20 {
		t.Fatalf("freed %d of %d bytes, planned %d, and left %d", freed, before, plan.RecordBytes, f.streamBytes())
	}
	if again := f.collect().RecordBytes; again != 0 {
		t.Fatalf("a second run freed %d bytes", again)
	}
	for _, lose := range []string{"nothing", "index"} {
		f.reopen(lose)
		f.wantWorn(fmt.Sprint(wornRounds - 1))
	}
}

// sticky is a disk on which streams may refuse to be deleted.
type sticky struct {
	disk.Device
	stuck *atomic.Bool
}

func (s sticky) Remove(path string) error {
	if s.stuck.Load() && filepath.Base(filepath.Dir(path)) == "streams" && filepath.Ext(path) == "" {
		return syscall.EIO
	}
	return s.Device.Remove(path)
}

func TestARemovalIsRememberedWhileItsStreamIsLeft(t *testing.T) {
	f, stuck := &fixture{T: t, home: t.TempDir()}, new(atomic.Bool)
	f.openOn(sticky{simdisk.New(f.home, 1), stuck})
	stuck.Store(true)
	f.wear()
	_, err := f.Collect(t.Context(), CollectOptions{})
	f.want(err, syscall.EIO)
	f.wantSound()
	stuck.Store(false)
	if f.collect().RecordBytes == 0 {
		t.Fatal("the tenant's stream was not left for later")
	}
	f.wantSound()
	f.must(f.Close())
}

func (f *fixture) openOn(device disk.Device) {
	var err error
	f.Library, err = Open(disk.On(device, f.home), Options{Log: slog.New(slog.DiscardHandler)})
	f.must(err)
}

func TestCompactionSurvivesAFaultAtAnyStep(t *testing.T) {
	stride := 5
	if os.Getenv("LOAM_SOAK") != "" {
		stride = 1
	}
	for fault, finished := 0, false; !finished; fault += stride {
		step, f := fault/3+1, &fixture{T: t, home: t.TempDir()}
		device := simdisk.New(f.home, uint64(fault))
		f.openOn(device)
		f.wear()
		f.must(f.Close())
		index, stale := filepath.Join(f.home, "index"), filepath.Join(f.home, "stale")
		f.must(os.CopyFS(stale, os.DirFS(index)))
		f.openOn(device)
		c := &collection{library: f.Library}
		_, err := f.survey(t.Context(), func(held *holding) error { c.noteWaste(held); return held.failure })
		if f.must(err); len(c.wasteful) != 2 {
			t.Fatalf("%d streams are wasteful", len(c.wasteful))
		}

		// The power goes, or the worker dies, or one call fails. What is acknowledged after those two must outlast the power too.
		device.Follow([]simdisk.Plan{{Stop: step}, {Stop: step}, {Fail: step, Errno: syscall.EIO}}[fault%3])
		_, _ = c.compactStreams(t.Context(), false)
		calls, _ := device.Progress()
		finished = calls < step
		last := fmt.Sprint(wornRounds - 1)
		if fault%3 == 1 {
			device = device.Kill()
			_ = f.Close() // Its disk has gone.
			f.openOn(device)
		}
		if fault%3 > 0 {
			device.Follow(simdisk.Plan{})
			h := f.acquire("worn")
			last = "later"
			f.must(write(h, "file", 0, []byte(last)))
			f.snapshot(h, Request{})
			h.Release()
		}
		device = device.CutPower()
		_ = f.Close()
		if step%2 == 0 { // The index is never synced.
			f.must(os.RemoveAll(index))
			f.must(os.Rename(stale, index))
		}

		f.openOn(device)
		f.wantWorn(last)
		f.collect()
		if names, _ := f.streams.Names(); len(names) != 2 || f.collect().RecordBytes != 0 {
			t.Fatalf("after a fault at step %d the streams are %v, or still wasteful", step, names)
		}
		f.wantWorn(last)
		f.must(f.Close())
	}
}

func TestCollectionShrinksTheIndex(t *testing.T) {
	const settingsBytes, rounds = 50_000, 10
	f := newFixture(t, Options{})
	h := f.create("worn", "ann", store.State{})
	for range rounds {
		f.must(h.Configure(make([]byte, settingsBytes), nil))
	}
	h.Release()
	freed := f.collect().RecordBytes
	f.reopen()
	var left int64
	for _, table := range f.files("index/*.sst") {
		info, err := os.Stat(table)
		f.must(err)
		left += info.Size()
	}
	// The stream had each old head once, and so had the index.
	if freed < 2*(rounds-1)*settingsBytes || left > 2*settingsBytes {
		t.Fatalf("freed %d bytes, and left %d in the index", freed, left)
	}
	f.wantSound()
}
