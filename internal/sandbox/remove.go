package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// namesShown is how many sandboxes an error lists.
const namesShown = 10

// Remove removes one snapshot, or a sandbox, a drive or a user's memories with all its snapshots.
func (m *Manager) Remove(tenant string, r ref.Ref) error {
	_, err := m.RemoveWith(context.Background(), tenant, r, false, "")
	return err
}

// RemoveWith is Remove for a request that may take a sandbox's artifacts too. It returns how many versions went.
func (m *Manager) RemoveWith(ctx context.Context, tenant string, r ref.Ref, artifacts bool, once snapshot.Once) (versions int, err error) {
	if artifacts && (r.Kind != ref.Sandbox || r.Snapshot != "") {
		return 0, fault.Usage.Errorf("only a whole sandbox has artifacts; leave out --artifacts")
	}
	unlock, err := m.lockSetUp(nameOf(tenant, r))
	if err != nil {
		return 0, err
	}
	defer unlock()
	if versions, done, err := m.recallRemoval(tenant, r, once); done || err != nil {
		return versions, err
	}
	if r.Kind != ref.Sandbox {
		return 0, m.remove(tenant, r, once)
	}
	what := Removal{Tenant: tenant, Sandbox: r.Name, WithArtifacts: artifacts}
	if artifacts { // The receipt goes in the last record, which frees the name.
		what.Once, once = once, ""
	}
	if r.Snapshot != "" {
		st, err := m.open(tenant, r)
		if err != nil {
			return 0, err
		}
		r, what.Snapshot = st.ref, st.snapshot.ID
		st.close()
	}
	return m.artifacts.Removing(ctx, what, func() error { return m.remove(tenant, r, once) })
}

// recallRemoval looks on the tenant's ledger, and for a snapshot on its history's stream.
func (m *Manager) recallRemoval(tenant string, r ref.Ref, once snapshot.Once) (versions int, done bool, err error) {
	ledger := m.library.FindLedger(tenant, "")
	if once == "" || ledger == nil {
		return 0, false, nil
	}
	if versions, done, err = snapshot.Recall[int](once, ledger); done || err != nil || r.Snapshot == "" {
		return versions, done, err
	}
	st, err := m.open(tenant, r.At(""))
	if err != nil {
		return 0, false, nil // The removal itself says what is wrong.
	}
	defer st.close()
	return snapshot.Recall[int](once, st.history)
}

func (m *Manager) remove(tenant string, r ref.Ref, once snapshot.Once) error {
	st, err := m.open(tenant, r)
	if errors.Is(err, fault.Damaged) && r.Snapshot == "" {
		return m.library.RemoveOnce(nameOf(tenant, r), once, 0) // What cannot be opened can still go.
	} else if err != nil {
		return err
	}
	if err := cmp.Or(m.checkDetached(st), st.history.CheckNotShown(cmp.Or(st.snapshot, &snapshot.Snapshot{}).ID)); err != nil {
		st.close()
		return err
	}
	if st.snapshot != nil {
		defer st.close()
		return m.removeSnapshot(st, once)
	}
	st.close()
	if m.Mounted()[st.info.ID] {
		return fault.Conflict.Errorf("%q is mounted; unmount it first (\"loam status\" shows the mounts)", r)
	}
	err = m.library.RemoveOnce(st.info.Name, once, 0)
	if errors.Is(err, snapshot.ErrInUse) {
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

func (m *Manager) removeSnapshot(st *state, once snapshot.Once) error {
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
	return st.history.RemoveSnapshot(st.snapshot.ID, once)
}
