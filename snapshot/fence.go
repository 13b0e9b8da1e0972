package snapshot

import (
	"cmp"
	"errors"
	"time"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// A host that has lost a sandbox finds out at its next segment. But artifacts go on their owner's
// ledger, where a write that was held up could still land. So a takeover first leaves a fence there.
const tableFence = "fence" // by history: a fence

type fence struct {
	// Number is the segment that the takeover was about to write. A holder that has got so far has outrun it.
	Number uint64 `cbor:"1,keyasint"`
	Host   string `cbor:"2,keyasint"`
}

// fenceLedgers precedes the segment that follows a stamp.
func (h *History) fenceLedgers(after cluster.Stamp) error {
	if after.Tenure != cluster.Held || h.Info().Name.Kind != Sandbox {
		return nil
	}
	l := h.library
	return inParallel([]*keys.Key{h.key, l.ring.TenantOf(h.key)}, func(owner *keys.Key) error {
		return l.ledgerOf(owner).Update(func(tx *LedgerTx) error {
			var standing fence
			_, err := tx.Get(tableFence, "", string(h.id), &standing)
			if standing.Number <= after.Number {
				tx.Put(tableFence, "", string(h.id), fence{after.Number + 1, l.remote.Self.Name})
			}
			return err
		})
	})
}

// CheckNotFenced refuses a record of a ledger that would publish from a sandbox, or
// from a snapshot of it, that another host has taken from this one.
func (h *History) CheckNotFenced(tx *LedgerTx, source ID) error {
	if h.library.remote == nil {
		return nil
	}
	held := h.isHeld()
	stamp, _, stampErr := h.book.Stamp()
	var standing fence
	_, err := tx.Get(tableFence, "", string(h.id), &standing)
	if err := cmp.Or(stampErr, err); err != nil {
		return err
	}
	if held && standing.Number > stamp.Number {
		h.doubt()
		return fault.Conflict.Errorf("host %q has taken over %s, or is about to, so nothing was published", standing.Host, h.Info().Name)
	}
	if source == "" {
		return nil
	}
	return h.CheckKept(source)
}

// CheckNotRescued fails with ErrLost if unsent work has become a fork since a moment. That can
// happen as soon as the last writer has gone, and Send then finds nothing to send.
func (h *History) CheckNotRescued(since time.Time) error {
	r, name := h.library.remote, h.Info().Name
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fenced := range r.fenced {
		if fenced.Name == name && fenced.Fork != (Name{}) && !fenced.Time.Before(since) {
			return fenced.err()
		}
	}
	return nil
}

// CheckKept fails if a snapshot has gone, as one does that was unsent at a takeover.
func (h *History) CheckKept(id ID) error {
	_, err := h.Resolve(string(id))
	if errors.Is(err, fault.NotFound) {
		return fault.Conflict.Errorf("snapshot %s was removed from %s, or another host took that over; \"loam status\" names the fork that has it then", id, h.Info().Name)
	}
	return err
}
