package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

// bucket is a directory whose ranged reads can fail.
type bucket struct {
	objects.Store
	down    atomic.Bool
	refused atomic.Int64
}

func (b *bucket) Read(ctx context.Context, name string, offset int64, out []byte) (int, error) {
	if b.down.Load() {
		b.refused.Add(1)
		return 0, fault.Unreachable.Errorf("the bucket is down")
	}
	return b.Store.Read(ctx, name, offset, out)
}

func remoteFixture(t *testing.T) (*fixture, *bucket) {
	directory, err := objects.OpenDirectory(t.TempDir())
	must(t, err)
	home, b := blobtest.New(t), &bucket{Store: directory}
	home.Join(b, 1<<30)
	f := newFixture(t, home, New(home.Blobs))
	t.Cleanup(f.close)
	return f, b
}

// move goes on with the volume on a host that has only the bucket.
func (f *fixture) move() {
	f.snapshot()
	must(f.t, errors.Join(f.Close(), f.home.Blobs.Flush(context.Background())))
	f.home.Reopen(func() {})
	f.home = f.home.Elsewhere()
	f.store = New(f.home.Blobs)
	f.open(f.store)
}

func (f *fixture) awaitPrefetched(bytes int64) {
	for deadline := time.Now().Add(time.Minute); f.home.Blobs.RemoteStatus().PrefetchedBytes < bytes; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("want %d bytes prefetched: %+v", bytes, f.home.Blobs.RemoteStatus())
		}
	}
}

func TestAMountPrefetchesWhatTheLastOneRead(t *testing.T) {
	f, b := remoteFixture(t)
	const files, length = 3000, 4000
	noise := blobtest.Noise(1, files*length)
	name := func(i int) string { return fmt.Sprintf("a%d/b%d/%d", i/500, i/50, i) }
	readSome := func() error {
		for i := 1000; i < 1300; i++ {
			a, err := f.Resolve(name(i), false)
			if err != nil {
				return err
			}
			got := make([]byte, length)
			if _, err := f.ReadAt(a.Ino, got, 0); err != nil {
				return err
			}
			if !bytes.Equal(got, noise[i*length:][:length]) {
				t.Fatalf("%s differs", name(i))
			}
		}
		return nil
	}
	for i := range files {
		f.put(name(i), noise[i*length:][:length])
	}
	must(t, errors.Join(f.Attach(&recordingKernel{}), readSome()))
	f.Detach(func() {})
	f.move()
	must(t, f.Attach(&recordingKernel{}))
	defer f.Detach(func() {})
	f.awaitPrefetched(300 * length)
	// The last nodes may still be on their way.
	for deadline := time.Now().Add(time.Minute); ; {
		before := f.home.Blobs.RemoteStatus()
		if time.Sleep(200 * time.Millisecond); f.home.Blobs.RemoteStatus() == before || time.Now().After(deadline) {
			break
		}
	}
	b.down.Store(true)
	must(t, readSome())
	if status := f.home.Blobs.RemoteStatus(); status.PrefetchedBytes > files*length/3 {
		t.Errorf("a tenth of the files took %+v", status)
	}
}

func TestOnlyARunOfReadsIsFetchedAhead(t *testing.T) {
	f, _ := remoteFixture(t)
	noise := blobtest.Noise(1, 20<<20)
	ino := f.put("large", noise)
	f.move()
	out := make([]byte, 128<<10)
	for _, offset := range []int64{15, 3, 11, 19, 7, 13, 1, 17, 5, 9} {
		if from, to := f.ahead.advance(ino, offset<<20, offset<<20+int64(len(out)), 1<<30); from != to {
			t.Fatalf("a scattered read asked for %d bytes", to-from)
		}
	}
	for offset := 0; offset < 2<<20; offset += len(out) {
		_, err := f.ReadAt(ino, out, int64(offset))
		must(t, err)
	}
	f.awaitPrefetched(10 << 20)
	if !bytes.Equal(content(t, f.Volume, ino), noise) {
		t.Fatal("the file differs")
	}
	if status := f.home.Blobs.RemoteStatus(); status.ReadBytes+status.PrefetchedBytes > 21<<20 {
		t.Errorf("something was fetched twice: %+v", status)
	}
}

func TestAnUncachedLookupWaitsForTheBucketOnce(t *testing.T) {
	f, b := remoteFixture(t)
	f.put("file", []byte("content"))
	f.move()
	cold := New(f.home.Elsewhere().Blobs).View(f.options.State)
	b.down.Store(true)
	if _, err := cold.Resolve("file", false); !errors.Is(err, fault.Unreachable) || b.refused.Load() != 1 {
		t.Fatalf("%d requests gave %v", b.refused.Load(), err)
	}
	b.down.Store(false)
	_, err := cold.Resolve("file", false)
	must(t, err)
}

func TestASealDoesNotAskTheBucketForWhatLiesBesideAChange(t *testing.T) {
	f, b := remoteFixture(t)
	old := blobtest.Noise(1, 5000)
	ino := f.put("log", old)
	f.put("between it and the tree", blobtest.Noise(2, 2<<20))
	f.move()
	must(t, f.Write(Request{}, ino, int64(len(old)), []byte("more"), 0))
	b.down.Store(true)
	if f.snapshot(); b.refused.Load() > 0 {
		t.Errorf("the seal made %d requests", b.refused.Load())
	}
	if b.down.Store(false); !bytes.Equal(content(t, f.Volume, ino), append(old, "more"...)) {
		t.Error("the file differs")
	}
}

func TestASealDoesNotAskTheBucketForANeighbourToFillANode(t *testing.T) {
	f, b := remoteFixture(t)
	var inos []Ino
	for i := range 100 {
		inos = append(inos, f.put(fmt.Sprint(i), blobtest.Noise(byte(i), maxInline)))
	}
	f.home.CacheBytes = 0
	f.move()
	// Emptying the files one by one leaves each leaf in turn too small.
	for _, ino := range inos[20:40] {
		b.down.Store(false)
		content(t, f.Volume, ino)
		must(t, f.Fallocate(Request{}, ino, 0, maxInline, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE))
		b.down.Store(true)
		f.snapshot()
	}
}

func FuzzReads(f *testing.F) {
	f.Add(encodeReads(map[Ino]fileRead{2: {2, 0, 10}, 700: {700, 1 << 40, 1<<40 + 5}}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var reads []fileRead
		alloctest.Bound(t, len(encoded), func() { reads = decodeReads(encoded) })
		files := map[Ino]fileRead{}
		for _, read := range reads {
			if files[read.ino] = read; read.start < 0 || read.end < read.start || read.end-read.start > maxBytesPerFile {
				t.Fatalf("decoded %+v", read)
			}
		}
		again := decodeReads(encodeReads(files))
		if len(again) != len(files) || slices.ContainsFunc(again, func(read fileRead) bool { return files[read.ino] != read }) {
			t.Fatalf("%v came back as %v", files, again)
		}
	})
}
