package snapshot

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"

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

// Info describes the history as of its last record. The caller must not change its maps.
func (h *History) Info() Info { return h.head.Load().Info }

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

// Get decodes a fact of the history's stream into value and reports whether there is one.
func (h *History) Get(table, group, key string, value any) (bool, error) {
	return h.book.Get(table, group, key, value)
}
