package objects

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

const (
	// A miss fetches whole blocks, since what was written together is read together.
	block = 256 << 10
	// maxFetch is the most that one request asks for.
	maxFetch      = 4 << 20
	prefetchSlots = 16

	// A reader that has made scanReads lately, and missed scanMisses times in one object, is
	// walking a tree. It gets the whole region, which costs about as much as ten more misses.
	scanReads, scanMisses = 32, 2
	region                = 32 << 20
	// Scattered reads of more than the cache holds look the same, but evict regions unread. That stops them for this long.
	wasteMemory = time.Minute

	// For Patience after a fetch ran out of it, others get only briefPatience.
	// The kernel repeats a read that fails, and would multiply the wait.
	briefPatience = time.Second
)

var fetchBuffers = disk.Buffers{Size: maxFetch}

// fetch is a request for a piece, whose result all who want the piece share.
type fetch struct {
	arrived chan struct{}
	data    []byte // set under the cache's lock
	err     error
	buffer  *disk.Buffer // behind data, unless that is small
	users   atomic.Int32
}

func (f *fetch) release() {
	if f.users.Add(-1) == 0 && f.buffer != nil {
		fetchBuffers.Put(f.buffer)
	}
}

// tempo counts events that follow one another within a second.
type tempo struct {
	count int
	last  time.Time
}

func (t *tempo) note(now time.Time) {
	if now.Sub(t.last) > time.Second {
		t.count = 0
	}
	t.count, t.last = t.count+1, now
}

// Blocks returns what a miss of a range fetches.
func (r Range) Blocks() Range {
	return Range{r.Name, r.Start / block * block, (r.End + block - 1) / block * block}
}

// Read fills out from an object. It fails with io.EOF beyond the object's end.
func (c *Cache) Read(name string, offset int64, out []byte) error {
	for len(out) > 0 {
		r, f := c.claim(Range{name, offset, offset + int64(len(out))})
		part := out[:min(int64(len(out)), r.End-offset)]
		if f != nil {
			if err := f.read(offset-r.Start, part); err != nil {
				return err
			}
		} else if c.readFile(r, offset, part) != nil {
			c.Forget(r)
			// Straight from the store, or a disk that takes writes and fails reads would never let this end.
			if count, err := c.request(name, offset, part, &c.demanded); err != nil {
				return err
			} else if count < len(part) {
				return io.EOF
			}
		}
		offset, out = offset+int64(len(part)), out[len(part):]
	}
	return nil
}

func (f *fetch) read(offset int64, out []byte) error {
	defer f.release()
	if <-f.arrived; f.err != nil {
		return f.err
	}
	if offset+int64(len(out)) > int64(len(f.data)) {
		return io.EOF
	}
	copy(out, f.data[offset:])
	return nil
}

// claim returns the piece in which a range starts, and its fetch if it is not on disk. It starts one if need be.
func (c *Cache) claim(wanted Range) (Range, *fetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.reads.note(now)
	p, gap := c.findLocked(wanted.Name, wanted.Start)
	if p == nil {
		if gap.End <= wanted.Start {
			// The object was cut short, and may have been put back since.
			c.objects[wanted.Name].size = math.MaxInt64
			_, gap = c.findLocked(wanted.Name, wanted.Start)
		}
		blocks := wanted.Blocks()
		p = c.beginLocked(Range{gap.Name, max(gap.Start, blocks.Start), min(gap.End, blocks.End)})
		c.goLocked(func() { _ = c.run(p, &c.demanded) }) // The fetch carries the error.
		object := c.objects[p.Name]
		object.misses.note(now)
		if c.reads.count >= scanReads && object.misses.count >= scanMisses && !object.sweeping && now.Sub(c.wasted) > wasteMemory {
			c.sweepLocked(object, p.Range)
		}
	}
	if p.guessed = (time.Time{}); p.fetch == nil {
		c.byUse.MoveToBack(p.place)
	} else {
		p.fetch.users.Add(1)
	}
	return p.Range, p.fetch
}

// goLocked starts work that Close waits for, unless it has returned: then the work fails at once anyway.
func (c *Cache) goLocked(work func()) {
	if c.closing.Err() == nil {
		c.background.Go(work)
	} else {
		go work()
	}
}

