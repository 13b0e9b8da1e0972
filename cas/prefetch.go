package cas

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// A list of reads is its header, and its content in a box whose associated data is the object's name.
var readsFormat = disk.Format{Name: "list of reads", Magic: "loamred", Version: 1}

// saveLimit is how long a list of reads can delay the daemon's stop.
const saveLimit = 3 * time.Second

// PrefetchLimit returns how many bytes one reader should fetch ahead at most, which is zero with no bucket.
func (s *Store) PrefetchLimit() int64 {
	if s.remote == nil {
		return 0
	}
	return s.remote.cache.Capacity() / 4
}

// Prefetch brings blobs into the cache, in parallel and in order. Neighbours share a request.
func (s *Store) Prefetch(ctx context.Context, refs []Ref) error {
	return s.prefetch(ctx, refs, func(exact objects.Range) objects.Range { return exact })
}

// PrefetchAround is Prefetch of all that reading a blob would fetch.
func (s *Store) PrefetchAround(ctx context.Context, ref Ref) error {
	return s.prefetch(ctx, []Ref{ref}, objects.Range.Blocks)
}

func (s *Store) prefetch(ctx context.Context, refs []Ref, widen func(objects.Range) objects.Range) error {
	var ranges []objects.Range
	for _, ref := range refs {
		// A stale hint is left to the read, which can look further.
		if ref = s.follow(ref); s.isSent(ref.hint.pack) && s.has(ref.hint) {
			r := ref.inBucket()
			r.Start -= min(r.Start, int64(entryHeaderSize)) // A read of neighbours takes in the headers between them.
			ranges = append(ranges, widen(r))
		}
	}
	if len(ranges) == 0 {
		return ctx.Err()
	}
	return s.remote.cache.Prefetch(ctx, ranges)
}

func readsOf(owner keys.Owner) string { return "reads/" + owner.String() + "/" }

func readsName(key *keys.Key, reader string) string {
	token := key.Blind(readsFormat.Magic, reader)
	return readsOf(key.Owner) + hex.EncodeToString(token[:])
}

// SaveReads puts in the bucket, in the background, what a reader may want next time. It is lost in an outage.
func (s *Store) SaveReads(key *keys.Key, reader string, reads []byte) {
	name, x := readsName(key, reader), &s.remote.sender
	object := append(readsFormat.Header(), key.Seal(reads, []byte(name))...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.closing.Err() == nil && !key.Erased() {
		x.running.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), saveLimit)
			defer cancel()
			_ = s.remote.bucket.Put(ctx, name, object)
		})
	}
}

// LoadReads returns what SaveReads was last given on any host.
func (s *Store) LoadReads(ctx context.Context, key *keys.Key, reader string) ([]byte, error) {
	name := readsName(key, reader)
	object, err := s.remote.bucket.Get(ctx, name)
	if err == nil {
		err = readsFormat.Check(s.remote.bucket.URL(name), object)
	}
	if err != nil {
		return nil, err
	}
	reads, sound := key.Unseal(object[disk.HeaderSize:], []byte(name))
	if !sound {
		return nil, fault.Damaged.Errorf("%s is damaged", s.remote.bucket.URL(name))
	}
	return reads, nil
}
