package store

import (
	"errors"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/tree"
)

// maxMisses is how often an operation lets go of the lock to load a node, before it loads under the lock.
const maxMisses = 64

var recordBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Volume is one file tree. It is safe for concurrent use.
type Volume struct {
	store    *Store
	journal  *journal.Journal // nil for a view or a draft
	draftOut *cas.Writer      // set for a draft
	accounts []*Account
	requests requests
	stale    staleNames
	gate     gate
	ahead    *readAhead // nil if there is no bucket
	recall   recall

	// replacing serialises replacements and changes of rules. Take it before attachment.
	replacing sync.Mutex
	// attachment is held for reading by work that needs the kernel to be served. Take it before mu.
	attachment sync.RWMutex

	// mu guards the rest. It is never held while waiting for a sync, a chunk or the kernel.
	mu      sync.RWMutex
	layers  []*layer // newest first; only the first one changes
	base    tree.Tree
	totals  totals
	sealed  totals // of base
	rules   Rules
	unread  bool // rules lacks the patterns that the volume is indexed by
	kernel  Kernel
	held    bool      // a replacement has stopped all changes
	resumed sync.Cond // signals that held or the pressure on memory may have ended
	sealer  sealer
	tx      tx // reused by every change
}

// Options describe a durable volume.
type Options struct {
	// State is the last seal, and Position is where the journal goes on from it.
	State    State
	Position journal.Position
	Journals disk.Dir
	ID       string
	Key      *keys.Key
	Accounts []*Account
	// Seal is called in the background when the volume should be frozen, sealed and installed.
	Seal func() error
}

// Open returns a volume with its journal replayed.
func (s *Store) Open(options Options) (*Volume, error) {
	v := s.newVolume(options.State)
	v.accounts, v.sealer.seal = options.Accounts, options.Seal
	if v.ahead != nil {
		v.recall.key, v.recall.id = options.Key, options.ID
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	var err error
	v.journal, err = journal.Open(options.Journals, options.ID, options.Key, options.Position, func(record []byte) error {
		c, err := decodeChange(record)
		if err == nil {
			v.requests.noteReplayed(c)
			if !c.isEmpty() {
				v.applyLocked(c)
			}
		}
		return err
	})
	if err == nil {
		err = v.learnPatternsLocked()
	}
	if err != nil {
		return nil, errors.Join(err, v.closeLocked())
	}
	if v.dirtyLocked() > 0 {
		// No seal yet: it would lengthen a takeover, and journal every replayed result again.
		v.sealer.lastChange, v.sealer.dirtySince = time.Now(), time.Now()
		v.armLocked()
	}
	return v, nil
}

// View returns a state as a volume to read. It needs no closing.
func (s *Store) View(state State) *Volume { return s.newVolume(state) }

func (s *Store) newVolume(state State) *Volume {
	v := &Volume{store: s, layers: []*layer{newLayer()}, base: s.forest.Tree(state.Root), totals: state.totals(), sealed: state.totals()}
	v.resumed.L = &v.mu
	v.gate.init()
	if s.blobs.HasRemote() {
		v.ahead = &readAhead{}
	}
	if state.Root.IsZero() {
		now := TimeOf(time.Now())
		root := Attr{Birth: rand.Uint64(), Mode: syscall.S_IFDIR | 0o755, UID: Owner, GID: Owner, Links: 2, Atime: now, Mtime: now, Ctime: now}
		v.layers[0].apply(&change{rows: []row{{prefixKey(Root, kindAttr), rowValue{value: root.encode()}}}})
		v.totals = totals{nextIno: Root + 1, inodes: 1}
	}
	return v
}

// Durable reports whether changes are kept, as they are not in a view.
func (v *Volume) Durable() bool { return v.journal != nil }

// Sync makes every change so far survive a power cut.
func (v *Volume) Sync() error {
	if v.journal == nil {
		return nil
	}
	err := v.journal.Sync()
	if err != nil && v.sealer.seal != nil {
		// The kernel has dropped what it could not write. Only a seal makes that durable, and ends the failed segment.
		err = errors.Join(err, v.sealer.seal())
	}
	return err
}

// Close lets go of the volume. What is not sealed stays in the journal.
func (v *Volume) Close() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.closeLocked()
}

