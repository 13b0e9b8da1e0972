package snapshot

import (
	"maps"
	"slices"

	"github.com/loamfs/loam/store"
)

// descent is where a history's live state comes from, besides its parent.
type descent struct {
	Ancestry Ancestry `cbor:"1,keyasint,omitempty"`
	// Merged is the next snapshot's second parent.
	Merged    *Link      `cbor:"2,keyasint,omitempty"`
	ForkPoint *forkPoint `cbor:"3,keyasint,omitempty"`
	Prepared  *prepared  `cbor:"4,keyasint,omitempty"`
}

// forkPoint is what a fork began with. The fork holds it, so that it can be
// compared and merged after its origin has gone.
type forkPoint struct {
	// Number is the origin's.
	Number  uint64                 `cbor:"1,keyasint"`
	Volumes map[string]store.State `cbor:"2,keyasint"`
	// Exact says that it has all of the origin's volumes, and no manifest changed them.
	Exact bool `cbor:"3,keyasint,omitempty"`
}

// prepared is a shared history's part in a sandbox's rewrite. It takes effect
// if, and only if, the sandbox's stream names Undo as its decision for this history.
type prepared struct {
	Undo     Link        `cbor:"1,keyasint"`
	State    store.State `cbor:"2,keyasint"`
	Parent   *Link       `cbor:"3,keyasint,omitempty"`
	Merged   *Link       `cbor:"4,keyasint,omitempty"`
	Ancestry Ancestry    `cbor:"5,keyasint,omitempty"`
}

// firstDescent is that of a new history, whose volumes are the spec's under its owner's key.
func (l *Library) firstDescent(spec Spec, volumes map[string]store.State) (descent, error) {
	if spec.Origin == nil {
		return descent{}, nil
	}
	origin, err := l.Snapshot(*spec.Origin)
	point := &forkPoint{Number: origin.Number, Volumes: maps.Clone(volumes), Exact: true}
	delete(point.Volumes, TranscriptVolume)
	given := slices.Collect(maps.Values(spec.Volumes))
	for route, state := range origin.Volumes {
		point.Exact = point.Exact && (route == TranscriptVolume || slices.Contains(given, state))
	}
	return descent{ForkPoint: point}, err
}

// Snapshot returns the snapshot that a link points to.
func (l *Library) Snapshot(link Link) (Snapshot, error) {
	h, err := l.reference(link.History)
	if err != nil {
		return Snapshot{}, err
	}
	defer h.unreference()
	return h.Resolve(string(link.Snapshot))
}
