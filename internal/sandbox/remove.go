package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/policy"
	"github.com/loamfs/loam/snapshot"
)

// namesShown is how many sandboxes an error lists.
const namesShown = 10

// Remove removes one snapshot, or a sandbox, a drive or a user's memories with all its snapshots.
func (m *Manager) Remove(tenant string, r ref.Ref) error {
	unlock, err := m.lockSetUp(nameOf(tenant, r))
	if err != nil {
		return err
	}
	defer unlock()
	return m.remove(tenant, r)
}

func (m *Manager) remove(tenant string, r ref.Ref) error {
	st, err := m.open(tenant, r)
	if err != nil {
		return err
	}
	if err := m.checkDetached(st); err != nil {
		st.close()
		return err
	}
	if st.snapshot != nil {
		defer st.close()
		return m.removeSnapshot(st)
	}
	st.close()
	if m.historiesInUse()[st.info.ID] {
		return fault.Conflict.Errorf("%q is mounted; unmount it first (\"loam status\" shows the mounts)", r)
	}
	err = m.library.Remove(st.info.Name)
	if errors.Is(err, fault.Conflict) {
		return fault.Conflict.Errorf("%q is in use by another request; try again when that has ended", r)
	}
	return err
}

// checkDetached refuses a drive, or a snapshot of one, that a sandbox needs in order to resume.
func (m *Manager) checkDetached(st *state) error {
	if st.ref.Kind != ref.Drive {
		return nil
	}
	needs := func(r policy.Route) bool {
		name, pinned := r.Drive()
		if r.Backend != policy.Drive || name != st.ref.Name {
			return false
		}
		if st.snapshot == nil || pinned == "" {
			return st.snapshot == nil
		}
		snap, err := st.history.Resolve(pinned)
		return err == nil && snap.ID == st.snapshot.ID
	}
	infos, err := m.library.List(st.tenant)
	if err != nil {
		return err
	}
	var names []string
	for _, info := range infos {
		if s, err := decodeSettings(info.Settings); err == nil && slices.ContainsFunc(s.Routes, needs) {
			names = append(names, info.Name.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	if len(names) > namesShown {
		names = append(names[:namesShown], fmt.Sprintf("and %d more", len(names)-namesShown))
	}
	return fault.Conflict.Errorf("%q is attached to %s; remove each such sandbox, or put another drive there with --drive", st.ref, strings.Join(names, ", "))
}

func (m *Manager) removeSnapshot(st *state) error {
	shows := func(mt *mounted) bool {
		for _, used := range mt.Volumes {
			if used.Spec.History == st.info.ID && used.Spec.Frozen != nil && *used.Spec.Frozen == st.snapshot.Volumes[used.Spec.Volume] {
				return mt.Name != st.info.Name
			}
		}
		return false
	}
	if m.mountOf(st.info.Name, st.snapshot.ID) != nil || len(m.mountsWhere(shows)) > 0 {
		return fault.Conflict.Errorf("%q is mounted; unmount it first (\"loam status\" shows the mounts)", st.ref)
	}
	return st.history.RemoveSnapshot(st.snapshot.ID)
}

// RemoveReserved removes a sandbox, if it still exists, then calls drop with its
// user and frees its name. A failure midway leaves the name reserved, so it can be repeated.
func (m *Manager) RemoveReserved(tenant string, r ref.Ref, drop func(user string) error) error {
	unlock, err := m.lockSetUp(nameOf(tenant, r))
	if err != nil {
		return err
	}
	defer unlock()
	removal := m.remove(tenant, r)
	if removal != nil && !errors.Is(removal, fault.NotFound) {
		return removal
	}
	reservation, reserved, err := m.reservation(tenant, r.Name)
	if err != nil || !reserved {
		return errors.Join(err, removal)
	}
	if err := drop(reservation.User); err != nil {
		return err
	}
	return m.updateReservations(tenant, func(tx *snapshot.LedgerTx) { tx.Delete(reservations, "", r.Name) })
}
