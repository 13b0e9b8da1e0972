package sandbox

import (
	"bytes"
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/policy"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// A place is where the files of a route are stored.
type place struct {
	history *snapshot.History
	volume  string       // Its path in the history.
	frozen  *store.State // Nil for the live volume.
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

// sharedName names the history behind a stored route that is not the sandbox's
// own, and says whose it is. A shared volume other than the memories is a drive
// whose name starts with a slash, which no ref can spell.
func sharedName(tenant, user string, r policy.Route) (name snapshot.Name, owner string) {
	name = snapshot.Name{Tenant: tenant, Kind: snapshot.Drive}
	switch {
	case r.Backend == policy.Drive:
		name.Name, _ = r.Drive()
	case isMemories(r):
		name.Kind, name.Name, owner = snapshot.Memories, user, user
	case r.Scope == policy.ScopeUser:
		name.Name, owner = r.Path+"//"+user, user
	default:
		name.Name = r.Path
	}
	return name, owner
}

// place finds a stored route's files. Those of a shared route are as the
// snapshot noted them, or live if it did not.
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
		p, err = st.linkedPlace(r, st.snapshot.Linked[r.Path])
	default:
		p, err = st.sharedPlace(r)
	}
	if err == nil {
		st.places[r.Path] = p
	}
	return p, err
}

func (st *state) linkedPlace(r policy.Route, link snapshot.Link) (place, error) {
	h, err := st.manager.library.AcquireID(link.History)
	var snap snapshot.Snapshot
	if err == nil {
		st.acquired = append(st.acquired, h)
		snap, err = h.Resolve(string(link.Snapshot))
	}
	if errors.Is(err, fault.NotFound) {
		err = fault.NotFound.Errorf("what %q had at %q has since been removed; use a later snapshot", st.ref, r.Path)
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

// ensureShared makes the shared volumes of a user's routes that do not exist yet.
func (m *Manager) ensureShared(tenant, user string, routes policy.Routes) error {
	for _, r := range routes {
		if r.Backend != policy.Volume || isOwn(r) {
			continue
		}
		name, owner := sharedName(tenant, user, r)
		_, err := m.library.Stat(name)
		if errors.Is(err, fault.NotFound) {
			err = m.library.Create(snapshot.Spec{Name: name, User: owner,
				Settings: volumeSettings(0).limitedBy(r, routes).encode(), Volumes: map[string]store.State{rootPath: {}}})
		}
		if err != nil && !errors.Is(err, fault.Conflict) { // Another sandbox of the user got there first.
			return err
		}
	}
	return nil
}

// limitedBy returns the settings of a shared volume once r, one of routes, writes to it.
func (s settings) limitedBy(r policy.Route, routes policy.Routes) settings {
	root := s.Routes[0]
	root.Quota, root.Inodes = s.Size, r.Inodes
	if r.Quota > 0 && (s.Size == 0 || r.Quota < s.Size) {
		root.Quota = r.Quota
	}
	// A plain attachment must not let into snapshots what an earlier route kept out.
	if r.Backend == policy.Volume || len(r.Exclude) > 0 {
		root.Exclude = r.Exclude
	}
	s.Routes = policy.Routes{root}
	s.MountPoints = mountPoints(routes, r.Path)
	return s
}

// limitShared makes a shared volume enforce the route through which it is about to be written.
func limitShared(h *snapshot.History, r policy.Route, routes policy.Routes) error {
	s, err := decodeSettings(h.Info().Settings)
	if err != nil {
		return err
	}
	return reconfigure(h, s.limitedBy(r, routes), nil)
}

// reconfigure stores and applies new settings, and adds volumes.
func reconfigure(h *snapshot.History, s settings, add map[string]store.State) error {
	encoded := s.encode()
	if len(add) == 0 && bytes.Equal(encoded, h.Info().Settings) {
		return nil
	}
	if err := h.Configure(encoded, add); err != nil {
		return err
	}
	_, err := applyRules(h)
	return err
}

// missingVolumes returns the first state of each own volume that s needs and
// have lacks: empty, or for forked memories the user's as they are now.
func (m *Manager) missingVolumes(tenant, user string, s settings, have map[string]store.State) (map[string]store.State, error) {
	missing := map[string]store.State{}
	for _, r := range s.routes() {
		if _, ok := have[r.Path]; ok || !isOwn(r) {
			continue
		}
		missing[r.Path] = store.State{}
		if !slices.ContainsFunc(s.Routes, func(raw policy.Route) bool { return raw.Path == r.Path && isMemories(raw) }) {
			continue
		}
		memories, err := m.memoriesNow(tenant, user)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return nil, err
		}
		missing[r.Path] = memories
	}
	return missing, nil
}

func (m *Manager) memoriesNow(tenant, user string) (store.State, error) {
	st, err := m.open(tenant, ref.Ref{Kind: ref.Memories, Name: user})
	if err != nil {
		return store.State{}, err
	}
	defer st.close()
	if err := st.pinNow(0); err != nil {
		return store.State{}, err
	}
	return st.snapshot.Volumes[rootPath], nil
}
