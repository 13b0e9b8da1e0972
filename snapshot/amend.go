package snapshot

import (
	"errors"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/store"
)

// writerPatience is how long an amendment waits for a file's writers to close it.
const writerPatience = 2 * time.Second

// Amendment is a change to a few files of one live volume. Unlike a Rewrite it
// takes no undo snapshot, and it sees and may change the excluded files.
type Amendment struct {
	// Volume is its path in the history, and Route is what errors call it.
	Volume, Route string
	// Reads names the file, if any, whose new content depends on the old. No write to it is lost:
	// one that the amendment cannot include or put off makes it fail with store.ErrBeingWritten.
	Reads string
	// Edit changes a draft of the volume, while writes to the volume wait. If it fails nothing changes.
	Edit func(draft *store.Volume) error
	// Once has Outcome's value noted in the amendment's record.
	Once    Once
	Outcome func(stillOpen []string) any
}

// Amend changes a live volume, mounted or not, all at once and durably. When it returns, no open or
// listing sees the earlier state. It returns the paths of the replaced files that a process holds.
func (h *History) Amend(a Amendment) (stillOpen []string, err error) {
	release, err := h.Claim()
	if err != nil {
		return nil, err
	}
	defer release()
	e := &Edit{owner: h, volumes: map[string]*editedVolume{}}
	defer func() { err = errors.Join(err, e.end()) }()
	if err := e.begin(h, []string{a.Volume}); err != nil {
		return nil, err
	}
	v := e.volumes[a.Volume]
	v.route, v.replacement.Exact = a.Route, true
	if err := v.reserve(a.Reads, writerPatience); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	edit := func() error {
		draft, err := e.Draft(a.Volume)
		if err != nil {
			return err
		}
		return a.Edit(draft.Volume)
	}
	// The name may have been given to another file meanwhile.
	confirm := func() error { return v.reserve(a.Reads, 0) }
	for _, step := range []func() error{h.checkOpenLocked, e.holdLocked, confirm, edit, e.plan} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	var done Rewritten
	e.describe(&done)
	return done.StillOpen, e.commitLocked(Link{}, func(tx *catalog.Tx) { a.Once.Note(tx, a.Outcome(done.StillOpen)) })
}

func (v *editedVolume) reserve(name string, patience time.Duration) error {
	if name == "" {
		return nil
	}
	file, err := v.volume.Resolve(name, false)
	if err != nil {
		return err
	}
	return v.replacement.Reserve(file.Ino, patience)
}
