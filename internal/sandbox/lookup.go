package sandbox

import (
	"errors"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

var historyKinds = map[ref.Kind]snapshot.Kind{ref.Sandbox: snapshot.Sandbox, ref.Drive: snapshot.Drive, ref.Memories: snapshot.Memories}

func nameOf(tenant string, r ref.Ref) snapshot.Name {
	return snapshot.Name{Tenant: tenant, Kind: historyKinds[r.Kind], Name: r.Name}
}

func sandboxName(tenant, name string) snapshot.Name {
	return snapshot.Name{Tenant: tenant, Kind: snapshot.Sandbox, Name: name}
}

// explainMissing names the next step when err says that r does not exist.
func explainMissing(err error, r ref.Ref) error {
	switch {
	case !errors.Is(err, fault.NotFound):
		return err
	case r.Kind == ref.Memories:
		return fault.NotFound.Errorf("user %q has no memories; they begin with the user's first sandbox", r.Name)
	}
	return fault.NotFound.Errorf("no %s %q; \"loam list\" shows what there is", r.Kind, r.Name)
}

// A state is what a ref names, held open.
type state struct {
	manager  *Manager
	tenant   string
	ref      ref.Ref // With the snapshot's id, if it names one.
	history  *snapshot.History
	info     snapshot.Info
	settings settings           // The snapshot's, if it names one.
	snapshot *snapshot.Snapshot // Nil for the live state.
	places   map[string]place   // Those found so far, by route path.
	acquired []*snapshot.History
	unuse    func() // Set while a mount shows the snapshot.

	// With a remote: the claims on those that it writes, and whom they were taken from.
	claims    []func()
	force     bool
	takenOver []client.TakenOver
}

// disambiguate reads memories/a@b as the user a@b, if there is one.
func (m *Manager) disambiguate(tenant string, r ref.Ref) ref.Ref {
	if r.Kind == ref.Memories && r.Snapshot != "" {
		if _, err := m.library.Stat(nameOf(tenant, r.WholeUser())); err == nil {
			return r.WholeUser()
		}
	}
	return r
}

// open finds what r names. The caller closes it.
func (m *Manager) open(tenant string, r ref.Ref) (*state, error) {
	r = m.disambiguate(tenant, r)
	h, err := m.library.Acquire(nameOf(tenant, r))
	if err != nil {
		return nil, explainMissing(err, r)
	}
	s, err := configure(h)
	if err != nil {
		return nil, err
	}
	st := &state{manager: m, tenant: tenant, ref: r.At(""), history: h, info: h.Info(), settings: s,
		places: map[string]place{}, acquired: []*snapshot.History{h}}
	if r.Snapshot == "" {
		return st, nil
	}
	snap, err := resolve(h, r)
	if errors.Is(err, fault.NotFound) {
		snap, err = st.moveToBranchWith(r.Snapshot, err)
	}
	if err == nil {
		err = st.pin(snap)
	}
	if err != nil {
		st.close()
		return nil, err
	}
	return st, nil
}

// openMounted is open for a mount, whose snapshot the next worker must be able to find.
func (m *Manager) openMounted(tenant string, r ref.Ref) (*state, error) {
	st, err := m.open(tenant, r)
	if err != nil || st.snapshot == nil {
		return st, err
	}
	if st.unuse, err = st.history.Use(st.snapshot.ID); err != nil {
		st.close()
		return nil, err
	}
	return st, nil
}

func resolve(h *snapshot.History, r ref.Ref) (snapshot.Snapshot, error) {
	snap, err := h.Resolve(r.Snapshot)
	if errors.Is(err, fault.NotFound) {
		err = fault.NotFound.Errorf("no snapshot %q of %q; \"loam log\" shows the snapshots", r.Snapshot, r.At(""))
	}
	return snap, err
}

// pin makes st the state of one of its history's snapshots.
func (st *state) pin(snap snapshot.Snapshot) (err error) {
	st.snapshot, st.ref = &snap, st.ref.At(string(snap.ID))
	clear(st.places)
	st.settings, err = decodeSettings(snap.Settings)
	return err
}

func (st *state) close() {
	if st.unuse != nil {
		st.unuse()
	}
	st.unclaim()
	for _, h := range st.acquired {
		h.Release()
	}
	st.acquired, st.unuse = nil, nil
}

// openSource opens what is about to be copied.
func (m *Manager) openSource(tenant string, r ref.Ref) (*state, error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, err
	}
	if err := m.checkSetUp(st.info.Name); err != nil {
		st.close()
		return nil, err
	}
	st.noteUse()
	return st, nil
}

// link points at the snapshot that st is.
func (st *state) link() *snapshot.Link {
	return &snapshot.Link{History: st.info.ID, Snapshot: st.snapshot.ID}
}

func refOf(name snapshot.Name) ref.Ref {
	if name.Kind == snapshot.Drive {
		return ref.Ref{Kind: ref.Drive, Name: name.Name}
	}
	return ref.Ref{Kind: ref.Sandbox, Name: name.Name}
}

// RefOf words the name of a history as a ref.
func RefOf(name snapshot.Name) string {
	return ref.Ref{Kind: ref.Kind(name.Kind), Name: name.Name}.String()
}
