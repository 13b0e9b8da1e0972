package cas_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

const ample = 1 << 30

// bucket is a directory that counts requests, and fails those that its switches say.
type bucket struct {
	objects.Store
	path               string
	down, losesReplies atomic.Bool
	reads, creates     atomic.Int64
}

func newBucket(t *testing.T) *bucket {
	path := t.TempDir()
	store, err := objects.OpenDirectory(path)
	must(t, err)
	return &bucket{Store: store, path: path}
}

var errOutage = fault.Unreachable.Errorf("the bucket is down")

func (b *bucket) Create(ctx context.Context, name string, content []byte) error {
	if b.creates.Add(1); b.down.Load() {
		return errOutage
	}
	if err := b.Store.Create(ctx, name, content); err != nil || !b.losesReplies.Load() {
		return err
	}
	return errOutage
}

func (b *bucket) Read(ctx context.Context, name string, offset int64, out []byte) (int, error) {
	if b.reads.Add(1); b.down.Load() {
		return 0, errOutage
	}
	return b.Store.Read(ctx, name, offset, out)
}

func joined(t *testing.T, cacheBytes int64) (*blobtest.Home, *bucket) {
	home, b := blobtest.New(t), newBucket(t)
	home.Join(b, cacheBytes)
	return home, b
}

func wantBlob(t *testing.T, home *blobtest.Home, ref cas.Ref, want []byte) {
	t.Helper()
	if got, err := get(home, ref); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %d bytes, want the %d that were stored: %v", len(got), len(want), err)
	}
}

// putMany commits blobs of one length, which the same noise cut in pieces gives back.
func putMany(t *testing.T, home *blobtest.Home, noise []byte, length int) (refs []cas.Ref) {
	out := home.Blobs.NewWriter(home.Key("ann"))
	for ; len(noise) > 0; noise = noise[length:] {
		ref, err := out.Put(noise[:length], length)
		must(t, err)
		refs = append(refs, ref)
	}
	must(t, out.Commit())
	return refs
}

func filesIn(t *testing.T, pattern ...string) (paths []string, bytes int64) {
	paths, err := filepath.Glob(filepath.Join(pattern...))
	must(t, err)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Size()
		}
	}
	return paths, bytes
}

func flipByte(t *testing.T, path string, at int) {
	content, err := os.ReadFile(path)
	must(t, err)
	content[(at+len(content))%len(content)] ^= 1
	must(t, os.WriteFile(path, content, 0o600))
}

func TestAnEmptyHostReadsOneBlobWithOneRequest(t *testing.T) {
	home, b := joined(t, ample)
	noise := blobtest.Noise(1, 40<<20)
	refs := putMany(t, home, noise, 64<<10)
	must(t, home.Blobs.Flush(t.Context()))
	if status := home.Blobs.RemoteStatus(); b.creates.Load() != 2 || status.UnsentBytes != 0 || !status.UnsentSince.IsZero() {
		t.Fatalf("%d uploads left %+v", b.creates.Load(), status)
	}
	wantBlob(t, home, refs[0], noise[:64<<10])
	other := home.Elsewhere()
	for _, i := range []int{600, 601, 600} {
		wantBlob(t, other, refs[i], noise[i<<16:][:64<<10])
	}
	other.Reopen(func() {})
	wantBlob(t, other, refs[600], noise[600<<16:][:64<<10])
	if held := other.Blobs.RemoteStatus().CacheBytes; b.reads.Load() != 1 || held > 512<<10 {
		t.Fatalf("%d requests fetched %d bytes", b.reads.Load(), held)
	}
}

func TestAScanInAnyOrderTakesFewRequests(t *testing.T) {
	home, b := joined(t, ample)
	const length = 4 << 10
	noise := blobtest.Noise(1, 24<<20)
	refs := putMany(t, home, noise, length)
	must(t, home.Blobs.Flush(t.Context()))
	other := home.Elsewhere()
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(refs)) {
		wantBlob(t, other, refs[i], noise[i*length:][:length])
	}
	if status := other.Blobs.RemoteStatus(); status.PrefetchedBytes == 0 || status.ReadBytes+status.PrefetchedBytes > 25<<20 {
		t.Fatalf("%d requests: %+v", b.reads.Load(), status)
	}
}

