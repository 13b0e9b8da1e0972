package sandbox

import (
	"bytes"
	"errors"
	"slices"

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
				Settings: volumeSettings(0).limitedBy(r, routes, true).encode(), Volumes: map[string]store.State{rootPath: {}}})
		}
		if err != nil && !errors.Is(err, fault.Conflict) { // Another sandbox of the user got there first.
			return err
		}
	}
	return nil
}

// limitedBy returns the settings of a shared volume once r, one of routes, writes to it.
// Quotas and mount points are those of all who write to it now. Patterns stay for
// good, because the files that they kept out of snapshots do.
func (s settings) limitedBy(r policy.Route, routes policy.Routes, alone bool) settings {
	root := s.Routes[0]
	if alone {
		root.Quota, root.Inodes, s.MountPoints = s.Size, 0, nil
	}
	root.Quota, root.Inodes = tighter(root.Quota, r.Quota), tighter(root.Inodes, r.Inodes)
	root.Exclude = union(root.Exclude, r.Exclude)
	s.Routes, s.MountPoints = policy.Routes{root}, union(s.MountPoints, mountPoints(routes, r.Path))
	return s
}

// tighter returns the lower of two limits, of which zero is none.
func tighter(a, b int64) int64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// limitShared makes a shared volume enforce a route that has just joined its writers.
func (m *Manager) limitShared(h *snapshot.History, r policy.Route, routes policy.Routes) error {
	m.limiting.Lock()
	defer m.limiting.Unlock()
	info := h.Info()
	s, err := decodeSettings(info.Settings)
	if err != nil {
		return err
	}
	return reconfigure(h, s.limitedBy(r, routes, len(m.connections.Writers(info.ID, rootPath)) == 1), nil)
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
// have lacks: empty, or for forked memories the user's as they are now, which s notes.
func (m *Manager) missingVolumes(tenant, user string, s *settings, have map[string]store.State) (map[string]store.State, error) {
	missing := map[string]store.State{}
	for _, r := range s.routes() {
		if _, ok := have[r.Path]; ok || !isOwn(r) {
			continue
		}
		missing[r.Path] = store.State{}
		if !slices.ContainsFunc(s.Routes, func(raw policy.Route) bool { return raw.Path == r.Path && isMemories(raw) }) {
			continue
		}
		memories, from, err := m.memoriesNow(tenant, user)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return nil, err
		}
		missing[r.Path], s.MemoriesFrom = memories, from
	}
	return missing, nil
}

func (m *Manager) memoriesNow(tenant, user string) (store.State, *snapshot.Link, error) {
	st, err := m.open(tenant, ref.Ref{Kind: ref.Memories, Name: user})
	if err != nil {
		return store.State{}, nil, err
	}
	defer st.close()
	st.history.Glance()
	if err := st.pinNow(0); err != nil {
		return store.State{}, nil, err
	}
	return st.snapshot.Volumes[rootPath], st.link(), nil
}