// sweepLocked prefetches the region around a miss, or as much of it as the cache can afford.
func (c *Cache) sweepLocked(object *cached, miss Range) {
	length := min(region, c.capacityLocked()/4)
	if length <= block {
		return
	}
	start := miss.Start / length * length
	object.sweeping = true
	c.goLocked(func() {
		_ = c.Prefetch(c.closing, []Range{{miss.Name, start, start + length}}) // The reader meets any failure itself.
		c.mu.Lock()
		defer c.mu.Unlock()
		object.sweeping = false
	})
}

// beginLocked lists a piece at the start of a gap. The caller must run it.
func (c *Cache) beginLocked(gap Range) *piece {
	gap.End = min(gap.End, gap.Start+maxFetch)
	p := &piece{Range: gap, fetch: &fetch{arrived: make(chan struct{})}}
	p.fetch.users.Store(1)
	c.listLocked(p)
	return p
}

func (c *Cache) run(p *piece, counter *atomic.Int64) error {
	f := p.fetch
	defer f.release()
	var buffer []byte
	if p.length() > 2*block {
		f.buffer = fetchBuffers.Take()
		buffer = f.buffer.Bytes[:p.length()]
	} else {
		buffer = make([]byte, p.length())
	}
	count, err := c.request(p.Name, p.Start, buffer, counter)
	c.mu.Lock()
	if f.err = err; err == nil {
		if f.data = buffer[:count]; count < len(buffer) {
			object := c.objects[p.Name]
			p.End = p.Start + int64(count)
			object.size = min(object.size, p.End)
		}
	}
	if len(f.data) == 0 {
		c.unlistLocked(p)
	}
	c.mu.Unlock()
	if close(f.arrived); len(f.data) > 0 {
		c.keep(p, f.data)
	}
	return err
}

func (c *Cache) request(name string, offset int64, out []byte, counter *atomic.Int64) (int, error) {
	ctx := c.closing
	c.mu.Lock()
	brief := time.Since(c.failed) < Patience
	c.mu.Unlock()
	if brief {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, briefPatience)
		defer cancel()
	}
	count, err := c.store.Read(ctx, name, offset, out)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		counter.Add(int64(count))
		c.failed = time.Time{}
	} else if !brief && errors.Is(err, fault.Unreachable) {
		c.failed = time.Now()
	}
	return count, err
}

// Prefetch fetches in parallel, and in order, whatever of some ranges is neither held nor on
// its way. Ranges that lie within a block of each other share a request. It stops at a failure.
func (c *Cache) Prefetch(ctx context.Context, ranges []Range) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var fetches sync.WaitGroup
	for _, r := range merge(ranges) {
		for r.Start < r.End && ctx.Err() == nil {
			select {
			case c.slots <- struct{}{}:
			case <-ctx.Done():
				continue
			}
			// A piece is listed only with its slot, so that a reader never waits in this queue.
			c.mu.Lock()
			if p := c.beginNextLocked(&r); p == nil {
				<-c.slots
			} else {
				fetches.Add(1)
				c.goLocked(func() {
					defer fetches.Done()
					if err := c.run(p, &c.prefetched); err != nil {
						fail(err)
					}
					<-c.slots
				})
			}
			c.mu.Unlock()
		}
	}
	fetches.Wait()
	return context.Cause(ctx)
}

// beginNextLocked begins the first piece that a range lacks, if any, and advances the range past it.
func (c *Cache) beginNextLocked(r *Range) *piece {
	for r.Start < r.End {
		p, gap := c.findLocked(r.Name, r.Start)
		if p != nil {
			r.Start = p.End
		} else if gap.End <= r.Start {
			r.Start = r.End
		} else {
			p = c.beginLocked(Range{r.Name, r.Start, min(r.End, gap.End)})
			r.Start, p.guessed = p.End, time.Now()
			return p
		}
	}
	return nil
}

// merge joins each range to the last one of its object, if it starts in or soon after that.
func merge(ranges []Range) (merged []Range) {
	last := map[string]int{}
	for _, r := range ranges {
		if i, ok := last[r.Name]; ok && r.Start >= merged[i].Start && r.Start <= merged[i].End+block {
			merged[i].End = max(merged[i].End, r.End)
		} else {
			last[r.Name], merged = len(merged), append(merged, r)
		}
	}
	return merged
}