func TestScatteredReadsOfMoreThanTheCacheHoldsStopFetchingAhead(t *testing.T) {
	const length, cacheBytes = 4 << 10, 8 << 20
	home, _ := joined(t, cacheBytes)
	noise := blobtest.Noise(1, 30<<20)
	refs := putMany(t, home, noise, length)
	must(t, home.Blobs.Flush(t.Context()))
	other := home.Elsewhere()
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(refs))[:500] {
		wantBlob(t, other, refs[i], noise[i*length:][:length])
	}
	if status := other.Blobs.RemoteStatus(); status.PrefetchedBytes > 6*cacheBytes {
		t.Fatalf("%+v", status)
	}
}

func TestFlushDoesNotWaitForAWriterThatHasThePack(t *testing.T) {
	home, _ := joined(t, ample)
	committed := put(t, home, "ann", []byte("committed"))
	slow := home.Blobs.NewWriter(home.Key("ann"))
	early, err := slow.Put([]byte("early"), 5)
	must(t, errors.Join(err, home.Blobs.Flush(t.Context())))
	wantBlob(t, home.Elsewhere(), committed, []byte("committed"))
	late, err := slow.Put([]byte("late"), 4)
	must(t, errors.Join(err, slow.Commit(), home.Blobs.Flush(t.Context())))
	other := home.Elsewhere()
	wantBlob(t, other, early, []byte("early"))
	wantBlob(t, other, late, []byte("late"))
}

func TestWhateverWasFlushedIsInTheBucketWhileOthersWrite(t *testing.T) {
	home, _ := joined(t, 300<<10)
	key, other := home.Key("ann"), home.Elsewhere()
	var writers errgroup.Group
	for seed := range byte(6) {
		writers.Go(func() error {
			for round := range 25 {
				// Pairs of writers store the same blobs.
				blob, out := blobtest.Noise(seed/2, 2000+round*1500), home.Blobs.NewWriter(key)
				ref, err := out.Put(blob, len(blob))
				if round%5 == int(seed) {
					out.Abandon()
					continue
				}
				if err := errors.Join(err, out.Commit(), home.Blobs.Flush(t.Context())); err != nil {
					return err
				}
				for _, host := range []*blobtest.Home{home, other} {
					if got, err := get(host, ref); err != nil || !bytes.Equal(got, blob) {
						return errors.Join(errors.New("a flushed blob is not there"), err)
					}
				}
			}
			return nil
		})
	}
	must(t, writers.Wait())
}

func TestTheCacheKeepsToItsSize(t *testing.T) {
	for _, limit := range []int64{0, 100 << 10, 3 << 20} {
		home, _ := joined(t, limit)
		noise := blobtest.Noise(1, 8<<20)
		refs := putMany(t, home, noise, 64<<10)
		must(t, home.Blobs.Flush(t.Context()))
		for i, ref := range refs {
			wantBlob(t, home, ref, noise[i<<16:][:64<<10])
		}
		check := func(limit int64) {
			if _, held := filesIn(t, home.Dir.Path("*"), "*@*"); held > limit || held < limit/2 && limit > 1<<20 {
				t.Fatalf("a cache of %d bytes holds %d", limit, held)
			}
		}
		home.Reopen(func() { check(limit); home.CacheBytes /= 2 })
		check(limit / 2)
	}
}

func TestAnOutageLosesNothingAndNeedsNoRestart(t *testing.T) {
	home, b := joined(t, 0)
	sent := put(t, home, "ann", []byte("sent"))
	must(t, home.Blobs.Flush(t.Context()))
	b.down.Store(true)
	before := time.Now().Add(-time.Second)
	unsent, again := put(t, home, "ann", []byte("unsent")), put(t, home, "ann", []byte("sent"))
	for range 2 {
		_, unread := get(home, sent)
		for _, err := range []error{home.Blobs.Flush(t.Context()), unread, home.Blobs.Read([]cas.Part{{Chunk: sent, Out: make([]byte, 4)}})} {
			if fault.KindOf(err) != fault.Unreachable || errors.Is(err, fault.Damaged) {
				t.Fatalf("the outage is told as %v", err)
			}
		}
		if status := home.Blobs.RemoteStatus(); status.UnsentBytes == 0 || status.UnsentSince.Before(before) {
			t.Fatalf("the status is %+v", status)
		}
		wantBlob(t, home, unsent, []byte("unsent"))
		wantBlob(t, home, again, []byte("sent"))
		home.Reopen(func() {})
	}
	_ = home.Blobs.Flush(t.Context()) // It ends the upload that the start began.
	b.down.Store(false)
	wantBlob(t, home, sent, []byte("sent"))
	for home.Blobs.RemoteStatus().UnsentBytes > 0 {
		time.Sleep(50 * time.Millisecond)
	}
	wantBlob(t, home.Elsewhere(), unsent, []byte("unsent"))
}

