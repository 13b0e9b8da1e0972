package snapshot

import (
	"cmp"
	"errors"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
)

// fenceRemoval ends a history's stream, so that no host can go on with it. Until done, it is not tended.
func (l *Library) fenceRemoval(name Name) (id ID, done func(), err error) {
	if l.remote == nil {
		return "", func() {}, nil
	}
	if l.isBranched(name) {
		return "", nil, fault.Refused.Errorf("%s cannot be removed in a home with a remote, since each host has a branch; delete the files instead", name)
	}
	if id, err = l.find(name); err != nil {
		return "", nil, err
	}
	h, err := l.reference(id)
	if err != nil {
		return "", nil, err
	}
	t := &h.tenure
	t.attending.Lock()
	done = func() {
		h.untendIfDone()
		t.attending.Unlock()
		h.unreference()
	}
	if err := h.endStream(); err != nil {
		done()
		return "", nil, err
	}
	return id, done, nil
}

func (h *History) endStream() error {
	t := &h.tenure
	t.sending.Lock()
	defer t.sending.Unlock()
	t.changing.Lock()
	defer t.changing.Unlock()
	if h.acquired.Load() > 0 {
		return ErrInUse
	}
	if _, err := h.take(cluster.Removed, false); err != nil || !h.isHeld() {
		return err
	}
	left, err := h.leave(cluster.Removed)
	if !left && err == nil {
		err = ErrInUse
	}
	return err
}

// ErrInUse refuses to remove a history that is open on this host.
var ErrInUse = fault.Conflict.Errorf("it is in use: unmount it first")

// Remove deletes a history with its snapshots. Its forks go on, and its blobs stay in their packs.
func (l *Library) Remove(name Name) error { return l.RemoveOnce(name, "", nil) }

// RemoveOnce is Remove, and notes the outcome in the tenant's ledger with the removal.
func (l *Library) RemoveOnce(name Name, once Once, outcome any) error {
	fenced, done, err := l.fenceRemoval(name)
	if err != nil {
		return err
	}
	defer done()
	if err := l.lockNaming(); err != nil {
		return err
	}
	defer l.naming.Unlock()
	id, err := l.find(name)
	if err != nil {
		return err
	}
	if fenced != "" && id != fenced {
		return name.missing()
	}
	h, err := l.referenceDamaged(id)
	if err != nil {
		return err
	}
	defer h.unreference()
	accounts, err := l.accountsLocked(h.key)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.acquired.Load() > 0 {
		return ErrInUse
	}
	err = l.ledgerOf(l.ring.TenantOf(h.key)).Update(func(tx *LedgerTx) error {
		// Another host may have removed it, and given the name to another.
		if found, err := tx.Get(tableBirth, "", string(id), new(birth)); err != nil || !found {
			return cmp.Or(err, name.missing())
		}
		tx.Delete(tableName, string(name.Kind), name.Name)
		tx.Delete(tableBirth, "", string(id))
		tx.Delete(tableDisposable, "", string(id))
		once.Note(tx, outcome)
		return nil
	})
	if err != nil {
		return err
	}
	// The record above is the removal. The rest only frees space.
	err = errors.Join(h.closeLocked(), h.book.Destroy())
	for path, state := range cmp.Or(h.head.Load(), &head{}).Info.Volumes {
		charge(accounts, -state.Bytes)
		err = errors.Join(err, journal.Remove(l.journals, h.volumeID(path), h.key))
	}
	if err != nil {
		l.options.Log.Warn("a removed history left files behind", "history", id, "error", err)
	}
	return nil
}
