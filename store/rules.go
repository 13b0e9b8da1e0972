package store

import (
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

// Rules are what a route asks of its volume.
type Rules struct {
	// MaxBytes and MaxInodes are quotas. Zero is none.
	MaxBytes, MaxInodes int64
	// Exclude has path.Match patterns for the names of files that no snapshot holds.
	Exclude []string
	// MountPoints are directories that other routes are mounted on. A restore keeps them.
	MountPoints []string
}

func (r *Rules) excludes(name string) bool {
	return slices.ContainsFunc(r.Exclude, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A malformed pattern matches nothing.
		return matched
	})
}

// Configure sets the rules, before the kernel is attached. If they ask for
// nothing new it changes nothing; new patterns cost one walk.
func (v *Volume) Configure(rules Rules) error {
	v.replacing.Lock()
	defer v.replacing.Unlock()
	indexed, err := v.exchangeRules(rules)
	if err != nil {
		return err
	}
	if !slices.Equal(indexed, rules.Exclude) {
		if err := v.indexExcluded(&rules); err != nil {
			v.mu.Lock()
			defer v.mu.Unlock()
			v.rules.Exclude = indexed
			return err
		}
	}
	for _, point := range rules.MountPoints {
		if _, err := v.MkdirAll(point); errors.Is(err, syscall.ENOTDIR) {
			return fault.Conflict.Errorf("cannot mount a route on %q, because a file or a link is in the way: remove it, or move the route", point)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// exchangeRules returns the patterns that the volume is indexed by.
func (v *Volume) exchangeRules(rules Rules) (indexed []string, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.unread && v.store.takingOver.Load() {
		v.rules.Exclude = rules.Exclude // A mounted volume keeps its patterns, so the last worker had the same.
	} else if v.unread {
		if err := v.learnPatternsLocked(); err != nil {
			return nil, err
		}
	}
	indexed, v.rules, v.unread = v.rules.Exclude, rules, false
	return indexed, nil
}

// learnPatternsLocked does without them in a takeover if they are out of reach, or an outage would end the mount.
func (v *Volume) learnPatternsLocked() (err error) {
	v.rules.Exclude, err = (&view{layers: v.layers, base: v.base}).patterns()
	if v.unread = err != nil; errors.Is(err, fault.Unreachable) && v.store.takingOver.Load() {
		return nil
	}
	return err
}

// indexExcluded lists the names that match anew, in one change.
func (v *Volume) indexExcluded(rules *Rules) error {
	_, err := v.update(Request{}, func(t *tx) error {
		t.view = v.viewLocked(true) // Starting over at each miss would make the walk quadratic.
		old, err := t.rows(volumeIno, kindExcluded)
		if err != nil {
			return err
		}
		for _, r := range old {
			t.delete(r.key)
		}
		if len(rules.Exclude) == 0 {
			t.delete(prefixKey(volumeIno, kindPatterns))
			return nil
		}
		var patterns []byte
		for _, pattern := range rules.Exclude {
			patterns = wire.AppendText(patterns, pattern)
		}
		t.put(prefixKey(volumeIno, kindPatterns), string(patterns))
		return t.scan(prefixKey(Root, kindAttr), prefixKey(t.nextIno, kindAttr), func(key, value string) bool {
			if dir, k := splitKey(key); k == kindEntry && !decodeChild(value).isDir() {
				if _, name := splitNumbered(key); rules.excludes(name) {
					t.put(Place{dir, name}.key(volumeIno, kindExcluded), "")
				}
			}
			return true
		})
	})
	return err
}

func (v *view) patterns() ([]string, error) {
	encoded, _, err := v.get(prefixKey(volumeIno, kindPatterns))
	return decodePatterns(encoded), err
}

func decodePatterns(encoded string) (patterns []string) {
	for in := (wire.Reader{Rest: encoded}); in.Rest != ""; {
		patterns = append(patterns, in.Text())
	}
	return patterns
}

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
