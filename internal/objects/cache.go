package objects

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"math"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/internal/disk"
)

const (
	// SpareRoom is the free space that a cache leaves for new data, whatever its limit.
	SpareRoom = 256 << 20
	// maxWrites bounds the pieces that wait in memory for a disk that is slower than the store.
	maxWrites = 64
)

// Range is a part of an object.
type Range struct {
	Name       string
	Start, End int64
}

// Cache reads ranges of objects that never change, and keeps them on disk, a file for
// each piece. It syncs nothing: its user must verify what it reads, and Forget what fails.
type Cache struct {
	store Store
	dir   disk.Dir
	limit int64

	closing              context.Context
	stop                 context.CancelFunc
	background           sync.WaitGroup
	slots                chan struct{} // one for each fetch that nobody waits for yet
	demanded, prefetched atomic.Int64

	mu      sync.Mutex
	objects map[string]*cached
	byUse   list.List // of the pieces on disk, least recently used first
	bytes   int64     // of those, and of the pieces being written
	writes  int       // pieces being written
	reads   tempo
	failed  time.Time // when a fetch last ran out of patience
	wasted  time.Time // when a piece was last evicted soon after a prefetch, and unread
}

// cached is what a Cache has of one object. It is forgotten with its last piece.
type cached struct {
	pieces   []*piece // in order, and not overlapping
	size     int64    // at most
	misses   tempo
	sweeping bool
}

type piece struct {
	Range
	// A piece has either a fetch or, once it is on disk, a place in byUse.
	fetch *fetch
	place *list.Element
	// guessed is when it was prefetched, until somebody reads it.
	guessed time.Time
}

func (r Range) length() int64 { return r.End - r.Start }

func (r Range) file() string { return url.PathEscape(r.Name) + "@" + strconv.FormatInt(r.Start, 10) }

// OpenCache returns a cache that keeps to limit bytes in dir, which is its own.
func OpenCache(store Store, dir disk.Dir, limit int64) (*Cache, error) {
	files, err := dir.Names()
	if err != nil {
		return nil, err
	}
	c := &Cache{store: store, dir: dir, limit: limit, slots: make(chan struct{}, prefetchSlots), objects: map[string]*cached{}}
	c.closing, c.stop = context.WithCancel(context.Background())
	var found []*piece
	written := map[*piece]time.Time{}
	for _, file := range files {
		escaped, offset, _ := strings.Cut(file, "@")
		p := &piece{}
		p.Name, _ = url.PathUnescape(escaped)
		p.Start, _ = strconv.ParseInt(offset, 10, 32)
		if size, modified, err := dir.Stat(file); err == nil && file == p.file() {
			p.End, written[p], found = p.Start+size, modified, append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b *piece) int { return written[a].Compare(written[b]) })
	for _, p := range found {
		if !c.admitLocked(p) {
			_ = dir.Remove(p.file())
		}
	}
	c.Trim()
	return c, nil
}

// Close fails the fetches under way, and waits for those in the background.
func (c *Cache) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.background.Wait()
}

// Capacity returns the most that the cache can hold now, which a full disk makes less than its limit.
func (c *Cache) Capacity() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.capacityLocked()
}

func (c *Cache) capacityLocked() int64 { return max(0, min(c.limit, c.bytes+c.dir.Room()-SpareRoom)) }

// Usage returns the bytes held, those fetched for a reader that waited, and those fetched ahead of any.
func (c *Cache) Usage() (held, demanded, prefetched int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes, c.demanded.Load(), c.prefetched.Load()
}

// Has reports whether a range can be read without a request.
func (c *Cache) Has(r Range) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for r.Start < r.End {
		p, _ := c.findLocked(r.Name, r.Start)
		if p == nil || p.fetch != nil && p.fetch.data == nil {
			return false
		}
		r.Start = p.End
	}
	return true
}

// Names returns the objects below a prefix of which it has a part.
func (c *Cache) Names(prefix string) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.objects {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names
}

// Held returns how many bytes it has of an object.
func (c *Cache) Held(name string) (bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range cmp.Or(c.objects[name], &cached{}).pieces {
		bytes += p.length()
	}
	return bytes
}

// Adopt moves in a file that holds the start of an object. It may be evicted at once.
func (c *Cache) Adopt(name string, from disk.Dir, file string, size int64) error {
	p := &piece{Range: Range{name, 0, size}}
	c.Forget(p.Range)
	if err := from.Move(file, c.dir, p.file()); err != nil {
		return err
	}
	c.mu.Lock()
	admitted := size <= c.limit && c.admitLocked(p)
	c.mu.Unlock()
	if !admitted {
		_ = c.dir.Remove(p.file())
	}
	c.Trim()
	return nil
}

