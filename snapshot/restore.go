package snapshot

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/store"
)

// Restored is the result of a restore.
type Restored struct {
	// Undo holds the state just before.
	Undo Snapshot
	// StillOpen has the paths of the replaced files that a process holds.
	StillOpen []string
}

// rewind is one history's part in a restore.
type rewind struct {
	history *History
	route   string // where a drive is attached
	target  Snapshot
	// replacements are by the volume's own route path.
	replacements map[string]*store.Replacement
	next         *head
}

// Restore makes the live volumes equal to a snapshot's, mounted or not. Drives in
// with go back to the snapshots that it names for their routes. When it returns,
// no open or listing sees the earlier state. The limit is a Request.Limit for the undo snapshot.
func (h *History) Restore(target Snapshot, with map[string]*History, limit int) (result Restored, err error) {
	histories := h.inLockOrder(with)
	rewinds, err := planRewinds(histories, target, with)
	if err == nil {
		err = flush(histories)
	}
	if err != nil {
		return result, err
	}
	defer h.dropCompanions()
	defer func() {
		for _, r := range rewinds {
			for volume, replacement := range r.replacements {
				err = errors.Join(err, replacement.End())
				for _, open := range replacement.StillOpen {
					result.StillOpen = append(result.StillOpen, path.Join(r.route, volume, open))
				}
			}
		}
		slices.Sort(result.StillOpen)
	}()
	for _, r := range rewinds {
		if err := r.begin(); err != nil {
			return result, err
		}
	}
	result.Undo, err = h.replace(histories, rewinds, Request{Reason: "restore", Limit: limit, With: with})
	return result, err
}

func planRewinds(histories []*History, target Snapshot, with map[string]*History) ([]*rewind, error) {
	rewinds := []*rewind{{history: histories[0], target: target}}
	for _, drive := range histories[1:] {
		for route, link := range target.Linked {
			if with[route] == drive && link.History == drive.id {
				linked, err := drive.Resolve(string(link.Snapshot))
				if err != nil {
					return nil, fmt.Errorf("rewind %s: %w", route, err)
				}
				rewinds = append(rewinds, &rewind{history: drive, route: route, target: linked})
				break
			}
		}
	}
	return rewinds, nil
}

// begin leaves alone a volume whose route was added after the snapshot.
func (r *rewind) begin() error {
	r.replacements = map[string]*store.Replacement{}
	for _, route := range slices.Sorted(maps.Keys(r.target.Volumes)) {
		if v := r.history.Volume(route); v != nil {
			replacement, err := v.Replace()
			if err != nil {
				return err
			}
			r.replacements[route] = replacement
		}
	}
	return nil
}

// replace holds all changes from the undo snapshot to the switch, so that none falls between them.
func (h *History) replace(histories []*History, rewinds []*rewind, undoRequest Request) (Snapshot, error) {
	for _, each := range histories {
		each.mu.Lock()
		defer each.mu.Unlock()
	}
	for _, r := range rewinds {
		for _, replacement := range r.replacements {
			replacement.Hold()
		}
	}
	c, linked, err := h.cutWithLocked(histories, undoRequest)
	if err != nil {
		return Snapshot{}, err
	}
	undo, err := c.snapshot(undoRequest, linked)
	if err != nil {
		return Snapshot{}, err
	}
	for _, r := range rewinds {
		if err := r.plan(); err != nil {
			return Snapshot{}, err
		}
	}
	for _, r := range slices.Backward(rewinds) {
		if err := r.history.commitLocked(r.next, nil); err != nil {
			return Snapshot{}, err
		}
		for _, replacement := range r.replacements {
			replacement.Install()
		}
	}
	return undo, nil
}

func (r *rewind) plan() error {
	h := r.history
	r.next = h.nextHead()
	r.next.Parent, r.next.Unsaved, r.next.Info.Changed = r.target.link(), true, time.Now()
	return h.library.writing(h.key, func(out *cas.Writer) error {
		for route, replacement := range r.replacements {
			target, err := h.library.adopt(out, h.key, r.target.Volumes[route])
			if err != nil {
				return err
			}
			if r.next.Info.Volumes[route], err = replacement.Plan(out, target); err != nil {
				return err
			}
		}
		return nil
	})
}
