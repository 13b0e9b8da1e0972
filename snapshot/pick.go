package snapshot

import (
	"bytes"
	"slices"
)

// Picks are in every record of their history, so they are bounded.
const (
	maxPicks     = 32
	maxPickScope = 4 << 10
)

// Pick is a part of a snapshot's changes that a volume has merged without the rest.
// The snapshot is no ancestor, but the next merge must not bring that part again.
type Pick struct {
	From Link `cbor:"1,keyasint"`
	// Number is From's.
	Number uint64 `cbor:"2,keyasint"`
	Volume string `cbor:"3,keyasint"`
	// Scope is the caller's own description of the part.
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

// addPicks also drops the picks that the added ones or the ancestry have overtaken.
func (d *descent) addPicks(added []Pick) {
	kept := slices.DeleteFunc(slices.Clone(d.Picks), func(old Pick) bool { return slices.ContainsFunc(added, old.repeats) })
	kept = slices.DeleteFunc(append(kept, added...), func(p Pick) bool { return d.Ancestry.Has(p.From.History, p.Number) })
	d.Picks = kept[max(0, len(kept)-maxPicks):]
}

func (p Pick) repeats(other Pick) bool {
	return p.From.History == other.From.History && p.Volume == other.Volume && bytes.Equal(p.Scope, other.Scope)
}
