package cas

import (
	"context"

	"github.com/loamfs/loam/internal/objects"
)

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
