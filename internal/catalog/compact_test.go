package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/loamfs/loam/internal/disk"
)

// wear gives some facts many long values in turn.
func (s *shelf) wear(facts, rounds int) {
	for round := range rounds {
		s.set(0, facts, fmt.Sprint(round, strings.Repeat("x", 500)))
	}
}

func (s *shelf) compact() int64 {
	s.Helper()
	freed, err := s.book.Compact()
	s.must(err)
	return freed
}

func (s *shelf) waste() int64 {
	s.Helper()
	facts, err := s.book.Facts()
	s.must(err)
	return facts.Waste()
}

// bytesIn is of the files at rest.
func (s *shelf) bytesIn(pattern string) (bytes int64) {
	s.reopen()
	paths, _ := filepath.Glob(s.home.Path(pattern))
	for _, path := range paths {
		info, err := os.Stat(path)
		s.must(err)
		bytes += info.Size()
	}
	return bytes
}

// keepIndex returns a function that brings the index back as it is now, as a power cut may.
func (s *shelf) keepIndex() (bringBack func()) {
	s.close()
	s.must(os.CopyFS(s.home.Path("stale"), os.DirFS(s.home.Path("index"))))
	s.open()
	return func() {
		s.close()
		s.must(errors.Join(os.RemoveAll(s.home.Path("index")), s.home.Rename("stale", "index")))
		s.open()
	}
}

func TestCompactingAStreamFreesItsWasteAndKeepsItsFacts(t *testing.T) {
	const facts = 3000 // More than one record takes.
	s := newShelf(t, t.TempDir())
	s.wear(facts, 2)
	s.set(0, 100, "")
	before, waste := s.bytesIn("streams/*"), s.waste()
	if freed := s.compact(); freed != before-s.bytesIn("streams/*") || freed < before/2 || max(freed-waste, waste-freed) > freed/100 || s.waste() != 0 {
		t.Fatalf("freed %d of %d bytes, of which %d seemed waste, and %d still do", freed, before, waste, s.waste())
	}
	s.set(50, 150, "later")
	if s.verify(facts); s.catalog.Generation() != 1 {
		t.Fatal("the index was begun anew")
	}
	s.catalog.Reset()
	s.verify(facts)

	s.set(0, facts, "")
	s.compact()
	s.set(0, 1, "alone")
	s.catalog.Reset()
	s.verify(2)
}

// The old offset may be anywhere in the new file, where it could pass for its end or for a torn tail.
func TestAnIndexFromBeforeACompactionIsNotBelieved(t *testing.T) {
	const markBytes = 20
	for _, beyond := range []int64{-markBytes - 1, 0, 1, 100} {
		s := newShelf(t, t.TempDir())
		s.set(0, 1, strings.Repeat("x", 2000))
		bringBack, stale := s.keepIndex(), s.bytesIn("streams/*")-markBytes
		s.set(0, 1, "")
		for length, end := 1000, int64(0); end != stale+beyond; length += int(stale + beyond - end) {
			s.set(1, 2, strings.Repeat("y", length))
			s.compact()
			end = s.bytesIn("streams/*") - markBytes
		}
		s.must(os.Truncate(s.catalog.Path(s.book.id), stale+beyond)) // The last mark is never synced.
		bringBack()
		s.verify(2)
		s.set(2, 3, "later")
		if s.catalog.Generation() != 1 {
			t.Fatal("the whole index was begun anew")
		}
		s.catalog.Reset()
		s.verify(3)
	}
}

func TestShrinkingLeavesOnlyThePresentEntries(t *testing.T) {
	const facts = 1500
	s := newShelf(t, t.TempDir())
	shrink := func(ctx context.Context, dryRun bool) int64 {
		freed, err := s.catalog.Shrink(ctx, dryRun)
		if !errors.Is(err, ctx.Err()) {
			t.Fatal(err)
		}
		return freed
	}
	s.wear(facts, 3)
	s.set(0, facts/3, "")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	before, planned := s.bytesIn("index/*.sst"), shrink(t.Context(), true)
	if shrink(ended, false) != 0 || s.bytesIn("index/*.sst") != before {
		t.Fatal("a dry run or a cancelled one changed the index")
	}
	freed := shrink(t.Context(), false)
	if s.verify(facts); s.catalog.Generation() != 1 || freed != planned || shrink(t.Context(), false) != 0 {
		t.Fatalf("freed %d of %d bytes, in generation %d", freed, planned, s.catalog.Generation())
	}
	if after := s.bytesIn("index/*.sst"); after > before/4 || max(before-after-freed, freed+after-before) > freed/10 {
		t.Fatalf("%d of %d bytes are left, and %d are said to be freed", after, before, freed)
	}
	s.verify(facts)
}

