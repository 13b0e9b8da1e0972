package store

import (
	"errors"
	"math"
	"path"
	"slices"
	"strings"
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

// MkdirAll makes a directory of the symbolic owner, with any that are missing above it. It follows no link.
func (v *Volume) MkdirAll(path string) (Ino, error) {
	dir := Root
	for _, name := range components(path) {
		a, err := v.Lookup(Request{}, Place{dir, name})
		if errors.Is(err, syscall.ENOENT) {
			a.Ino, err = v.Create(Request{}, Place{dir, name}, NewInode{Mode: syscall.S_IFDIR | 0o755, UID: Owner, GID: Owner})
		} else if err == nil && !a.IsDir() {
			err = syscall.ENOTDIR
		}
		if dir = a.Ino; err != nil {
			return 0, err
		}
	}
	return dir, nil
}

func components(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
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

// Usage returns the bytes and inodes in use. Holes do not count, and shared chunks do.
func (v *Volume) Usage() (bytes, inodes int64) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.totals.bytes, v.totals.inodes
}

// Room returns how many more bytes and inodes the quotas allow, or math.MaxInt64 where there is none.
func (v *Volume) Room() (bytes, inodes int64) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	inodes = math.MaxInt64
	if v.rules.MaxInodes > 0 {
		inodes = max(0, v.rules.MaxInodes-v.totals.inodes)
	}
	return v.roomLocked(), inodes
}

func (v *Volume) roomLocked() int64 {
	room := int64(math.MaxInt64)
	if v.rules.MaxBytes > 0 {
		room = v.rules.MaxBytes - v.totals.bytes
	}
	for _, account := range v.accounts {
		room = min(room, account.Limit-account.Used.Load())
	}
	return max(0, room)
}
