package sandbox

import (
	"maps"
	"slices"

	"github.com/loamfs/loam/policy"
	"github.com/loamfs/loam/snapshot"
)

// endErased takes away every mount whose owner has been erased, with no snapshot.
func (m *Manager) endErased() {
	for _, mt := range m.mountsWhere(func(mt *mounted) bool { return m.library.IsErased(mt.state.info.ID) }) {
		unlock, err := m.lock(mt.Name)
		if err != nil {
			return // The next worker does not take it over.
		}
		if m.mountOf(mt.Name, mt.Snapshot) == mt {
			m.endErasedLocked(mt)
		}
		unlock()
	}
}

// endErasedLocked needs the name lock.
func (m *Manager) endErasedLocked(mt *mounted) {
	m.warn(mt, "end an erased mount", m.tearDown(mt))
	mt.state.close()
}

// Beyond returns what a user's sandboxes reach that is not the user's: the sources of their
// external routes, and the tenant's drives and shared volumes that they can write to.
func Beyond(estate *snapshot.Estate) (external, shared []string) {
	sources, volumes, own := map[string]bool{}, map[string]bool{}, map[snapshot.Name]bool{}
	for _, h := range estate.Histories {
		own[h.Name] = true
	}
	for _, h := range estate.Histories {
		s, _ := decodeSettings(h.Settings) // What cannot be read goes all the same.
		for _, r := range s.routes() {
			if r.Backend == policy.Host || r.Backend == policy.S3 {
				sources[r.Source] = true
			} else if name, user := sharedName(h.Name.Tenant, h.User, r); isStored(r) && !isOwn(r) && !r.ReadOnly && user == "" && !own[name] {
				volumes[RefOf(name)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(sources)), slices.Sorted(maps.Keys(volumes))
}
