package sandbox

import (
	"cmp"
	"errors"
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

// evictIfOvertaken keeps a request from joining a mount that has yet to hear of a takeover,
// and so shows an old state and sends its writes to a fork. The caller has the name lock.
func (m *Manager) evictIfOvertaken(name snapshot.Name) {
	if mt := m.mountOf(name, ""); mt != nil && errors.Is(mt.state.eachHistory((*snapshot.History).Revalidate), snapshot.ErrLost) {
		m.evict(mt)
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

// explainUnmount puts the news of a takeover, of the sandbox or of its drives, before what followed from it.
func (m *Manager) explainUnmount(name snapshot.Name, err error) error {
	if err == nil {
		return nil
	}
	names := []snapshot.Name{name}
	if errors.Is(err, fault.NotFound) || errors.Is(err, snapshot.ErrLost) {
		names = append(names, m.drivesOf(name)...)
	}
	return cmp.Or(m.library.TellFenced(func(fenced snapshot.Name) bool { return slices.Contains(names, fenced) }), err)
}

// drivesOf returns the drives that a sandbox writes to, as far as can be told.
func (m *Manager) drivesOf(sandbox snapshot.Name) (drives []snapshot.Name) {
	info, err := m.library.Stat(sandbox)
	if err != nil {
		return nil
	}
	s, _ := decodeSettings(info.Settings)
	for _, r := range s.Routes {
		if isWritableDrive(r) {
			drive, _ := sharedName(sandbox.Tenant, info.User, r)
			drives = append(drives, drive)
		}
	}
	return drives
}
