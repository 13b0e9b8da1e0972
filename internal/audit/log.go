// Package audit keeps the hash-chained record of who did what. Each home writes one chain.
// Names are sealed under the key of their owner and the chain covers the sealed bytes, so
// destroying a key takes the names and leaves the chain whole.
//
// Recording is one write, with no sync and no request, and cannot fail the work that it records.
package audit

import (
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

const (
	segmentBytes = 256 << 10
	// maxUnwritten is how much waits in memory for a disk that takes nothing. Records past it are only counted.
	maxUnwritten = 8 << 20
	openSuffix   = ".open"
)

// Log is a home's chain, and its way to those of other hosts. It is safe for concurrent use.
type Log struct {
	dir     disk.Dir // Its writes leave the last of the disk to what frees space.
	home    disk.Dir
	ring    *keys.Ring
	remote  *cluster.Cluster // Nil if the home has none.
	log     *slog.Logger
	host    string
	chain   string
	seed    maphash.Seed
	stop    func()
	running sync.WaitGroup

	// The locks are taken in this order.
	cutting  sync.RWMutex // Keeps retention from what is being verified.
	sending  sync.Mutex
	flushing sync.Mutex
	stored   head        // What the head's file has. Guarded by flushing.
	failing  atomic.Bool // The last flush failed. Changed under flushing.

	mu      sync.Mutex
	start   uint64
	sent    span
	closed  []span  // Each is a file that never changes. The slice is replaced or appended to.
	open    []*tail // The last one takes new records, and the others are yet to be closed.
	dropped uint64
	changed chan struct{} // Closed by the next record.
	budgets map[uint64]*budget
	pending pending
}

// A tail is a segment that is in memory, and as far as written in its file.
type tail struct {
	*segment
	file    *disk.File
	written int
}

func openName(first uint64) string { return fmt.Sprintf("%016x%s", first, openSuffix) }

func (l *Log) tailLocked() *tail { return l.open[len(l.open)-1] }

// Record appends entries to the chain. They survive this process, and after Flush the power too.
func (l *Log) Record(entries ...Entry) {
	sealed := make([]*record, len(entries))
	for i, e := range entries {
		sealed[i] = l.seal(e)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, r := range sealed {
		if entries[i].Budget == "" || l.admitLocked(entries[i].Budget, r) {
			l.addLocked(r)
		}
	}
	_ = l.writeLocked() // The next flush tries again, and tells.
}

func (l *Log) addLocked(r *record) {
	unwritten := 0
	for _, t := range l.open {
		unwritten += len(t.content) - t.written
	}
	if unwritten > maxUnwritten {
		l.dropped += max(r.coalesced, 1)
		return
	}
	if r.time.IsZero() {
		r.time = time.Now().UTC().Truncate(time.Microsecond)
	}
	l.tailLocked().add(r)
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *Log) writeLocked() (err error) {
	for _, t := range l.open {
		if len(t.links) == 0 || t.written == len(t.content) {
			continue
		}
		if t.file == nil {
			if t.file, err = l.dir.Create(openName(t.first)); err != nil {
				return err
			}
		}
		if _, err := t.file.WriteAt(t.content[t.written:], int64(t.written)); err != nil {
			return err
		}
		t.written = len(t.content)
	}
	return nil
}

// rollLocked begins a new segment. The next flush closes the old one.
func (l *Log) rollLocked() {
	if t := l.tailLocked(); len(t.links) > 0 {
		l.open = append(l.open, &tail{segment: newSegment(l.chain, l.host, t.tip())})
	}
}

// Flush makes every record so far durable.
func (l *Log) Flush() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	err := l.flushTo(l.dir)
	if err != nil && !l.failing.Load() {
		l.log.Error("cannot write the audit record, and will try again", "error", err)
	}
	l.failing.Store(err != nil)
	return err
}

// flushTo needs flushing.
func (l *Log) flushTo(dir disk.Dir) error {
	l.mu.Lock()
	if dropped := l.dropped; dropped > 0 {
		l.dropped = 0
		l.addLocked(&record{action: actionDropped, outcome: string(client.Failed), via: client.ViaDaemon, coalesced: dropped})
	}
	// Closing writes a new file, which is also the only way past a sync that failed.
	if err := l.writeLocked(); err != nil || l.failing.Load() || len(l.tailLocked().content) >= segmentBytes {
		l.rollLocked()
	}
	closing, last := l.open[:len(l.open)-1], l.tailLocked()
	next, file := head{l.chain, l.start, last.tip(), l.sent}, last.file
	l.mu.Unlock()

	for _, t := range closing {
		if err := l.close(dir, t); err != nil {
			return err
		}
	}
	if next == l.stored {
		return nil
	}
	if file != nil && next.tip != l.stored.tip {
		if err := errors.Join(file.Sync(), dir.Sync()); err != nil {
			return err
		}
	}
	if err := dir.Publish(headName, next.encode()); err != nil {
		return err
	}
	l.stored = next
	return nil
}

// close gives the first open segment its lasting name. It needs flushing.
func (l *Log) close(dir disk.Dir, t *tail) error {
	if err := dir.Publish(t.String(), t.content); err != nil {
		return err
	}
	l.mu.Lock()
	l.closed, l.open = append(l.closed, t.span), l.open[1:]
	l.mu.Unlock()
	if t.file != nil {
		_ = t.file.Close() // Its content is safe elsewhere.
	}
	return dir.Remove(openName(t.first))
}

// Failing reports whether the last flush failed.
func (l *Log) Failing() bool { return l.failing.Load() }

// Last returns the number of the home's newest record.
func (l *Log) Last() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tailLocked().last
}

// Close makes the record durable if the disk lets it. The remote must be closed first, or else be reachable.
func (l *Log) Close() error {
	l.stop()
	l.running.Wait()
	l.settle(time.Now(), true)
	l.flushing.Lock()
	defer l.flushing.Unlock()
	if err := l.flushTo(l.home); err != nil {
		l.log.Error("the last audit records may be lost", "error", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.pending.close()
	for _, t := range l.open {
		if t.file != nil {
			err = errors.Join(err, t.file.Close())
		}
	}
	return err
}
