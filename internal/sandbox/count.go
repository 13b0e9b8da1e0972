package sandbox

// MountCount returns how many sandboxes and snapshots are mounted, for all tenants.
func (m *Manager) MountCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.mounted)
}
