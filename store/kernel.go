package store

import (
	"sync"
	"sync/atomic"

	"github.com/loamfs/loam/internal/fault"
)

// Kernel is the cache in front of a mounted volume.
type Kernel interface {
	// Knows reports whether the kernel may still name an inode in a request.
	Knows(Ino) bool
	// IsOpen reports whether a process has a file open.
	IsOpen(Ino) bool
	// IsOpenToWrite reports whether one has it open for writing.
	IsOpenToWrite(Ino) bool
	// Flush returns once the stores made so far through shared mappings have been written.
	Flush() error
	// NewNotifier prepares to tell the kernel of a replacement.
	NewNotifier() (Notifier, error)
}

// Notifier carries one Invalidation to the kernel.
type Notifier interface {
	// Arm hands over the invalidation. From then on it is delivered even if this process dies.
	Arm(*Invalidation) error
	// Fire delivers it, and waits for that.
	Fire() error
}

// Invalidation is what the kernel must forget after a replacement, in this order.
type Invalidation struct {
	// Directories may have a lookup or a listing in flight whose answer is out of date.
	Directories []Ino
	// Names now point elsewhere. NewDirectories pointed nowhere, and now to a
	// directory that a process may enter before the kernel is told.
	Names, NewDirectories []Place
	// Listings have other entries, and Attributes other attributes.
	Listings, Attributes []Ino
}

// Attach puts a kernel in front of the volume. There can be only one, since a
// second would not see the first one's changes.
func (v *Volume) Attach(kernel Kernel) error {
	v.attachment.Lock()
	defer v.attachment.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.kernel != nil {
		return fault.Conflict.Errorf("the volume is already mounted: bind that mount instead")
	}
	v.kernel = kernel
	v.recall.begin(v.store, v.base)
	return nil
}

// Detach waits for any work that needs the kernel to be served, calls stop, and forgets the kernel.
func (v *Volume) Detach(stop func()) {
	v.attachment.Lock()
	defer v.attachment.Unlock()
	stop()
	v.recall.end(v.store)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.kernel = nil
}

// Flush collects the stores made through shared mappings. They arrive as writes,
// so the caller must not hold anything that a seal needs.
func (v *Volume) Flush() error {
	v.attachment.RLock()
	defer v.attachment.RUnlock()
	if v.kernel == nil {
		return nil
	}
	return v.kernel.Flush()
}

func (v *view) orphans() ([]Ino, error) {
	places, err := v.places(volumeIno, kindOrphan)
	orphans := make([]Ino, len(places))
	for i, place := range places {
		orphans[i] = place.Dir // An orphan's key has its number where a name's has the directory.
	}
	return orphans, err
}

// Reclaim frees those of the inodes that are orphans and that the kernel has forgotten.
func (v *Volume) Reclaim(inos ...Ino) error {
	reclaimable := func(view view, ino Ino) (bool, error) {
		_, isOrphan, err := view.get(orphanKey(ino))
		return isOrphan && (v.kernel == nil || !v.kernel.Knows(ino)), err
	}
	for _, ino := range inos {
		// Most are not orphans, and must not wait for a restore or a seal as a change would.
		ok, err := read(v, func(view view) (bool, error) { return reclaimable(view, ino) })
		if ok {
			_, err = v.update(Request{}, func(t *tx) error {
				if ok, err := reclaimable(t.view, ino); !ok {
					return err
				}
				a, err := t.attr(ino)
				if err != nil {
					return err
				}
				t.dropOrphan(ino)
				return t.free(&a)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ReclaimAll is Reclaim for every orphan. No request may be in hand, or it could free a file that is just being made.
func (v *Volume) ReclaimAll() error {
	orphans, err := read(v, func(view view) ([]Ino, error) { return view.orphans() })
	if err != nil {
		return err
	}
	return v.Reclaim(orphans...)
}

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