func TestAPackIsSentAgainUnlessTheBucketHasLessOfIt(t *testing.T) {
	home, b := joined(t, ample)
	b.losesReplies.Store(true)
	ref := put(t, home, "ann", []byte("blob"))
	if home.Blobs.Flush(t.Context()) == nil {
		t.Fatal("a lost reply was taken for success")
	}
	b.losesReplies.Store(false)
	paths, _ := filesIn(t, b.path, "packs/*/*")
	flipByte(t, paths[0], -20)
	home.Reopen(func() {})
	if err := home.Blobs.Flush(t.Context()); !errors.Is(err, fault.Damaged) || home.Blobs.RemoteStatus().UnsentBytes == 0 {
		t.Fatalf("a pack was given up for a damaged object: %v", err)
	}
	home.Reopen(func() { flipByte(t, paths[0], -20) })
	must(t, home.Blobs.Flush(t.Context()))
	wantBlob(t, home.Elsewhere(), ref, []byte("blob"))
}

func TestAHomeThatWasCollectedJoinsWithItsStaleHints(t *testing.T) {
	home := blobtest.New(t)
	const length = 100 // So many that their index takes two requests.
	noise := blobtest.Noise(1, 3000*length)
	refs := putMany(t, home, noise, length)
	sweep := home.Blobs.BeginSweep()
	for _, ref := range refs[1500:] {
		sweep.Mark(ref)
	}
	plan, err := sweep.Plan(t.Context(), 0)
	must(t, err)
	if done, err := sweep.Run(t.Context(), plan); err != nil || len(done) != 1 {
		t.Fatalf("%d packs were dropped: %v", len(done), err)
	}
	sweep.End()
	b := newBucket(t)
	home.Join(b, ample)
	must(t, home.Blobs.Flush(t.Context()))
	for _, host := range []*blobtest.Home{home, home.Elsewhere()} {
		for i := 1500; i < len(refs); i++ {
			wantBlob(t, host, refs[i], noise[i*length:][:length])
		}
		if _, err := get(host, refs[0]); !errors.Is(err, fault.Damaged) {
			t.Fatalf("a collected blob gave %v", err)
		}
	}
	if b.reads.Load() > 16 { // A blob that is nowhere has the index read once more.
		t.Errorf("it took %d reads", b.reads.Load())
	}
}

func TestDamageInTheCacheHealsAndInTheBucketIsNamed(t *testing.T) {
	home, b := joined(t, ample)
	blob := blobtest.Noise(1, 5000)
	ref := put(t, home, "ann", blob)
	must(t, home.Blobs.Flush(t.Context()))
	for _, harm := range []func(path string){
		func(path string) { flipByte(t, path, 1000) },
		func(path string) { must(t, os.Truncate(path, 1000)) },
		func(path string) { must(t, os.Remove(path)) },
	} {
		for _, restart := range []bool{false, true} {
			wantBlob(t, home, ref, blob)
			home.Reopen(func() {})
			paths, _ := filesIn(t, home.Dir.Path("cache"), "*@0")
			if harm(paths[0]); restart {
				home.Reopen(func() {})
			}
			wantBlob(t, home, ref, blob)
		}
	}
	paths, _ := filesIn(t, b.path, "packs/*/*")
	flipByte(t, paths[0], 1000)
	other := home.Elsewhere()
	if _, err := get(other, ref); !errors.Is(err, fault.Damaged) || !strings.Contains(err.Error(), paths[0]) {
		t.Fatalf("damage in the bucket gave %v", err)
	}
	put(t, other, "ann", blob)
	wantBlob(t, other, ref, blob)
}

func TestAChunkThatWasReadIsNotSentAgain(t *testing.T) {
	home, _ := joined(t, ample)
	blob := blobtest.Noise(1, 5000)
	ref := put(t, home, "ann", blob)
	must(t, home.Blobs.Flush(t.Context()))
	other := home.Elsewhere()
	must(t, other.Blobs.Read([]cas.Part{{Chunk: ref, Out: make([]byte, len(blob))}}))
	for _, host := range []*blobtest.Home{home, other} {
		if again := put(t, host, "ann", blob); again != ref || host.Blobs.RemoteStatus().UnsentBytes != 0 {
			t.Fatal("the chunk was stored again")
		}
	}
}
