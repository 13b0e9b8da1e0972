package snapshot

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/store"
)

const tableHead = "head"

// History is a sandbox, a drive or a user's memories. It is safe for concurrent use.
type History struct {
	library *Library
	id      ID
	key     *keys.Key
	book    *catalog.Book

	// references keeps the History in the library's table, and is guarded by the library's mu.
	references int
	acquired   atomic.Int32

	// head and volumes are replaced, never changed, under mu. Readers need no lock.
	head    atomic.Pointer[head]
	volumes atomic.Pointer[map[string]*store.Volume]

	// mu serialises seals, snapshots and restores. Writers under memory pressure
	// wait for a seal, so it must not be held while waiting for the kernel.
	mu       sync.Mutex
	accounts []*store.Account
	evicted  []*Snapshot // by a cap, with companions that may have to follow
	closed   bool
	replica  bool // another host may write it, and this one may not
	expiring bool // it is being removed as unused, so nobody may begin to use it

	// using guards inUse, which has a snapshot once for each Use. Take it after mu.
	using sync.Mutex
	inUse []ID

	tenure tenure
}

// Acquire opens a history's volumes, and keeps them open until Release.
func (l *Library) Acquire(name Name) (*History, error) {
	id, err := l.findOrBranch(name)
	if err != nil {
		return nil, err
	}
	h, err := l.AcquireID(id)
	if err != nil {
		return nil, err
	}
	h.catchUp()
	return h, nil
}

// AcquireID is Acquire by id.
func (l *Library) AcquireID(id ID) (*History, error) {
	h, err := l.reference(id)
	if err != nil {
		return nil, err
	}
	if err := h.acquire(); err != nil {
		h.unreference()
		return nil, err
	}
	return h, nil
}

func (h *History) acquire() error {
	// While another caller holds it, it is open and cannot be removed, so there is no seal to wait for.
	for holders := h.acquired.Load(); holders > 0; holders = h.acquired.Load() {
		if h.acquired.CompareAndSwap(holders, holders+1) {
			return nil
		}
	}
	accounts, err := h.library.accountsOf(h.key)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.expiring {
		return fault.Conflict.Errorf("%s has expired and is being removed; try again", h.Info().Name)
	}
	h.accounts = accounts
	if err := h.settleLocked(); err != nil {
		return err
	}
	if err := h.openVolumesLocked(); err != nil {
		return err
	}
	h.acquired.Add(1)
	return nil
}

// Release ends an Acquire. The last one seals, so that an unused history has no journal.
func (h *History) Release() {
	if h.acquired.Add(-1) == 0 {
		if err := h.seal(); err != nil && !h.key.Erased() {
			h.library.options.Log.Error("cannot seal, so the journal stays", "history", h.id, "error", err)
		}
	}
	h.unreference()
}

// reference returns the one History of an id, with its head read.
func (l *Library) reference(id ID) (*History, error) {
	h, err := l.referenceUnread(id)
	if err != nil {
		return nil, err
	}
	if err = h.load(); err == nil {
		err = h.refresh()
	}
	if err != nil {
		h.unreference()
		return nil, err
	}
	return h, nil
}

// referenceLastSeen is reference, but makes do in an outage with what this host has.
func (l *Library) referenceLastSeen(id ID) (*History, error) {
	h, err := l.referenceUnread(id)
	if err != nil {
		return nil, err
	}
	if err = h.load(); err == nil && l.remote != nil && l.remote.Failure() == nil {
		if err = h.refresh(); errors.Is(err, fault.Unreachable) {
			err = nil
		}
	}
	if err != nil {
		h.unreference()
		return nil, err
	}
	return h, nil
}

// referenceDamaged is reference, except that a history whose stream is damaged comes with no head.
func (l *Library) referenceDamaged(id ID) (*History, error) {
	h, err := l.reference(id)
	if errors.Is(err, fault.Damaged) {
		return l.referenceUnread(id)
	}
	return h, err
}

func (l *Library) referenceUnread(id ID) (*History, error) {
	stream, owner, err := id.stream()
	if err != nil {
		return nil, err
	}
	key, err := l.ring.Of(owner)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	h := l.histories[id]
	if h == nil {
		h = &History{library: l, id: id, key: key, book: l.index.Book(key, stream)}
		h.volumes.Store(&map[string]*store.Volume{})
		l.histories[id] = h
	}
	h.references++
	l.mu.Unlock()
	return h, nil
}

func (h *History) loadHead() error {
	if h.head.Load() != nil {
		return nil
	}
	current, err := h.library.firstHead(h.key, h.id)
	if err != nil {
		return err
	}
	var recorded head
	if found, err := h.book.Get(tableHead, "", "", &recorded); err != nil {
		return err
	} else if found {
		current = recorded
	}
	h.head.CompareAndSwap(nil, &current)
	return nil
}

func (h *History) unreference() {
	l := h.library
	l.mu.Lock()
	defer l.mu.Unlock()
	// Closing under the lock keeps a second History of this id from opening the journals too early.
	if h.references--; h.references == 0 {
		delete(l.histories, h.id)
		if err := h.close(); err != nil {
			l.options.Log.Warn("cannot close a history", "history", h.id, "error", err)
		}
	}
}

func (h *History) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.closeLocked()
}

