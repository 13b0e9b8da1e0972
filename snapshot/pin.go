package snapshot

import "slices"

// A pin lies on the ledger of whatever needs the snapshot, so that one record makes or ends both.
const tablePin = "pin" // by history and holder: a Pin

// Pin says who keeps a snapshot.
type Pin struct {
	Holder   string `cbor:"1,keyasint"`
	Snapshot ID     `cbor:"2,keyasint"`
}

// PinFor keeps a snapshot for as long as a holder lives. The record must be
// on the ledger of the history's owner, or of its tenant.
func (l Link) PinFor(tx *LedgerTx, holder string) {
	tx.Put(tablePin, string(l.History), holder, Pin{holder, l.Snapshot})
}

// UnpinFor reverses PinFor.
func (l Link) UnpinFor(tx *LedgerTx, holder string) { tx.Delete(tablePin, string(l.History), holder) }

// Use keeps a cap from evicting a snapshot, until release or the end of this process.
func (h *History) Use(id ID) (release func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.Resolve(string(id)); err != nil {
		return nil, err
	}
	h.inUse = append(h.inUse, id)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		at := slices.Index(h.inUse, id)
		h.inUse = slices.Delete(h.inUse, at, at+1)
	}, nil
}

// sparedLocked returns the snapshots that are in use or pinned.
func (h *History) sparedLocked() (map[ID]bool, error) {
	pinned := map[ID]bool{}
	for _, id := range h.inUse {
		pinned[id] = true
	}
	for _, user := range []string{h.key.User, ""} {
		ledger, err := h.library.Ledger(h.key.Tenant, user)
		if err != nil {
			return nil, err
		}
		pins, err := ledger.Pins(h.id)
		if err != nil {
			return nil, err
		}
		for _, pin := range pins {
			pinned[pin.Snapshot] = true
		}
	}
	return pinned, nil
}

// Pins returns the pins that the ledger has on a history.
func (l *Ledger) Pins(history ID) ([]Pin, error) { return Facts[Pin](l, tablePin, string(history)) }
