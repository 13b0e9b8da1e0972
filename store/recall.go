package store

import (
	"context"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/tree"
	"github.com/loamfs/loam/internal/wire"
)

const (
	maxRecalledFiles = 100_000
	maxRecalledBytes = 512 << 20
	maxBytesPerFile  = 32 << 20
	// openedBytes of a file count as read once it is opened, since the kernel may serve them from its cache.
	openedBytes = 256 << 10

	recallBatch, recallWorkers = 512, 8
)

// recall notes what is read of a mounted volume, so that its next mount, on any host, can prefetch that.
// It names files and not chunks, so it holds after edits. The zero recall notes nothing.
type recall struct {
	key *keys.Key
	id  string

	mu    sync.Mutex
	files map[Ino]fileRead // nil while the volume is not mounted
	stop  func()
}

type fileRead struct {
	ino        Ino
	start, end int64
}

// NoteOpen says that a file is about to be used.
func (v *Volume) NoteOpen(ino Ino) { v.recall.note(fileRead{ino, 0, openedBytes}) }

func (r *recall) note(read fileRead) {
	if r.key == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if before, known := r.files[read.ino]; known {
		r.files[read.ino] = fileRead{read.ino, min(before.start, read.start), max(before.end, read.end)}
	} else if r.files != nil && len(r.files) < maxRecalledFiles {
		r.files[read.ino] = read
	}
}

func (r *recall) begin(s *Store, base tree.Tree) {
	if r.key == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files, r.stop = map[Ino]fileRead{}, cancel; base.Root().IsZero() {
		return
	}
	// Only a seal needs the nodes where new files go. Without them an outage would stop it, and then all writes.
	go func() {
		_ = prefetching(ctx, base, func(v view) error {
			_, _, err := v.get(prefixKey(math.MaxInt64, kindAttr))
			return err
		})
	}()
	go func() {
		if saved, err := s.blobs.LoadReads(ctx, r.key, r.id); err == nil {
			_ = s.prefetchFiles(ctx, base, decodeReads(saved)) // A reader meets any failure itself.
		}
	}()
}

func (r *recall) end(s *Store) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files == nil {
		return
	}
	if r.stop(); len(r.files) > 0 {
		s.blobs.SaveReads(r.key, r.id, encodeReads(r.files))
	}
	r.files = nil
}

// encodeReads gives each file, in order, as three uvarints: the step in inode number, the start and the length.
func encodeReads(files map[Ino]fileRead) (out []byte) {
	var previous Ino
	for _, ino := range slices.Sorted(maps.Keys(files)) {
		read := files[ino]
		out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(ino-previous)), uint64(read.start))
		out, previous = binary.AppendUvarint(out, uint64(read.end-read.start)), ino
	}
	return out
}

// decodeReads returns as much as is well formed and within the limits.
func decodeReads(encoded []byte) (reads []fileRead) {
	in := wire.Reader{Rest: string(encoded)}
	for read := (fileRead{}); in.Rest != "" && len(reads) < maxRecalledFiles; reads = append(reads, read) {
		read.ino, read.start = read.ino+Ino(in.Uvarint()), int64(min(in.Uvarint(), maxFileSize))
		if read.end = read.start + int64(min(in.Uvarint(), maxBytesPerFile)); in.Failed {
			break
		}
	}
	return reads
}

// prefetchFiles fetches files and the way to them, until it has had its share of the cache.
func (s *Store) prefetchFiles(ctx context.Context, base tree.Tree, reads []fileRead) error {
	var budget atomic.Int64
	budget.Store(min(maxRecalledBytes, s.blobs.PrefetchLimit()))
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(recallWorkers)
	for batch := range slices.Chunk(reads, recallBatch) {
		workers.Go(func() error {
			var all []cas.Ref
			reached := map[Ino]bool{Root: true}
			for _, read := range batch {
				left := budget.Load()
				if left <= 0 || ctx.Err() != nil {
					break
				}
				if err := prefetching(ctx, base, func(v view) error { return v.reach(read.ino, reached) }); err != nil {
					return err
				}
				chunks, bytes, err := chunksOf(ctx, base, read.ino, read.start, min(read.end, read.start+left))
				if err != nil {
					return err
				}
				all = append(all, chunks...)
				budget.Add(-bytes)
			}
			return s.blobs.Prefetch(ctx, all)
		})
	}
	return workers.Wait()
}

// reach reads the rows that looking up an inode's path needs, up to a directory that was reached before.
func (v *view) reach(ino Ino, reached map[Ino]bool) error {
	if reached[ino] {
		return nil
	}
	at, err := v.parent(ino)
	if err != nil || at.Dir == 0 {
		return err
	}
	if _, err = v.lookup(at); err == nil {
		err = v.reach(at.Dir, reached)
	}
	reached[ino] = err == nil
	return err
}
