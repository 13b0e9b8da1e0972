package store

import (
	"sync"
	"sync/atomic"
)

// staleNames covers the time between a replacement and its invalidation. The
// kernel then still acts on old entries, and would for example move one to a
// name that is never invalidated. A change to a replaced name gets ESTALE, which
// makes the kernel look it up and try again, unless its thread has just done so.
type staleNames struct {
	// names is set and cleared under the volume's lock.
	names atomic.Pointer[map[Place]bool]
	// all is set while the names are unknown, because the worker that replaced them has died.
	all atomic.Bool
	// checked has the lookups made since.
	checked sync.Map
}

type lookupBy struct {
	Place
	thread uint32
}

func (s *staleNames) has(at Place) bool {
	names := s.names.Load()
	return names != nil && (*names)[at] || s.all.Load()
}

func (s *staleNames) noteLookup(request Request, at Place) {
	if s.has(at) {
		s.checked.Store(lookupBy{at, request.Thread}, true)
	}
}

func (s *staleNames) misleads(request Request, at Place) bool {
	// The lookup before a retry may have gone to the worker that died.
	if request.ID == 0 || !s.has(at) || request.Retry && s.all.Load() {
		return false
	}
	_, checked := s.checked.Load(lookupBy{at, request.Thread})
	return !checked
}

func (s *staleNames) begin(invalidation *Invalidation) {
	names := make(map[Place]bool, len(invalidation.Names)+len(invalidation.NewDirectories))
	for _, list := range [][]Place{invalidation.Names, invalidation.NewDirectories} {
		for _, at := range list {
			names[at] = true
		}
	}
	s.checked.Clear()
	s.names.Store(&names)
}

func (s *staleNames) end() {
	s.names.Store(nil)
	s.all.Store(false)
	s.checked.Clear()
}
