package snapshot

import (
	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/store"
)

// Subtree is a file or a directory of a state that has no excluded files.
type Subtree struct {
	State store.State
	Path  string
}

// ExtractAll is Extract for many parts of one owner's states, with one sync. Chunks
// are shared if the results are for that owner too, and copied if they are for another.
func (l *Library) ExtractAll(from, to *Ledger, parts []Subtree) ([]store.State, error) {
	states := make([]store.State, len(parts))
	err := l.writing(from.key, func(out *cas.Writer) (err error) {
		for i := 0; err == nil && i < len(parts); i++ {
			states[i], err = l.store.Extract(out, parts[i].State, parts[i].Path)
		}
		return err
	})
	if err != nil || from == to {
		return states, err
	}
	return states, l.writing(to.key, func(out *cas.Writer) (err error) {
		for i := 0; err == nil && i < len(states); i++ {
			states[i], err = l.adopt(out, to.key, states[i])
		}
		return err
	})
}

// Extract returns a directory of a state as a volume of its own, or a volume
// with one file as "content". It shares every chunk, and leaves out excluded files.
func (l *Library) Extract(state store.State, path string) (extracted store.State, err error) {
	key, err := l.ring.Of(state.Root.Owner())
	if err != nil {
		return extracted, err
	}
	err = l.writing(key, func(out *cas.Writer) error {
		if state, _, err = l.store.Clean(out, state); err == nil {
			extracted, err = l.store.Extract(out, state, path)
		}
		return err
	})
	return extracted, err
}

// Clean returns a live state as a snapshot would hold it: without excluded and unlinked files.
func (l *Library) Clean(live store.State) (clean store.State, err error) {
	key, err := l.ring.Of(live.Root.Owner())
	if err != nil {
		return clean, err
	}
	err = l.writing(key, func(out *cas.Writer) (err error) {
		clean, _, err = l.store.Clean(out, live)
		return err
	})
	return clean, err
}
