package snapshot

import (
	"errors"
	"maps"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// descent is where a history's live state comes from, besides its parent.
type descent struct {
	Ancestry Ancestry `cbor:"1,keyasint,omitempty"`
	// Merged is the next snapshot's second parent.
	Merged    *Link      `cbor:"2,keyasint,omitempty"`
	ForkPoint *forkPoint `cbor:"3,keyasint,omitempty"`
	Prepared  *prepared  `cbor:"4,keyasint,omitempty"`
	Picks     []Pick     `cbor:"5,keyasint,omitempty"`
	// Agreed is the last that a branch has merged.
	Agreed *agreement `cbor:"30,keyasint,omitempty"`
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
	Picks    []Pick      `cbor:"6,keyasint,omitempty"`
}

// firstDescent is that of a new history, whose volumes are the spec's under its owner's key.
func (l *Library) firstDescent(spec Spec, volumes map[string]store.State) (descent, error) {
	if spec.Origin == nil {
		return descent{}, nil
	}
	origin, err := l.Snapshot(*spec.Origin)
	if spec.rescuedFrom != nil {
		origin, err = *spec.rescuedFrom, nil
		volumes, spec.Volumes = origin.Volumes, origin.Volumes
	}
	point := &forkPoint{Number: origin.Number, Volumes: maps.Clone(volumes), Exact: true}
	delete(point.Volumes, TranscriptVolume)
	given := slices.Collect(maps.Values(spec.Volumes))
	for route, state := range origin.Volumes {
		point.Exact = point.Exact && (route == TranscriptVolume || slices.Contains(given, state))
	}
	return descent{Ancestry: origin.Ancestry.forkedFrom(origin.History), ForkPoint: point, Picks: origin.picksFor(spec.Volumes)}, err
}

// Snapshot returns the snapshot that a link points to.
func (l *Library) Snapshot(link Link) (Snapshot, error) {
	_, s, err := l.headAndSnapshot(link)
	return s, err
}

// Ancestry returns that of the live state.
func (h *History) Ancestry() Ancestry { return h.head.Load().Descent.Ancestry }

// ForkPoint returns the volumes that a fork began with, or nil for a history that is no fork.
func (h *History) ForkPoint() map[string]store.State {
	if point := h.head.Load().Descent.ForkPoint; point != nil {
		return point.Volumes
	}
	return nil
}

// ErrUnrelated is the failure to find any snapshot in common.
var ErrUnrelated = fault.Conflict.Errorf("they have no snapshot in common")

// Base returns the nearest snapshot that two states both descend from. If it has
// been removed, the fork point of one of the holders may stand in for it. An older
// snapshot never does, since a change that was reverted in between would be lost.
func (l *Library) Base(first, second Ancestry, holders ...*History) (Snapshot, error) {
	common := first.common(second)
	if len(common) == 0 {
		return Snapshot{}, ErrUnrelated
	}
	nearest := common[0]
	base, err := l.numbered(nearest.History, nearest.Last)
	if !errors.Is(err, fault.NotFound) {
		return base, err
	}
	for _, h := range holders {
		current := h.head.Load()
		if point, origin := current.Descent.ForkPoint, current.Info.Origin; point != nil && point.Exact && origin.History == nearest.History && point.Number == nearest.Last {
			return Snapshot{ID: origin.Snapshot, History: origin.History, Number: point.Number, Volumes: point.Volumes}, nil
		}
	}
	return base, fault.Conflict.Errorf("the last snapshot that they had in common has been removed")
}

// OtherBases returns the common snapshots that the nearest one does not descend
// from. There are some when both sides have merged the same third history.
func (l *Library) OtherBases(first, second Ancestry, nearest Snapshot) (others []Snapshot, err error) {
	covered := nearest.Ancestry
	for _, s := range first.common(second) {
		if covered == nil || covered.Has(s.History, s.Last) { // A fork point has no ancestry to tell by.
			continue
		}
		other, err := l.numbered(s.History, s.Last)
		if err == nil {
			others, covered = append(others, other), slices.Concat(covered, other.Ancestry)
		} else if !errors.Is(err, fault.NotFound) {
			return nil, err
		}
	}
	return others, nil
}

func (l *Library) numbered(history ID, number uint64) (s Snapshot, err error) {
	h, err := l.reference(history)
	if err != nil {
		return s, err
	}
	defer h.unreference()
	found, err := h.book.Get(tableSnapshot, "", numberKey(number), &s)
	if err == nil && !found {
		err = fault.NotFound.Errorf("snapshot %d of %s has been removed", number, history)
	}
	return s, err
}

// Previous returns the newest snapshot that is older than s, or with nil the newest of all.
func (h *History) Previous(s *Snapshot) (Snapshot, bool, error) {
	made := h.head.Load().Made
	if s != nil {
		made = s.Number - 1
	}
	return back(h.book, made, latest, 0)
}

// Gained returns the other histories of whose snapshots a live state has all or a part
// through a merge or an adoption, and not through the snapshot that it was forked from.
func (l *Library) Gained(id ID) (gained []ID, err error) {
	h, err := l.reference(id)
	if err != nil {
		return nil, err
	}
	defer h.unreference()
	var origin Snapshot
	if link := h.Info().Origin; link != nil {
		if origin, err = l.Snapshot(*link); errors.Is(err, fault.NotFound) {
			return nil, nil // What was inherited can no longer be told from the rest.
		}
	}
	for _, s := range h.Ancestry() {
		if s.History != id && !origin.Ancestry.Has(s.History, s.Last) {
			gained = append(gained, s.History)
		}
	}
	for _, p := range h.Picks() {
		inherited := slices.ContainsFunc(origin.Picks, func(old Pick) bool { return old.From == p.From })
		if p.From.History != id && !inherited && !origin.Ancestry.Has(p.From.History, p.Number) {
			gained = append(gained, p.From.History)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(gained))), err
}