// Badger keeps the longest values apart from its tables.
func TestShrinkingKeepsTheLongestFacts(t *testing.T) {
	s := newShelf(t, t.TempDir())
	for _, letter := range "abc" {
		s.set(0, 3, strings.Repeat(string(letter), maxFact-8))
	}
	freed, err := s.catalog.Shrink(t.Context(), false)
	s.must(err)
	if s.verify(3); freed < 6*maxFact || s.catalog.Generation() != 1 {
		t.Fatalf("freed %d bytes, in generation %d", freed, s.catalog.Generation())
	}
}

func TestCompactingWaitsUntilItIsResumed(t *testing.T) {
	s := newShelf(t, t.TempDir())
	merged := func() bool {
		s.catalog.db.compacting.Lock()
		defer s.catalog.db.compacting.Unlock()
		return s.catalog.db.db.Levels()[1].NumTables > 0
	}
	resume := s.catalog.PostponeCompacting()
	for range fewTables + 4 {
		s.set(0, 16, strings.Repeat("x", memtableBytes/16))
	}
	if merged() {
		t.Fatal("the index was compacted meanwhile")
	}
	if resume(); !merged() {
		t.Fatal("the index was not compacted afterwards")
	}
	s.verify(16)
}

// Badger would panic in a goroutine of its own.
func TestAnIndexWithMoreLevelsIsRebuilt(t *testing.T) {
	s := newShelf(t, t.TempDir())
	s.set(0, 3, "kept")
	s.close()
	deep, err := badger.Open(badger.DefaultOptions(s.home.Path("index")).WithLogger(nil).WithCompression(options.None))
	s.must(err)
	tables, buffer := deep.NewStreamWriter(), z.NewBuffer(0, "")
	badger.KVToBuffer(&pb.KV{Key: []byte("key"), Version: 1}, buffer)
	s.must(errors.Join(tables.Prepare(), tables.Write(buffer), tables.Flush(), buffer.Release(), deep.Close()))
	s.open()
	s.verify(3)
}

func TestFactsChangeAndAreReadDuringCompaction(t *testing.T) {
	const facts = 200
	s := newShelf(t, t.TempDir())
	s.wear(facts, 1)
	ctx, stop := context.WithCancel(t.Context())
	var others sync.WaitGroup
	defer others.Wait()
	defer stop()
	repeat := func(work func() error) {
		others.Go(func() {
			for ctx.Err() == nil {
				if err := work(); err != nil && !errors.Is(err, context.Canceled) {
					t.Error(err)
					stop()
				}
			}
		})
	}
	shrunk := make(chan int64, 1)
	repeat(func() error { _, err := s.book.Compact(); return err })
	repeat(func() error {
		freed, err := s.catalog.Shrink(ctx, false)
		if freed > 0 && len(shrunk) == 0 {
			shrunk <- freed
		}
		return err
	})
	repeat(func() error {
		all, err := s.book.Facts()
		if err == nil && len(all.values) != facts {
			err = fmt.Errorf("the stream has %d facts", len(all.values))
		}
		return err
	})
	for round, times := 0, 0; times < 3 && ctx.Err() == nil; round++ {
		s.set(round%facts, facts, fmt.Sprint(round, strings.Repeat("x", 500)))
		if s.verify(facts); len(shrunk) > 0 {
			times, _ = times+1, <-shrunk
		}
	}
	stop()
	others.Wait()
	if s.verify(facts); s.catalog.Generation() != 1 || s.catalog.waiting.Len() > 0 {
		t.Fatal("the index lost changes, or still has them in memory")
	}
}

// Badger's files are not on the simulated disk, so each state that the swap passes through is made by hand.
func TestAnInterruptedShrinkLosesNothing(t *testing.T) {
	for _, gone := range []string{"nothing", "index/*.sst", "index/MANIFEST", "index/*", "index"} {
		s := newShelf(t, t.TempDir())
		s.wear(20, 2)
		s.close()
		unfinished := []string{s.home.Path("index" + disk.TemporarySuffix), s.catalog.Path(s.book.id) + disk.TemporarySuffix}
		s.must(errors.Join(os.CopyFS(unfinished[0], os.DirFS(s.home.Path("index"))), os.WriteFile(unfinished[1], nil, 0o600)))
		paths, _ := filepath.Glob(s.home.Path(gone))
		for _, path := range paths {
			s.must(os.RemoveAll(path))
		}
		s.open()
		s.verify(20)
		for _, path := range unfinished {
			if _, err := os.Stat(path); err == nil {
				t.Fatalf("%s is left", path)
			}
		}
	}
}
