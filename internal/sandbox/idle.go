package sandbox

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// watchIdle snapshots each mounted sandbox that changed and then went quiet, until Close.
func (m *Manager) watchIdle() {
	ticker := time.NewTicker(min(max(m.policy.IdleSnapshot/4, 50*time.Millisecond), 15*time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-m.closing.Done():
			return
		case <-ticker.C:
		}
		for _, mt := range m.mountsWhere(func(mt *mounted) bool { return mt.Snapshot == "" }) {
			if err := m.snapshotIfIdle(mt); !errors.Is(err, fault.NotFound) {
				m.warn(mt, "take the idle snapshot", err)
			}
		}
	}
}

func (m *Manager) snapshotIfIdle(mt *mounted) error {
	st, err := m.open(mt.Name.Tenant, mt.ref())
	if err != nil {
		return err
	}
	defer st.close()
	if st.settings.disposable() {
		return nil
	}
	with, err := st.companions()
	if err != nil {
		return err
	}
	quiet := func(h *snapshot.History) bool { return time.Since(h.LastWrite()) >= m.policy.IdleSnapshot }
	due := func(h *snapshot.History) bool { return h.Unsaved() && h.LastWrite().After(mt.Since) && quiet(h) }
	// A shared volume that others keep busy must not put off this sandbox's snapshot.
	if due(st.history) || quiet(st.history) && slices.ContainsFunc(slices.Collect(maps.Values(with)), due) {
		_, err = st.take(snapshot.Request{Reason: reasonIdle, IfChanged: true})
	}
	return err
}