func (h *History) closeLocked() (err error) {
	for _, v := range *h.volumes.Swap(&map[string]*store.Volume{}) {
		if v.Durable() {
			err = errors.Join(err, v.Close())
		}
	}
	if !h.closed {
		h.retire(h.head.Load()) // The history may be being removed.
	}
	h.closed = true
	return errors.Join(err, h.book.Close())
}

func (h *History) checkOpenLocked() error {
	if h.closed {
		return fault.NotFound.Errorf("sandbox or drive %s has been removed or closed", h.id)
	}
	return nil
}

func (h *History) volumeID(path string) string {
	token := h.key.Blind("volume", string(h.id), path)
	return h.key.Owner.String() + hex.EncodeToString(token[:])
}

func (h *History) openVolumesLocked() error {
	if err := h.checkOpenLocked(); err != nil {
		return err
	}
	current, volumes := h.head.Load(), maps.Clone(*h.volumes.Load())
	defer h.volumes.Store(&volumes)
	if h.replica && len(volumes) == 0 {
		// Each may need nodes from the bucket, which it then finds in memory.
		_ = inParallel(slices.Collect(maps.Values(current.Info.Volumes)), func(state store.State) error {
			h.library.store.Inspect(state)
			return nil
		})
	}
	for path := range current.Info.Volumes {
		if volumes[path] != nil {
			continue
		}
		v, err := h.openVolumeLocked(path)
		if errors.Is(err, fault.Damaged) {
			return fmt.Errorf("%s cannot be opened: %w; \"loam check\" says what to do", path, err)
		} else if err != nil {
			return err
		}
		volumes[path] = v
	}
	return nil
}

func (h *History) openVolumeLocked(path string) (*store.Volume, error) {
	current := h.head.Load()
	if h.replica {
		return h.library.store.Inspect(current.Info.Volumes[path]), nil
	}
	return h.library.store.Open(store.Options{
		State: current.Info.Volumes[path], Position: current.Journals[path], Journals: h.library.journals,
		ID: h.volumeID(path), Key: h.key, Accounts: h.accounts, Seal: h.sealInBackground,
	})
}

// Info describes the history as of its last record. The caller must not change its maps.
func (h *History) Info() Info { return h.head.Load().Info }

// Volume returns the live volume of a route path, or nil.
func (h *History) Volume(path string) *store.Volume { return (*h.volumes.Load())[path] }

// LastWrite returns when a volume last changed.
func (h *History) LastWrite() time.Time {
	var last time.Time
	for _, v := range *h.volumes.Load() {
		if changed := v.LastChange(); changed.After(last) {
			last = changed
		}
	}
	if last.IsZero() {
		return h.Info().Changed
	}
	return last
}

// Unsaved reports whether the live state may differ from the latest snapshot.
func (h *History) Unsaved() bool {
	for _, v := range *h.volumes.Load() {
		if v.Dirty() {
			return true
		}
	}
	return h.head.Load().Unsaved
}

// Configure durably replaces the settings, and adds the volumes that the history lacks.
func (h *History) Configure(settings []byte, add map[string]store.State) error {
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.configureLocked(settings, add)
}

// EnsureVolume returns a live volume, which it adds, empty, if the history lacks it.
func (h *History) EnsureVolume(path string) (v *store.Volume, err error) {
	if v := h.Volume(path); v != nil {
		return v, nil
	}
	release, err := h.Claim()
	if err != nil {
		return nil, err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Volume(path) == nil {
		err = h.configureLocked(h.Info().Settings, map[string]store.State{path: {}})
	}
	return h.Volume(path), err
}

func (h *History) configureLocked(settings []byte, add map[string]store.State) error {
	next := h.nextHead()
	next.Info.Settings = settings
	var added int64
	err := h.library.writing(h.key, func(out *cas.Writer) (err error) {
		for path, state := range add {
			if _, exists := next.Info.Volumes[path]; !exists {
				if next.Info.Volumes[path], err = h.library.adopt(out, h.key, state); err != nil {
					return err
				}
				next.Unsaved, added = true, added+state.Bytes
			}
		}
		return nil
	})
	if err == nil {
		err = h.commitLocked(next, nil)
	}
	if err != nil {
		return err
	}
	charge(h.accounts, added)
	return h.openVolumesLocked()
}

// nextHead returns a copy of the head that may be changed.
func (h *History) nextHead() *head {
	next := *h.head.Load()
	volumes, journals := map[string]store.State{}, map[string]journal.Position{}
	maps.Copy(volumes, next.Info.Volumes)
	maps.Copy(journals, next.Journals)
	next.Info.Volumes, next.Journals = volumes, journals
	return &next
}

// commitLocked appends one record: the next head, and whatever else more does to it and the book.
func (h *History) commitLocked(next *head, more func(*catalog.Tx) error) error {
	if err := h.checkOpenLocked(); err != nil {
		return err
	}
	if h.replica {
		return fault.Conflict.Errorf("%s is not this host's to change; try again", next.Info.Name)
	}
	err := h.book.Update(func(tx *catalog.Tx) (err error) {
		if more != nil {
			err = more(tx)
		}
		tx.Put(tableHead, "", "", next)
		return err
	})
	if err == nil {
		h.retire(h.head.Swap(next))
		h.library.commits.Add(1)
		h.tenure.under(func() { h.tenure.commits++ })
	}
	return err
}
