package sandbox

import (
	"errors"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// Steps returns the line of snapshots from good to bad, oldest first. It goes
// back through forks, and leaves out what a restore abandoned.
func (m *Manager) Steps(tenant string, goodRef, badRef ref.Ref) ([]client.Step, error) {
	var ends []*state
	for _, r := range []ref.Ref{goodRef, badRef} {
		st, err := m.openSource(tenant, r)
		if err != nil {
			return nil, err
		}
		defer st.close()
		ends = append(ends, st)
	}
	for _, st := range ends {
		if err := st.pinNow(0); err != nil {
			return nil, err
		}
	}
	good, bad := ends[0], ends[1]
	followsGood := func(s *snapshot.Snapshot) bool { return s.Ancestry.Has(good.info.ID, good.snapshot.Number) }
	if good.snapshot.ID == bad.snapshot.ID || !followsGood(bad.snapshot) {
		return nil, fault.Usage.Errorf("%q does not come after %q; give the earlier, good snapshot first (\"loam log\" shows them)", badRef, goodRef)
	}
	histories, err := bad.originsUpTo(good.history)
	if err != nil {
		return nil, err
	}
	var steps []client.Step
	later := bad.snapshot.Ancestry
	for _, h := range histories {
		log, err := h.Log()
		if err != nil {
			return nil, err
		}
		info := h.Info()
		for _, snap := range log {
			if !later.Has(info.ID, snap.Number) || !followsGood(&snap) {
				continue
			}
			r := ref.Ref{Kind: ref.Kind(info.Name.Kind), Name: info.Name.Name, Snapshot: string(snap.ID)}
			steps, later = append(steps, client.Step{Ref: r.String(), Name: snap.Name, User: info.User}), snap.Ancestry
		}
	}
	slices.Reverse(steps)
	return steps, nil
}

// originsUpTo returns st's history, those that it was forked from and that still exist, and last.
func (st *state) originsUpTo(last *snapshot.History) (histories []*snapshot.History, err error) {
	for h := st.history; h != last; {
		histories = append(histories, h)
		origin := h.Info().Origin
		if origin == nil {
			break
		}
		if h, err = st.manager.library.AcquireID(origin.History); errors.Is(err, fault.NotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		st.acquired = append(st.acquired, h)
	}
	return append(histories, last), nil
}