// Forget evicts the pieces on disk that overlap a range.
func (c *Cache) Forget(r Range) {
	c.evict(func() *piece {
		if object := c.objects[r.Name]; object != nil {
			if i := slices.IndexFunc(object.pieces, func(p *piece) bool { return p.fetch == nil && p.Start < r.End && p.End > r.Start }); i >= 0 {
				return object.pieces[i]
			}
		}
		return nil
	})
}

// Trim evicts until the cache is within its limit and the disk has room to spare, and reports whether they are.
func (c *Cache) Trim() (fits bool) {
	lacking := SpareRoom - c.dir.Room()
	c.evict(func() *piece {
		if fits = c.bytes <= c.limit && lacking <= 0; fits || c.byUse.Len() == 0 {
			return nil
		}
		p := c.byUse.Front().Value.(*piece)
		if lacking -= p.length(); time.Since(p.guessed) < wasteMemory {
			c.wasted = time.Now()
		}
		return p
	})
	return fits
}

// evict removes the pieces that next chooses under the lock.
func (c *Cache) evict(next func() *piece) {
	for {
		c.mu.Lock()
		p := next()
		if p == nil {
			c.mu.Unlock()
			return
		}
		c.byUse.Remove(p.place)
		c.bytes -= p.length()
		c.unlistLocked(p)
		c.mu.Unlock()
		_ = c.dir.Remove(p.file()) // The next start finds one that stays.
	}
}

// findLocked returns the piece that holds an offset, or else the gap around it, which may be empty.
func (c *Cache) findLocked(name string, offset int64) (*piece, Range) {
	object := c.objects[name]
	if object == nil {
		return nil, Range{name, 0, math.MaxInt64}
	}
	gap, i := Range{name, 0, object.size}, object.after(offset)
	if i < len(object.pieces) {
		if object.pieces[i].Start <= offset {
			return object.pieces[i], Range{}
		}
		gap.End = min(gap.End, object.pieces[i].Start)
	}
	if i > 0 {
		gap.Start = object.pieces[i-1].End
	}
	return nil, gap
}

// after returns the position of the first piece that ends beyond an offset.
func (o *cached) after(offset int64) int {
	return sort.Search(len(o.pieces), func(i int) bool { return o.pieces[i].End > offset })
}

// listLocked adds a piece that lies in a gap.
func (c *Cache) listLocked(p *piece) {
	object := cmp.Or(c.objects[p.Name], &cached{size: math.MaxInt64})
	object.pieces, c.objects[p.Name] = slices.Insert(object.pieces, object.after(p.Start), p), object
}

func (c *Cache) unlistLocked(p *piece) {
	object := c.objects[p.Name]
	if object.pieces = slices.DeleteFunc(object.pieces, func(other *piece) bool { return other == p }); len(object.pieces) == 0 {
		delete(c.objects, p.Name)
	}
}

// admitLocked adds a piece that is on disk, unless it is empty or overlaps another.
func (c *Cache) admitLocked(p *piece) bool {
	if other, gap := c.findLocked(p.Name, p.Start); other != nil || p.Start < 0 || p.length() == 0 || p.End > gap.End {
		return false
	}
	c.listLocked(p)
	c.bytes, p.place = c.bytes+p.length(), c.byUse.PushBack(p)
	return true
}

// keep writes a fetched piece to disk, or unlists it.
func (c *Cache) keep(p *piece, data []byte) {
	size := int64(len(data))
	c.mu.Lock()
	if c.writes++; size > c.limit || c.writes > maxWrites {
		size = 0
	}
	c.bytes += size
	c.mu.Unlock()
	kept := size > 0 && c.Trim() && c.writeFile(p.file(), data) == nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes--
	if p.fetch = nil; kept {
		p.place = c.byUse.PushBack(p)
	} else {
		c.bytes -= size
		c.unlistLocked(p)
	}
}

func (c *Cache) writeFile(name string, data []byte) error {
	file, err := c.dir.Create(name)
	if err == nil {
		_, err = file.WriteAt(data, 0)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		_ = c.dir.Remove(name)
	}
	return err
}

func (c *Cache) readFile(r Range, offset int64, out []byte) error {
	file, err := c.dir.Open(r.file())
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(out, offset-r.Start)
	return err
}
