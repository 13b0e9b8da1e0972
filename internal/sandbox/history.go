package sandbox

import (
	"errors"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// Why a snapshot was taken.
const (
	reasonRequest = snapshot.ReasonRequest
	reasonFork    = "fork"
	reasonUnmount = "unmount"
	reasonIdle    = "idle"
	reasonRestore = "restore"
	reasonMerge   = "merge"
)

// Limits bind the requests that come from inside a sandbox. The zero value is the host's.
type Limits struct {
	Snapshots int  // The most that the sandbox may have; zero for any number.
	Artifacts int  // The most versions that it may promote; zero for any number.
	OwnOnly   bool // No shared route may be rewound.
	// Once is set if the request has an idempotency key, whichever socket it came from.
	Once snapshot.Once
}

// companions are the shared volumes that a snapshot of st cuts at the same instant, by route path.
func (st *state) companions() (map[string]*snapshot.History, error) {
	with := map[string]*snapshot.History{}
	for _, r := range st.settings.routes() {
		if !isWritableDrive(r) && (r.Backend != policy.Volume || isOwn(r)) {
			continue
		}
		switch p, err := st.place(r); {
		case err == nil:
			with[r.Path] = p.history
		case errors.Is(err, fault.NotFound), errors.Is(err, fault.Refused):
			// A drive that has gone must not keep the sandbox's own files from being saved.
		default:
			return nil, err
		}
	}
	return with, nil
}

// take is the one way in which a live state becomes a snapshot.
func (st *state) take(req snapshot.Request) (snap snapshot.Snapshot, err error) {
	if req.With, err = st.companions(); err != nil {
		return snap, err
	}
	return st.history.Snapshot(req)
}

// pinNow makes a live state a snapshot to copy from, taking one if it changed.
// Whatever can refuse the copy comes first, so that a refusal leaves no snapshot.
func (st *state) pinNow(limit int) error {
	if st.snapshot != nil {
		return nil
	}
	if snap, saved := st.saved(); saved {
		return st.pin(snap)
	}
	snap, err := st.take(snapshot.Request{Reason: reasonFork, IfChanged: true, Limit: limit})
	if err != nil {
		return err
	}
	return st.pin(snap)
}

// Snapshot takes a snapshot of the live state that r names.
func (m *Manager) Snapshot(tenant string, r ref.Ref, req client.SnapshotRequest, limits Limits) (client.Taken, error) {
	if req.Name != "" {
		if err := ref.CheckSnapshotName(req.Name); err != nil {
			return client.Taken{}, err
		}
	}
	if err := ref.CheckPairs("label", req.Labels); err != nil {
		return client.Taken{}, err
	}
	st, err := m.open(tenant, r)
	if err != nil {
		return client.Taken{}, err
	}
	defer st.close()
	if st.snapshot != nil {
		return client.Taken{}, fault.Usage.Errorf("%q is a snapshot already; leave out the @ to snapshot the live state", r)
	}
	// The latest snapshot cannot stand in for one with a name or labels of its own.
	ifChanged := req.IfChanged && req.Name == "" && len(req.Labels) == 0
	snap, err := st.take(snapshot.Request{Name: req.Name, Reason: reasonRequest, Labels: req.Labels, IfChanged: ifChanged, Limit: limits.Snapshots, Once: limits.Once})
	if err != nil {
		return client.Taken{}, err
	}
	described, err := describeSnapshot(st.ref, snap)
	return client.Taken{Snapshot: described, Excluded: orEmpty(snap.Excluded)}, err
}

func describeSnapshot(of ref.Ref, snap snapshot.Snapshot) (client.Snapshot, error) {
	s, err := decodeSettings(snap.Settings)
	return client.Snapshot{ID: string(snap.ID), Name: snap.Name, Ref: of.At(string(snap.ID)).String(),
		Time: snap.Time, Reason: snap.Reason, Labels: snap.Labels, External: s.external()}, err
}

// Log returns the snapshots that a request selects, newest first. If r names one, it is the first.
func (m *Manager) Log(tenant string, r ref.Ref, req client.LogRequest) ([]client.Snapshot, error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, err
	}
	defer st.close()
	snaps, err := st.history.Log()
	if err != nil {
		return nil, err
	}
	if st.snapshot != nil {
		snaps = snaps[max(0, slices.IndexFunc(snaps, func(s snapshot.Snapshot) bool { return s.ID == st.snapshot.ID })):]
	}
	if len(req.Paths) > 0 {
		if snaps, err = st.changing(snaps, req.Paths); err != nil {
			return nil, err
		}
	} else if st.snapshot == nil {
		if snaps, err = st.withOtherBranches(snaps); err != nil {
			return nil, err
		}
	}
	log := []client.Snapshot{}
	for _, snap := range snaps {
		if hasLabels(snap, req.Labels) {
			described, err := describeSnapshot(st.ref, snap)
			if err != nil {
				return nil, err
			}
			log = append(log, described)
		}
	}
	return log, nil
}

func hasLabels(snap snapshot.Snapshot, labels map[string]string) bool {
	for key, want := range labels {
		if got, ok := snap.Labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// changing returns those of a history's snapshots, newest first, that changed anything at or below some paths.
func (st *state) changing(snaps []snapshot.Snapshot, paths []string) ([]snapshot.Snapshot, error) {
	routes, err := st.cover(paths)
	if err != nil {
		return nil, err
	}
	library, changed := st.manager.library, map[snapshot.ID]bool{}
	for _, r := range routes {
		before := st.history.ForkPoint()[r.Path]
		for _, snap := range slices.Backward(snaps) {
			after, err := st.filesIn(snap, r.Path)
			if fault.KindOf(err) == fault.NotFound {
				continue // Its version of a shared route has been removed.
			}
			trees := diff.Compare(library.View(before), library.View(after))
			for i := 0; err == nil && !changed[snap.ID] && i < len(r.tops); i++ {
				changed[snap.ID], err = trees.AnyChange(r.tops[i])
			}
			if before = after; err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(snaps, func(snap snapshot.Snapshot) bool { return !changed[snap.ID] }), nil
}
