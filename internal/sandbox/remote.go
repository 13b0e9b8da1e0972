package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// eachHistory does something to st's shared histories, and then to its own. An outage ends it.
func (st *state) eachHistory(do func(*snapshot.History) error) error {
	if !st.manager.library.HasRemote() {
		return nil
	}
	with, failure := st.companions()
	for _, h := range append(slices.Collect(maps.Values(with)), st.history) {
		if errors.Is(failure, fault.Unreachable) {
			break
		}
		failure = errors.Join(failure, do(h))
	}
	return failure
}

// leave sends all that a mount changed, and lets other hosts have it. A conflict in a
// shared volume is no failure, since a named snapshot of it has this host's side.
func (st *state) leave() error {
	began := time.Now()
	st.unclaim()
	if st.snapshot != nil {
		return nil
	}
	return explainUnsent(fmt.Sprintf("%q is unmounted, and is", st.ref), st.eachHistory(func(h *snapshot.History) error {
		if h == st.history && st.settings.disposable() {
			return nil // It is about to be removed.
		}
		return cmp.Or(h.Leave(), h.CheckNotRescued(began))
	}))
}

func explainUnsent(subject string, err error) error {
	if errors.Is(err, fault.Unreachable) {
		return fault.Unreachable.Errorf("%s safe on this host, but not in the bucket until \"loam sync\" succeeds: %v", subject, err)
	}
	return err
}

// CheckWait checks how long a request is to wait, before it changes anything.
func (m *Manager) CheckWait(wait client.Wait) error {
	if wait == client.WaitRemote && !m.library.HasRemote() {
		return snapshot.ErrNoRemote
	}
	return nil
}

// Await follows a request that made a snapshot of r, and waits as that asked.
func (m *Manager) Await(tenant string, r ref.Ref, taken string, wait client.Wait) error {
	if wait != client.WaitRemote {
		return nil
	}
	st, err := m.open(tenant, r)
	if err != nil {
		return err
	}
	defer st.close()
	if err := st.eachHistory((*snapshot.History).Send); err != nil {
		return explainUnsent("the snapshot is", err)
	}
	return st.history.CheckKept(snapshot.ID(taken))
}

// Sync returns once the bucket has every write so far to r, or with the zero Ref to the whole tenant.
func (m *Manager) Sync(tenant string, r ref.Ref, prefer client.Prefer) error {
	if !m.library.HasRemote() {
		return snapshot.ErrNoRemote
	}
	side := map[client.Prefer]merge.Side{client.PreferLocal: merge.Target, client.PreferRemote: merge.Source}[prefer]
	wanted := func(name snapshot.Name) bool { return name.Tenant == tenant }
	sync := func() error { return m.library.Sync(tenant, side) }
	if r != (ref.Ref{}) {
		names := map[snapshot.Name]bool{}
		wanted = func(name snapshot.Name) bool { return names[name] }
		sync = func() error { return m.syncOne(tenant, r.At(""), side, names) }
	}
	err := m.library.FinishQueued()
	if !errors.Is(err, fault.Unreachable) {
		err = sync()
	}
	if errors.Is(err, snapshot.ErrLost) {
		// The fork has a name only once nothing writes.
		for _, id := range m.library.Lost() {
			m.Evict(id)
		}
		_ = sync()
	}
	return cmp.Or(m.library.TellFenced(wanted), err)
}

func (m *Manager) syncOne(tenant string, r ref.Ref, prefer merge.Side, synced map[snapshot.Name]bool) error {
	st, err := m.open(tenant, r)
	if err != nil {
		return err
	}
	defer st.close()
	synced[st.info.Name] = true
	return st.eachHistory(func(h *snapshot.History) error {
		synced[h.Info().Name] = true
		return cmp.Or(h.CheckNotElsewhere(), h.Sync(prefer))
	})
}
