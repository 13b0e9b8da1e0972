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

// Use keeps a snapshot from a cap and from expiry, until release or the end of this process.
func (h *History) Use(id ID) (release func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.Resolve(string(id)); err != nil {
		return nil, err
	}
	h.using.Lock()
	defer h.using.Unlock()
	h.inUse = append(h.inUse, id)
	return func() {
		h.using.Lock()
		defer h.using.Unlock()
		at := slices.Index(h.inUse, id)
		h.inUse = slices.Delete(h.inUse, at, at+1)
	}, nil
}

func (h *History) inUseNow() []ID {
	h.using.Lock()
	defer h.using.Unlock()
	return slices.Clone(h.inUse)
}

// spared returns the snapshots that are pinned, or in use on any host. Under mu, no Use can be added to them.
func (h *History) spared() (map[ID]bool, error) {
	l, ids := h.library, h.inUseNow()
	for _, user := range slices.Compact([]string{h.key.User, ""}) {
		ledger := l.FindLedger(h.key.Tenant, user)
		if ledger == nil {
			return nil, h.Info().Name.missing()
		}
		pins, err := ledger.Pins(h.id)
		if err != nil {
			return nil, err
		}
		for _, pin := range pins {
			ids = append(ids, pin.Snapshot)
		}
	}
	if l.remote != nil {
		u, err := h.use(l.ledgerOf(h.key))
		if err != nil {
			return nil, err
		}
		for _, mounts := range u.shownBesides(l.remote.Self.ID) {
			ids = append(ids, mounts.Snapshots...)
		}
	}
	spared := map[ID]bool{}
	for _, id := range ids {
		spared[id] = true
	}
	return spared, nil
}

// Pins returns the pins that the ledger has on a history.
func (l *Ledger) Pins(history ID) ([]Pin, error) { return Facts[Pin](l, tablePin, string(history)) }
