package snapshot

import (
	"errors"
	"maps"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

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

func (l *Library) isOpen(id ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.histories[id] != nil
}

func (l *Library) openHistories() []*History {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.histories))
}
