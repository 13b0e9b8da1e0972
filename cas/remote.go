package cas

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

const (
	// rememberedChunks is how many chunks that were read from the bucket deduplication can find.
	rememberedChunks = 100_000
	parallelRequests = 16
)

// Remote gives a store a bucket. A pack then stays in the store's own directory
// only until the bucket has it, so that nothing unsent is ever in the cache.
type Remote struct {
	Objects objects.Store
	// Dir is the cache's own directory, on the same filesystem as the packs.
	Dir        disk.Dir
	CacheBytes int64
	Drops      Drops
}

type remote struct {
	bucket objects.Store
	cache  *objects.Cache
	sender sender

	// read has what the index lacks of other hosts' packs, so that saving a file again sends only what changed.
	read     *otter.Cache[Name, location]
	absent   sync.Map // of the packIDs that hints name and the bucket lacks
	absences atomic.Uint64
	learning singleflight.Group
	relearnt sync.Map // by owner: absences, as of when all its packs' indexes were last read again

	drops     Drops
	standings sync.Map // by owner
	// These are a packState's fields of those names, for packs that have been sent. The store's mu guards them.
	used      map[packID]moment
	condemned map[packID]bool
}

// OpenWithRemote is Open for a home with a bucket. It makes no request, and starts to send the packs that are in dir.
func OpenWithRemote(dir disk.Dir, ring *keys.Ring, index *catalog.Catalog, log *slog.Logger, with Remote) (*Store, error) {
	cache, err := objects.OpenCache(with.Objects, with.Dir, with.CacheBytes)
	if err != nil {
		return nil, err
	}
	s, err := open(dir, ring, index, log, &remote{
		bucket: with.Objects, cache: cache, drops: with.Drops, used: map[packID]moment{}, condemned: map[packID]bool{},
		read: otter.Must(&otter.Options[Name, location]{MaximumSize: rememberedChunks, Executor: func(upkeep func()) { upkeep() }}),
	})
	if err != nil {
		return nil, err
	}
	s.startSending()
	return s, nil
}

// HasRemote reports whether the store has a bucket.
func (s *Store) HasRemote() bool { return s.remote != nil }

// RemoteStatus is the traffic of a store with a bucket.
type RemoteStatus struct {
	// UnsentBytes are committed and not yet in the bucket. UnsentSince is when the oldest were, or zero.
	UnsentBytes int64
	UnsentSince time.Time
	// ReadBytes were fetched for a reader that waited, and PrefetchedBytes ahead of any.
	ReadBytes, PrefetchedBytes int64
	CacheBytes                 int64
}

// RemoteStatus is zero for a store with no bucket.
func (s *Store) RemoteStatus() (status RemoteStatus) {
	if s.remote == nil {
		return status
	}
	status.CacheBytes, status.ReadBytes, status.PrefetchedBytes = s.remote.cache.Usage()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pack := range s.remote.sender.unsent {
		status.UnsentBytes += pack.bytes
		if status.UnsentSince.IsZero() || pack.since.Before(status.UnsentSince) {
			status.UnsentSince = pack.since
		}
	}
	return status
}

const packsPrefix = "packs/"

func packsOf(owner keys.Owner) string { return packsPrefix + owner.String() + "/" }

func objectName(owner keys.Owner, id packID) string { return packsOf(owner) + id.String() }

func (r Ref) inBucket() objects.Range {
	return objects.Range{Name: objectName(r.owner, r.hint.pack), Start: int64(r.hint.offset), End: r.hint.end()}
}

// isSent reports whether a pack can only be in the bucket.
func (s *Store) isSent(id packID) bool {
	if s.remote == nil {
		return false
	}
	_, here := s.state(id)
	return !here
}

// AtHand reports whether a blob can be read without a request.
func (s *Store) AtHand(ref Ref) bool {
	return !s.isSent(ref.hint.pack) || s.remote.cache.Has(ref.inBucket())
}

func (r *remote) mayHave(id packID) bool {
	_, absent := r.absent.Load(id)
	return !absent
}

func (r *remote) noteAbsent(id packID) {
	if _, known := r.absent.Swap(id, true); !known {
		r.absences.Add(1)
	}
}

// where names a pack in messages.
func (s *Store) where(ref Ref) string {
	if s.isSent(ref.hint.pack) {
		return s.remote.bucket.URL(objectName(ref.owner, ref.hint.pack))
	}
	return s.dir.Path(packName(ref.owner, ref.hint.pack))
}

// readPack fails with io.EOF if the bytes are not in the bucket.
func (r *remote) readPack(ref Ref, out []byte) error {
	err := r.cache.Read(objectName(ref.owner, ref.hint.pack), int64(ref.hint.offset), out)
	if errors.Is(err, objects.ErrMissing) {
		r.noteAbsent(ref.hint.pack)
		return io.EOF
	}
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return unreachable(err)
}

// unreachable hides why the bucket failed, since a refusal or a missing bucket says nothing of the blob.
func unreachable(err error) error { return fault.Unreachable.Errorf("%v", err) }

// findCopy returns where deduplication may find a blob. It never waits for the bucket, so that work goes on in an outage.
func (s *Store) findCopy(key *keys.Key, id blobID) (Ref, bool) {
	ref, found := s.locate(key, id)
	if found && s.use(ref.hint.pack) {
		return ref, true
	}
	if s.remote == nil {
		return ref, false
	}
	if found && s.useSent(key, ref) {
		return ref, true
	}
	ref.hint, found = s.remote.read.GetIfPresent(ref.Name)
	return ref, found && s.useSent(key, ref)
}

// inParallel returns a group for requests to the bucket.
func inParallel(ctx context.Context) (*errgroup.Group, context.Context) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	return group, ctx
}

func (s *Store) noteRead(parts []Part) {
	if s.remote != nil {
		for _, part := range parts {
			s.remote.read.Set(part.Chunk.Name, part.Chunk.hint)
		}
	}
}
