package store

// Inspect is View for a state that stands in for a live volume. It knows the
// patterns that the state is indexed by, so that Configure need not walk it.
func (s *Store) Inspect(state State) *Volume {
	v := s.newVolume(state)
	v.rules.Exclude, _ = (&view{layers: v.layers, base: v.base}).patterns() // Whoever reads it meets the failure again.
	return v
}

// Inherit gives a volume that nobody uses yet the limits and mount points of the one that it takes the place of.
func (v *Volume) Inherit(old *Volume) {
	old.mu.RLock()
	rules := old.rules
	old.mu.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	rules.Exclude = v.rules.Exclude
	v.rules = rules
}

// DirtyBytes returns the size of all changes that are not sealed.
func (s *Store) DirtyBytes() int64 { return s.dirty.Load() }
