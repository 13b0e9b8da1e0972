package snapshot

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// found uploads what a home held before it had a remote. No other host can join
// meanwhile, and the next start repeats whatever was interrupted.
func (l *Library) found() error {
	l.options.Log.Info("uploading this home to its remote")
	err := l.ring.DepositAll()
	if err == nil {
		err = cmp.Or(l.remote.Erase(l.ring.ErasedOwners()), l.flush())
	}
	if err == nil {
		err = inParallel(l.ring.All(), func(key *keys.Key) error {
			book := l.ledgerOf(key).book
			if _, unsent, err := book.Unsent(); !unsent {
				return err
			}
			return book.Push(cluster.Free, nil)
		})
	}
	for _, key := range l.ring.All() {
		if err == nil && key.User == "" {
			err = l.foundHistories(key)
		}
	}
	if err == nil {
		err = l.remote.Founded()
	}
	if err != nil {
		return fmt.Errorf("this home is not all in %s yet, and the next start goes on with that: %w", l.remote.URL(), err)
	}
	return nil
}

func (l *Library) foundHistories(tenant *keys.Key) error {
	births, err := Facts[birth](l.ledgerOf(tenant), tableBirth, "")
	if err != nil {
		return err
	}
	return inParallel(births, func(b birth) error {
		h, err := l.AcquireID(b.ID)
		if errors.Is(err, keys.ErrErased) {
			return nil
		} else if errors.Is(err, fault.Damaged) {
			l.options.Log.Error("a damaged history is not uploaded until it is repaired", "history", b.ID, "error", err)
			return nil
		} else if err != nil {
			return err
		}
		defer h.Release()
		if l.isBranched(h.Info().Name) {
			if err := h.becomeBranch(); err != nil {
				return err
			}
		}
		// The claim takes in a journal that a crash left.
		release, err := h.Claim()
		if err != nil {
			return err
		}
		release()
		return h.Sync("")
	})
}

// becomeBranch makes a shared volume this host's branch of it.
func (h *History) becomeBranch() error {
	l, name := h.library, h.Info().Name
	group, key := l.filing(name)
	err := l.ledgerOf(l.ring.TenantOf(h.key)).Update(func(tx *LedgerTx) error {
		tx.Delete(tableName, string(name.Kind), name.Name)
		tx.Put(tableName, group, key, h.id)
		return nil
	})
	if err != nil {
		return err
	}
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	next := h.nextHead()
	next.Info.Host = l.remote.Self.ID
	return h.commitLocked(next, nil)
}
