package snapshot

import (
	"bytes"
	"slices"

	"github.com/loamfs/loam/store"
)

// Picks are in every record of their history, so they are bounded.
const (
	maxPicks     = 32
	maxPickScope = 4 << 10
)

// Pick is a part of a snapshot's changes that a volume has merged without the rest.
// That makes the snapshot no ancestor, but the next merge must not bring that part again.
type Pick struct {
	From Link `cbor:"1,keyasint"`
	// Number is From's.
	Number uint64 `cbor:"2,keyasint"`
	Volume string `cbor:"3,keyasint"`
	// Scope is the caller's own description of the part. Nil is all of one volume.
	Scope []byte `cbor:"4,keyasint"`
}

// Picks returns those of the live state, oldest first.
func (h *History) Picks() []Pick { return h.head.Load().Descent.Picks }

// Picked notes that a route has merged a part of a snapshot.
func (e *Edit) Picked(route string, from Snapshot, scope []byte) {
	if v := e.volumes[route]; len(scope) <= maxPickScope {
		v.history.picks = append(v.history.picks, Pick{*from.link(), from.Number, v.name, scope})
	}
}

// picksFor returns the picks that go with those of a fork's first volumes that are the snapshot's.
func (s *Snapshot) picksFor(volumes map[string]store.State) (picks []Pick) {
	for _, p := range s.Picks {
		for name, state := range volumes {
			// A history's only volume has another name in a sandbox.
			if state == s.Volumes[p.Volume] && (name == p.Volume || len(s.Volumes) == 1 && !state.Root.IsZero()) {
				picks = append(picks, Pick{p.From, p.Number, name, p.Scope})
			}
		}
	}
	return picks
}

// picksAfterRewind takes the new parent's picks for the volumes that come from it, and keeps the others'.
func (h *editedHistory) picksAfterRewind(live []Pick) []Pick {
	rewound := func(p Pick) bool {
		return slices.ContainsFunc(h.volumes, func(v *editedVolume) bool { return v.rewound && v.name == p.Volume })
	}
	taken := slices.DeleteFunc(slices.Clone(h.parent.Picks), func(p Pick) bool { return !rewound(p) })
	return append(taken, slices.DeleteFunc(slices.Clone(live), rewound)...)
}

// addPicks also drops the picks that the added ones have overtaken.
func (d *descent) addPicks(added []Pick) {
	kept := slices.DeleteFunc(slices.Clone(d.Picks), func(old Pick) bool { return slices.ContainsFunc(added, old.repeats) })
	kept = append(kept, added...)
	d.Picks = kept[max(0, len(kept)-maxPicks):]
}

func (p Pick) repeats(other Pick) bool {
	return p.From.History == other.From.History && p.Volume == other.Volume && bytes.Equal(p.Scope, other.Scope)
}
