package snapshot

import (
	"cmp"
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
)

// A takeover begins with a snapshot of what it recovered. That is where the two hosts
// parted, so the loser's fork comes from it, and merging the fork brings just the unsent work.
const (
	tableRecovered = "recovered" // the last takeover's
	reasonTakeover = "takeover"
)

type recovered struct {
	// Segment is the number of the one that took over.
	Segment  uint64 `cbor:"1,keyasint"`
	Snapshot ID     `cbor:"2,keyasint"`
}

// keepRecovered does not fail the takeover, which has happened.
func (h *History) keepRecovered(segment uint64) {
	_, err := h.Snapshot(Request{Reason: reasonTakeover, Also: func(tx *LedgerTx, s *Snapshot) {
		tx.Put(tableRecovered, "", "", recovered{segment, s.ID})
	}})
	if err := cmp.Or(err, h.send(false)); err != nil {
		h.library.options.Log.Warn("cannot send the snapshot of a takeover", "history", h.id, "code", fault.KindOf(err))
	}
}

// recoveredBy returns the snapshot of a takeover, or nil if the bucket does not have it.
func (h *History) recoveredBy(takeover cluster.Stamp) (*Snapshot, error) {
	theirs, err := h.book.Unseen()
	if err != nil {
		return nil, err
	}
	snapshots, err := (&holding{facts: theirs}).snapshots()
	for fact := range theirs.Group(tableRecovered, "") {
		var last recovered
		err = cmp.Or(err, catalog.Unmarshal(fact.Value, &last))
		if i := slices.IndexFunc(snapshots, func(s Snapshot) bool { return last == recovered{takeover.Number, s.ID} }); i >= 0 {
			return &snapshots[i], err
		}
	}
	return nil, err
}

// lastSent returns the snapshot that the unsent ones follow, or nil.
func (h *History) lastSent(unsent []Snapshot) (*Snapshot, error) {
	link := h.head.Load().Parent
	for _, s := range slices.Backward(unsent) {
		if link != nil && *link == *s.link() {
			if link = nil; len(s.Parents) > 0 {
				link = &s.Parents[0]
			}
		}
	}
	if link == nil {
		return nil, nil
	}
	s, err := h.library.Snapshot(*link)
	if errors.Is(err, fault.NotFound) {
		return nil, nil
	}
	return &s, err
}
