package cas

import (
	"container/list"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// moment orders holds, and what happens during them. The first hold begins at 1.
type moment uint64

// holds is the work under way that may depend on blobs that nothing durable refers to.
type holds struct {
	clock atomic.Uint64

	mu      sync.Mutex
	active  list.List      // of the moments when they began, oldest first
	retired map[Ref]moment // the roots that were given up since the oldest began
}

func (h *holds) now() moment { return moment(h.clock.Load()) }

// Hold keeps from any sweep, until release, every blob that is written and every
// root that is retired from now on. So whatever its holder finds or makes stays whole.
func (s *Store) Hold() (release func()) {
	h := &s.holds
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.active.PushBack(moment(h.clock.Add(1)))
	return sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		oldest := h.active.Front() == held
		if h.active.Remove(held); h.active.Len() == 0 {
			h.retired = nil
		} else if horizon := h.horizonLocked(); oldest {
			maps.DeleteFunc(h.retired, func(_ Ref, at moment) bool { return at < horizon })
		}
	})
}

func (h *holds) horizonLocked() moment { return h.active.Front().Value.(moment) }

// horizon is horizonLocked, or with no hold a moment to come.
func (h *holds) horizon() moment {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.active.Len() == 0 {
		return h.now() + 1
	}
	return h.horizonLocked()
}

// Retire notes the roots in a CBOR value, once that can no longer be read.
func (s *Store) Retire(value []byte) {
	roots, _ := RefsIn(value) // Nobody can have decoded a malformed one.
	h := &s.holds
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.active.Len() == 0 {
		return
	}
	if h.retired == nil {
		h.retired = map[Ref]moment{}
	}
	for _, root := range roots {
		h.retired[root] = h.now()
	}
}

// Retired returns the roots that holds still keep.
func (s *Store) Retired() []Ref {
	s.holds.mu.Lock()
	defer s.holds.mu.Unlock()
	return slices.Collect(maps.Keys(s.holds.retired))
}
