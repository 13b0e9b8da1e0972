package store

import (
	"context"
	"sync"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/tree"
)

// The kernel reads a few MiB ahead, which is too little to hide a bucket's round trip.
const (
	minRun   = 1 << 20
	maxAhead = 64 << 20
	// runSlack allows for the kernel's requests overtaking one another.
	runSlack = 4 << 20
)

// readAhead follows the files of a volume that are read from start to end.
type readAhead struct {
	mu   sync.Mutex
	runs [16]readRun // by inode number; files that collide start over
}

type readRun struct {
	ino Ino
	// bytes have been read in a row, up to about end. What lies before fetched has been asked for.
	bytes, end, fetched int64
}

// advance notes a read, and returns the range that it makes worth fetching, which may be empty.
func (r *readAhead) advance(ino Ino, start, end, limit int64) (from, to int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	run := &r.runs[ino%Ino(len(r.runs))]
	if run.ino != ino || max(start-run.end, run.end-start) > min(run.bytes, runSlack) {
		*run = readRun{ino: ino}
	}
	run.bytes, run.end = run.bytes+end-start, max(run.end, end)
	window := min(8*run.bytes, maxAhead, limit)
	from, to = max(run.fetched, run.end), run.end+window
	if run.bytes < minRun || to-from < window/4 {
		return 0, 0
	}
	run.fetched = to
	return from, to
}

// prefetching runs a query of a sealed tree, and prefetches the nodes that it lacks.
func prefetching(ctx context.Context, base tree.Tree, query func(view) error) error {
	for range maxMisses {
		err := query(view{base: base.WithoutWaiting()})
		miss, missed := err.(*tree.Miss) //nolint:errorlint // A miss is never wrapped.
		if !missed {
			return err
		}
		if err := miss.Prefetch(ctx); err != nil {
			return err
		}
	}
	return query(view{base: base})
}

// chunksOf returns the chunks in a range of a file, and how many of its bytes they hold.
func chunksOf(ctx context.Context, base tree.Tree, ino Ino, start, end int64) (chunks []cas.Ref, bytes int64, err error) {
	err = prefetching(ctx, base, func(v view) error {
		return v.pieces(ino, start, end, func(s span) bool {
			if start = s.end; s.chunk != nil {
				chunks, bytes = append(chunks, *s.chunk), bytes+s.length()
			}
			return true
		})
	})
	return chunks, bytes, err
}

// fetchAhead is best effort: the reader meets any failure itself.
func (s *Store) fetchAhead(base tree.Tree, ino Ino, start, end int64) {
	ctx := context.Background()
	chunks, _, _ := chunksOf(ctx, base, ino, start, end)
	_ = s.blobs.Prefetch(ctx, chunks)
}
