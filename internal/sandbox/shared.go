package sandbox

import (
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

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
