package snapshot

import (
	"errors"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
)

func errAtLimit(limit int) error {
	return fault.Refused.Errorf("there are %d snapshots already, which is the limit: remove some from the host", limit)
}

// makeRoom removes and returns the oldest automatic snapshot that is not pinned, if one more would pass a limit.
func (next *head) makeRoom(tx *catalog.Tx, limit int, pins func() (map[ID]bool, error)) (*Snapshot, error) {
	if limit <= 0 || next.Kept < limit {
		return nil, nil
	}
	pinned, err := pins()
	if err != nil {
		return nil, err
	}
	for number := next.Pruned; number <= next.Made; number++ {
		var s Snapshot
		found, err := tx.Get(tableSnapshot, "", numberKey(number), &s)
		if err != nil {
			return nil, err
		}
		automatic := found && s.Name == ""
		if !automatic && number == next.Pruned {
			next.Pruned++
		}
		if automatic && !pinned[s.ID] {
			unsaved := next.Unsaved
			err = next.remove(tx, &s)
			next.Unsaved = unsaved // The snapshot being added will be the latest.
			return &s, err
		}
	}
	return nil, errAtLimit(limit)
}

// dropCompanions removes the snapshots of shared histories that only evicted
// snapshots linked to. Otherwise a sandbox could pass its cap through its memories.
func (h *History) dropCompanions() {
	h.mu.Lock()
	evicted := h.evicted
	h.evicted = nil
	h.mu.Unlock()
	for _, s := range evicted {
		for _, link := range s.Linked {
			if err := h.dropCompanion(link); err != nil && !errors.Is(err, fault.NotFound) {
				h.library.options.Log.Warn("an unused snapshot stays", "history", link.History, "error", err)
			}
		}
	}
}

func (h *History) dropCompanion(link Link) error {
	shared, err := h.library.reference(link.History)
	if err != nil {
		return err
	}
	defer shared.unreference()
	// The latest stays, because a snapshot that is being made may link to it.
	companion, err := shared.Resolve(string(link.Snapshot))
	if err != nil || companion.For != h.id || companion.ID == shared.Info().Latest {
		return err
	}
	h.mu.Lock()
	remaining, err := h.Log()
	h.mu.Unlock()
	for _, s := range remaining {
		for _, other := range s.Linked {
			if other == link {
				return nil
			}
		}
	}
	if err != nil {
		return err
	}
	return shared.RemoveSnapshot(companion.ID, "")
}

// Pin keeps a snapshot from going with the capped one that caused it, because something else now depends on it.
func (h *History) Pin(id ID) error {
	if s, err := h.Resolve(string(id)); err != nil || s.For == "" {
		return err
	}
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	s, err := h.Resolve(string(id))
	if err != nil || s.For == "" {
		return err
	}
	s.For = ""
	return h.commitLocked(h.nextHead(), func(tx *catalog.Tx) error {
		tx.Put(tableSnapshot, "", numberKey(s.Number), s)
		return nil
	})
}