func (v *Volume) closeLocked() error {
	v.sealer.stop()
	v.resumed.Broadcast()
	v.store.dirty.Add(-v.dirtyLocked())
	v.setTotalsLocked(v.sealed)
	v.layers = []*layer{newLayer()}
	if v.journal == nil {
		return nil
	}
	return v.journal.Close()
}

// retrying runs an attempt until it has every node that it needs, and loads them in between.
func retrying(attempt func(mayWait bool) error) error {
	for misses := 0; ; misses++ {
		err := attempt(misses >= maxMisses)
		miss, missed := err.(*tree.Miss) //nolint:errorlint // A miss is never wrapped, and this is the hottest path.
		if !missed {
			return err
		}
		if err := miss.Load(); errors.Is(err, fault.Unreachable) {
			return err // Another wait for the bucket, under the lock, would stop the whole volume.
		} else if err != nil {
			// A seal and a collection may have taken the node. The last attempt meets any failure that matters.
			misses = maxMisses
		}
	}
}

func (v *Volume) viewLocked(mayWait bool) view {
	if mayWait {
		return view{layers: v.layers, base: v.base}
	}
	return view{layers: v.layers, base: v.base.WithoutWaiting()}
}

// read runs a query against one instant. It may run more than once.
func read[T any](v *Volume, query func(view) (T, error)) (result T, err error) {
	err = retrying(func(mayWait bool) (err error) {
		v.mu.RLock()
		defer v.mu.RUnlock()
		result, err = query(v.viewLocked(mayWait))
		return err
	})
	return result, err
}

// update runs an operation, and then journals and applies all that it did, or
// nothing. The operation may run more than once. It returns the tx's result.
func (v *Volume) update(request Request, operation func(*tx) error) (result uint64, err error) {
	if result, done := v.requests.outcome(request); done {
		return result, nil
	}
	err = retrying(func(mayWait bool) error {
		v.mu.Lock()
		defer v.mu.Unlock()
		if err := v.admitLocked(); err != nil {
			return err
		}
		now := time.Now()
		t := &v.tx
		*t = tx{view: v.viewLocked(mayWait), volume: v, request: request, now: TimeOf(now), totals: v.totals, spans: t.spans[:0], spare: t.spare}
		t.pending = t.spare[:0]
		err := operation(t)
		if c := (change{request.ID, t.result, t.totals, t.pending, t.spans}); err == nil && !c.isEmpty() {
			err = v.commitLocked(&c, now)
		}
		result, t.spare = t.result, t.pending
		clear(t.spans)
		t.view = view{} // Otherwise an idle volume would keep its sealed layers alive.
		return err
	})
	return result, err
}

func (v *Volume) commitLocked(c *change, now time.Time) error {
	if err := v.checkRoomLocked(c); err != nil {
		return err
	}
	if v.journal != nil {
		if err := v.journalLocked(c); err != nil {
			return err
		}
		v.requests.noteApplied(c)
	}
	v.applyLocked(c)
	switch {
	case v.journal != nil:
		v.scheduleLocked(now)
	case v.draftOut != nil && v.layers[0].bytes >= sealBytes:
		return v.flushDraftLocked()
	}
	return nil
}

func (v *Volume) journalLocked(c *change) error {
	record := recordBuffers.Get().(*[]byte)
	defer recordBuffers.Put(record)
	*record = c.encode((*record)[:0])
	return v.journal.Append(*record)
}

func (v *Volume) applyLocked(c *change) {
	added := v.layers[0].apply(c)
	if v.sealer.seal != nil {
		v.store.dirty.Add(added)
	}
	v.setTotalsLocked(c.totals)
}

func (v *Volume) setTotalsLocked(t totals) {
	for _, account := range v.accounts {
		account.Used.Add(t.bytes - v.totals.bytes)
	}
	v.totals = t
}
