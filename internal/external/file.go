package external

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/loamfs/loam/internal/objects"
)

const (
	// headBytes come with the request that opens a file, so a small one needs no other.
	headBytes  = 256 << 10
	blockBytes = 4 << 20
	// nearBytes is how far out of order the reads of a sequence may come, since the kernel sends several at once.
	nearBytes = 16 << 20
	// After minRun bytes in sequence, aheadFactor times the run is read ahead, up to maxAhead.
	minRun      = 512 << 10
	aheadFactor = 4
	maxAhead    = 64 << 20
	// budgetBytes bounds what all the files of a worker hold. One that gets none reads only what it is asked for.
	budgetBytes = 128 << 20
	// idleTime is how long a file that nobody reads keeps its share.
	idleTime = 15 * time.Second
)

var (
	budget = semaphore.NewWeighted(budgetBytes)
	// streams counts the files that read ahead.
	streams atomic.Int64
)

// File reads one version of an object. It is safe for concurrent use.
type File struct {
	tree    *Tree
	version objects.Item

	mu     sync.Mutex
	blocks []*block
	// The latest reads lie between start and next, and had run bytes. They are a sequence if they fill half of that.
	start, next, run int64
	fetched          int64 // Where the blocks of the sequence end.
	streaming        bool
	waiting          int // Reads under way.
	idle             *time.Timer
}

// A block is a range that was asked of the bucket before a read needed it. Its bytes count against the budget until it is dropped.
type block struct {
	offset int64
	data   []byte
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	served int // Bytes that reads have taken. The kernel keeps them, so it asks only once.
}

func (b *block) end() int64 { return b.offset + int64(len(b.data)) }

// Open returns a file, which must be closed. It makes no request.
func (t *Tree) Open(version objects.Item) *File {
	f := &File{tree: t, version: version}
	f.idle = time.AfterFunc(idleTime, f.rest)
	return f
}

// Check asks whether the version is still there to be read. If it is gone, that is objects.ErrChanged.
func (f *File) Check(ctx context.Context) error {
	f.mu.Lock()
	f.waiting++
	head := f.fetchLocked(0, headBytes)
	f.mu.Unlock()
	defer f.finish()
	if head == nil {
		return f.tree.read(ctx, f.version, 0, make([]byte, min(1, f.version.Size)))
	}
	select {
	case <-head.done:
		return head.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ReadAt fills out, unless the file ends first. If the version is gone, that is objects.ErrChanged.
func (f *File) ReadAt(ctx context.Context, out []byte, offset int64) (int, error) {
	out = out[:max(0, min(int64(len(out)), f.version.Size-offset))]
	f.begin(offset, int64(len(out)))
	defer f.finish()
	for rest := out; len(rest) > 0; {
		count, err := f.readSome(ctx, rest, offset)
		if err != nil {
			return 0, err
		}
		rest, offset = rest[count:], offset+int64(count)
	}
	return len(out), nil
}

func (f *File) readSome(ctx context.Context, out []byte, offset int64) (int, error) {
	f.mu.Lock()
	b := f.blockAtLocked(offset)
	f.mu.Unlock()
	if b == nil {
		return len(out), f.tree.read(ctx, f.version, offset, out)
	}
	select {
	case <-b.done:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	count := min(len(out), int(b.end()-offset))
	f.mu.Lock()
	if b.served += count; b.served >= len(b.data) || b.err != nil {
		f.dropLocked(func(other *block) bool { return other == b })
	}
	f.mu.Unlock()
	if b.err == nil {
		return copy(out, b.data[offset-b.offset:]), nil
	}
	// The block may have been dropped meanwhile, or have failed in an outage that is over.
	return len(out), f.tree.read(ctx, f.version, offset, out)
}

// begin notes a read, and moves the blocks along with it.
func (f *File) begin(offset, length int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiting++
	if max(offset-f.next, f.next-offset) > nearBytes || f.next-f.start > 2*f.run+nearBytes || f.run == 0 {
		f.start, f.next, f.run, f.fetched = offset, offset, 0, 0
	}
	f.start, f.next, f.run = min(f.start, offset), max(f.next, offset+length), f.run+length
	f.dropLocked(func(b *block) bool { return b.end() < f.next-nearBytes || b.offset > f.next+maxAhead })
	// One large read alone is no sequence.
	if f.run-length < minRun || 2*f.run < f.next-f.start {
		return
	}
	if !f.streaming {
		f.streaming = true
		streams.Add(1)
	}
	share := budgetBytes/streams.Load() - 2*blockBytes
	end := min(f.version.Size, f.next+max(0, min(aheadFactor*f.run, maxAhead, share)))
	for f.fetched = max(f.fetched, f.next-length); f.fetched < end; {
		b := f.blockAtLocked(f.fetched)
		if b == nil {
			if b = f.fetchLocked(f.fetched, blockBytes); b == nil {
				return
			}
		}
		f.fetched = b.end()
	}
}

func (f *File) finish() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiting--
	f.idle.Reset(idleTime)
}

func (f *File) blockAtLocked(offset int64) *block {
	for _, b := range f.blocks {
		if b.offset <= offset && offset < b.end() {
			return b
		}
	}
	return nil
}

// fetchLocked starts on a block, if the file has bytes there and the budget has room.
func (f *File) fetchLocked(offset, length int64) *block {
	if length = min(length, f.version.Size-offset); length <= 0 || !budget.TryAcquire(length) {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	b := &block{offset: offset, data: make([]byte, length), cancel: cancel, done: make(chan struct{})}
	f.blocks = append(f.blocks, b)
	go func() {
		defer close(b.done)
		b.err = f.tree.read(ctx, f.version, offset, b.data)
	}()
	return b
}

func (f *File) dropLocked(unwanted func(*block) bool) {
	f.blocks = slices.DeleteFunc(f.blocks, func(b *block) bool {
		if !unwanted(b) {
			return false
		}
		b.cancel()
		budget.Release(int64(len(b.data)))
		return true
	})
}

// rest gives the blocks back, unless a read waits for one.
func (f *File) rest() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting > 0 {
		return
	}
	f.dropLocked(func(*block) bool { return true })
	if f.streaming {
		streams.Add(-1)
	}
	f.streaming, f.run = false, 0
}

// Close ends the file's requests and frees its memory.
func (f *File) Close() {
	f.idle.Stop()
	f.rest()
}
