package sandbox

import (
	"errors"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// A place is where the files of a route are stored.
type place struct {
	history *snapshot.History
	volume  string       // Its path in the history.
	frozen  *store.State // Nil for the live volume.
	gone    bool         // A snapshot's shared route that has since been removed. It is empty.
}

func (p place) open(library *snapshot.Library) *store.Volume {
	if p.frozen != nil {
		return library.View(*p.frozen)
	}
	return p.history.Volume(p.volume)
}

// freeze returns the state of the place at this instant.
func (p place) freeze() (store.State, error) {
	if p.frozen != nil {
		return *p.frozen, nil
	}
	states, err := p.history.Freeze()
	return states[p.volume], err
}

func frozenPlace(h *snapshot.History, snap snapshot.Snapshot, volume string) place {
	frozen := snap.Volumes[volume]
	return place{history: h, volume: volume, frozen: &frozen}
}

// place finds a stored route's files. Those of a shared route are as the
// snapshot noted them, or live if it did not. A snapshot outlasts them.
func (st *state) place(r policy.Route) (p place, err error) {
	if known, ok := st.places[r.Path]; ok {
		return known, nil
	}
	switch {
	case isOwn(r) && st.snapshot != nil:
		p = frozenPlace(st.history, *st.snapshot, r.Path)
	case isOwn(r):
		p = place{history: st.history, volume: r.Path}
	case st.snapshot != nil && st.snapshot.Linked[r.Path] != (snapshot.Link{}):
		p, err = st.linkedPlace(st.snapshot.Linked[r.Path])
	default:
		p, err = st.sharedPlace(r)
	}
	if st.snapshot != nil && (errors.Is(err, fault.NotFound) || errors.Is(err, fault.Refused)) {
		p, err = place{history: st.history, volume: r.Path, frozen: &store.State{}, gone: true}, nil
	}
	if err == nil {
		st.places[r.Path] = p
	}
	return p, err
}

func (st *state) linkedPlace(link snapshot.Link) (place, error) {
	h, err := st.manager.library.AcquireID(link.History)
	var snap snapshot.Snapshot
	if err == nil {
		st.acquired = append(st.acquired, h)
		snap, err = h.Resolve(string(link.Snapshot))
	}
	return frozenPlace(h, snap, rootPath), err
}

func (st *state) sharedPlace(r policy.Route) (place, error) {
	name, _ := sharedName(st.tenant, st.info.User, r)
	h, err := st.manager.library.Acquire(name)
	if errors.Is(err, fault.NotFound) && r.Backend == policy.Drive {
		err = fault.NotFound.Errorf("drive %q, which %q has at %q, does not exist; make it with \"loam drive create\", or put another there with --drive", name.Name, st.ref.Name, r.Path)
	}
	if err != nil {
		return place{}, err
	}
	if _, err := configure(h); err != nil {
		return place{}, err
	}
	st.acquired = append(st.acquired, h)
	if r.Backend != policy.Drive {
		return place{history: h, volume: rootPath}, nil
	}
	if err := checkDriveUser(h.Info(), st.info.User); err != nil {
		return place{}, err
	}
	if _, pinned := r.Drive(); pinned != "" {
		snap, err := resolve(h, ref.Ref{Kind: ref.Drive, Name: name.Name, Snapshot: pinned})
		return frozenPlace(h, snap, rootPath), err
	}
	return place{history: h, volume: rootPath}, nil
}

func checkDriveUser(drive snapshot.Info, user string) error {
	if drive.User != "" && drive.User != user {
		return fault.Refused.Errorf("drive %q is another user's; use a drive of the tenant, or copy this one with \"loam fork --user\"", drive.Name.Name)
	}
	return nil
}
