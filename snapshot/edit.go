package snapshot

import (
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// Edit gathers what a rewrite does. Its methods take only the rewrite's routes.
type Edit struct {
	owner     *History
	with      map[string]*History
	histories []*editedHistory // the owner's first
	volumes   map[string]*editedVolume
}

// editedHistory is one history's part in a rewrite.
type editedHistory struct {
	*History
	volumes        []*editedVolume
	out            *cas.Writer
	parent, merged *Snapshot
	picks          []Pick
	agreed         *agreement
}

// editedVolume is one route's part in a rewrite.
type editedVolume struct {
	history     *editedHistory
	route, name string // in the sandbox, and in its history
	volume      *store.Volume
	replacement *store.Replacement
	live        store.State
	draft       *store.Draft
	next        *store.State // nil if it stays as it is
	rewound     bool
}

// Live returns a volume as the undo snapshot will hold it.
func (e *Edit) Live(route string) store.State { return e.volumes[route].live }

// Adopt returns a state as the route's owner may hold it. Another user's data is copied.
func (e *Edit) Adopt(route string, state store.State) (store.State, error) {
	h := e.volumes[route].history
	return h.library.adopt(h.out, h.key, state)
}

// Set replaces a whole volume.
func (e *Edit) Set(route string, state store.State) error {
	state, err := e.Adopt(route, state)
	e.volumes[route].next, e.volumes[route].draft = &state, nil
	return err
}

// Draft returns a draft that starts as the live volume, and that the volume will become.
func (e *Edit) Draft(route string) (store.Draft, error) {
	v := e.volumes[route]
	if v.draft == nil {
		d, err := v.history.library.store.Draft(v.history.out, v.live)
		if err != nil {
			return d, err
		}
		v.draft = &d
	}
	return *v.draft, nil
}

// Rewind makes a snapshot the parent of the route's history, in place of the undo snapshot.
func (e *Edit) Rewind(route string, parent Snapshot) {
	v := e.volumes[route]
	v.history.parent, v.rewound = &parent, true
}

// Merged gives the route's history a second parent.
func (e *Edit) Merged(route string, parent Snapshot) { e.volumes[route].history.merged = &parent }

func (h *editedHistory) changed() []*editedVolume {
	return slices.DeleteFunc(slices.Clone(h.volumes), func(v *editedVolume) bool { return v.next == nil })
}

// finishWithinQuota lets a history go back to a snapshot of its own whatever the
// quota is today, so that an undo is always possible.
func (h *editedHistory) finishWithinQuota() error {
	var total int64
	for _, v := range h.volumes {
		if v.draft != nil {
			state, err := v.draft.Finish()
			if v.next = &state; err != nil {
				return err
			}
		}
		if v.next == nil || h.parent != nil && h.parent.History == h.id {
			continue
		}
		bytes, inodes := v.volume.Room()
		if v.next.Inodes-v.live.Inodes > inodes {
			return fault.Refused.Errorf("%d more files would pass the quota of %s: remove some, or raise it", v.next.Inodes-v.live.Inodes, v.route)
		}
		growth := v.next.Bytes - v.live.Bytes
		total += growth
		overAccount := slices.ContainsFunc(h.accounts, func(a *store.Account) bool { return total > 0 && a.Used.Load()+total > a.Limit })
		if growth > bytes || overAccount {
			return fault.Refused.Errorf("%s more would pass the quota of %s: remove something, or raise it", humanize.IBytes(uint64(max(growth, total))), v.route)
		}
	}
	return nil
}

// headAfter returns the head as the rewrite leaves it.
func (h *editedHistory) headAfter() *head {
	next := h.nextHead()
	for _, v := range h.changed() {
		next.Info.Volumes[v.name], next.Info.Changed, next.Unsaved = *v.next, time.Now(), true
	}
	if h.agreed != nil {
		next.Descent.Agreed = h.agreed
	}
	if h.parent != nil {
		next.Parent, next.Descent.Ancestry, next.Unsaved = h.parent.link(), h.parent.Ancestry, true
		next.Descent.Picks = h.picksAfterRewind(next.Descent.Picks)
	}
	if h.merged != nil && !next.Descent.Ancestry.Has(h.merged.History, h.merged.Number) {
		next.Descent.Merged, next.Descent.Ancestry, next.Unsaved = h.merged.link(), next.Descent.Ancestry.join(h.merged.Ancestry), true
	}
	next.Descent.addPicks(h.picks)
	next.Unsaved = next.Unsaved || len(h.picks) > 0
	return next
}

func (h *editedHistory) install() {
	for _, v := range h.changed() {
		v.replacement.Install()
	}
}
