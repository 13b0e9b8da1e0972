package sandbox

import (
	"cmp"
	"maps"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// claim makes this host the writer of one of st's histories, until close.
func (st *state) claim(h *snapshot.History) error {
	if !st.manager.library.HasRemote() {
		return nil
	}
	release, from, err := h.Seize(st.force)
	if err != nil {
		return err
	}
	st.claims = append(st.claims, release)
	if from != nil {
		st.takenOver = append(st.takenOver, client.TakenOver{Ref: RefOf(h.Info().Name), Host: from.Writer.Name, Sent: from.Time})
	}
	return nil
}

// claimOwn also takes in what other hosts changed since st was opened.
func (st *state) claimOwn(force bool) (err error) {
	if st.force = force; !st.manager.library.HasRemote() || st.snapshot != nil {
		return nil
	}
	if err := st.claim(st.history); err != nil {
		return err
	}
	st.info = st.history.Info()
	st.settings, err = applyRules(st.history)
	return err
}

func (st *state) unclaim() {
	for _, release := range st.claims {
		release()
	}
	st.claims = nil
}

// saved returns the snapshot that a live state is, if that can be told without becoming its writer.
func (st *state) saved() (snapshot.Snapshot, bool) {
	if slices.ContainsFunc(st.settings.Routes, isWritableDrive) {
		return snapshot.Snapshot{}, false
	}
	return st.history.Saved()
}

// Evict unmounts whatever uses the live state of a history that another host has taken over.
func (m *Manager) Evict(id snapshot.ID) {
	uses := func(mt *mounted) bool {
		return mt.Snapshot == "" && (mt.state.history.Info().ID == id || slices.ContainsFunc(slices.Collect(maps.Values(mt.Volumes)), func(used usedVolume) bool {
			return used.Spec.History == id && used.Spec.Frozen == nil
		}))
	}
	for _, mt := range m.mountsWhere(uses) {
		unlock, err := m.lock(mt.Name)
		if err != nil {
			return
		}
		if m.mountOf(mt.Name, "") == mt {
			m.evict(mt)
		}
		unlock()
	}
}

func (m *Manager) evict(mt *mounted) {
	m.mu.Lock()
	for _, r := range m.runsOf(mt) {
		m.evicted[r.id] = mt.Name
	}
	m.mu.Unlock()
	m.log.Warn("another host has taken over, so a mount ends", "mount", mt.ID)
	_, _ = m.unmount(mt) // It fails, and TellFenced says how.
}

// evictionOf tells, once, that a run's mount was taken from it.
func (m *Manager) evictionOf(tenant, run string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	name, evicted := m.evicted[run]
	if !evicted || name.Tenant != tenant {
		return nil
	}
	delete(m.evicted, run)
	return fault.Conflict.Errorf("another host took over %s or one of its drives during the run; \"loam status\" names the fork that has any unsent work", name)
}

// explainUnmount puts the news of a takeover before what followed from it.
func (m *Manager) explainUnmount(name snapshot.Name, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(m.library.TellFenced(func(fenced snapshot.Name) bool { return fenced == name }), err)
}
