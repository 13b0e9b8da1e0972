package sandbox

import (
	"slices"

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

// Lingering returns, as "SANDBOX:PATH", the shared routes that a user's containers could go on using once their mounts end.
func (m *Manager) Lingering(estate *snapshot.Estate) (routes []string) {
	for _, mt := range m.mountsWhere(func(mt *mounted) bool { return estate.Has(mt.state.info.ID) }) {
		lingering := m.lingering(mt)
		for _, r := range mt.state.settings.routes() {
			if isTenants(mt.state.info, r) && slices.Contains(lingering, r.Path) {
				routes = append(routes, mt.Name.Name+":"+r.Path)
			}
		}
	}
	return routes
}
