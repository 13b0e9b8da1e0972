package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

const (
	parallelUnmounts = 8
	discardPatience  = 2 * time.Second
)

// Unmount takes a sandbox away from everything that holds it. A bare name means
// the live state, or if that is not mounted, every mounted snapshot.
func (m *Manager) Unmount(tenant string, r ref.Ref, once snapshot.Once) (result client.Unmounted, err error) {
	name := nameOf(tenant, r)
	unlock, err := m.lockSetUp(name)
	if err != nil {
		return result, err
	}
	defer unlock()
	defer func() { err = m.explainUnmount(name, err) }()
	switch first, retried, err := recall[closed](m, tenant, once); {
	case err != nil:
		return result, err
	case first.Result != nil:
		return *first.Result, nil
	case retried:
		return m.finishUnmount(tenant, r, first.Mounts, once)
	}
	all := m.mountsWhere(func(mt *mounted) bool { return mt.Name == name })
	targets := slices.DeleteFunc(slices.Clone(all), func(mt *mounted) bool { return !m.isMountOf(mt, r) })
	if len(targets) == 0 && r.Snapshot == "" {
		targets = all
	}
	if len(targets) == 0 {
		if _, err := m.library.Stat(name); err != nil {
			return result, explainMissing(err, r)
		}
		return result, fault.NotFound.Errorf("%q is not mounted; \"loam status\" shows what is", r)
	}
	var ids []string
	for _, mt := range targets {
		ids = append(ids, mt.ID)
	}
	if err := m.note(tenant, once, closed{Mounts: ids}); err != nil {
		return result, err
	}
	return m.finishUnmount(tenant, r, ids, once)
}

// isMountOf reports whether mt, a mount of r's sandbox, shows what r names or
// named when it was mounted. The caller has the name lock.
func (m *Manager) isMountOf(mt *mounted, r ref.Ref) bool {
	if r.Snapshot == "" || r.Snapshot == mt.Selector {
		return r.Snapshot == mt.Selector
	}
	snap, err := mt.state.history.Resolve(r.Snapshot)
	return err == nil && snap.ID == mt.Snapshot
}

// UnmountAll closes the manager, unmounts every sandbox, and sends everything to the remote.
func (m *Manager) UnmountAll() error {
	m.Close()
	m.stopping.Lock()
	defer m.stopping.Unlock()
	var group errgroup.Group
	group.SetLimit(parallelUnmounts)
	for _, mt := range m.mountsWhere(func(*mounted) bool { return true }) {
		group.Go(func() error {
			_, err := m.unmountThen(mt, func(*state) error { return nil }) // Or the waits of an outage would add up.
			return err
		})
	}
	failure := group.Wait()
	return errors.Join(failure, explainUnsent("every sandbox is unmounted, and is", m.library.Leave()))
}

// unmount ends a mount and then snapshots it, so that no write can follow the
// snapshot. The caller has the name lock.
func (m *Manager) unmount(mt *mounted) (client.Unmounted, error) {
	return m.unmountThen(mt, (*state).leave)
}

func (m *Manager) unmountThen(mt *mounted, send func(*state) error) (client.Unmounted, error) {
	result := client.Unmounted{StillShared: m.lingering(mt)}
	err := m.tearDown(mt)
	st := mt.state
	if mt.Snapshot == "" && !st.settings.disposable() {
		snap, failed := st.take(snapshot.Request{Reason: reasonUnmount, IfChanged: true})
		result.Snapshot, err = string(snap.ID), errors.Join(failed, err)
	}
	err = errors.Join(err, send(st))
	result.Unmerged = st.unmerged()
	st.noteLastUse()
	now := st.settings
	if mt.Snapshot != "" {
		now, _ = decodeSettings(st.history.Info().Settings) // What cannot be read is kept.
	}
	st.close()
	if now.disposable() && !m.isMounted(mt.Name) {
		m.discard(mt.Name)
	}
	return result, err
}

// lingering lists the shared routes that a container of this sandbox can go on using.
func (m *Manager) lingering(mt *mounted) []string {
	paths := []string{}
	alone, shared := m.connections.Split(mt.ID)
	if len(shared) == 0 {
		return paths
	}
	for _, holder := range m.mounts.Lingering(alone, shared) {
		paths = append(paths, holder.Path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// tearDown undoes as much of a mount as was made, going on past failures.
func (m *Manager) tearDown(mt *mounted) error {
	m.mu.Lock()
	delete(m.mounted, mt.ID)
	runs := m.runsOf(mt)
	m.mu.Unlock()
	// First, so that if this worker dies the next one finishes the job instead of reviving the mount.
	errs := []error{m.keeper.Withdraw(mountPrefix + mt.ID)}
	for _, r := range runs {
		errs = append(errs, m.dropRun(r))
	}
	if mt.stopServing != nil {
		mt.stopServing()
	}
	if mt.socket != nil {
		errs = append(errs, mt.socket.Close())
	}
	ctx := context.Background()
	return errors.Join(append(errs, m.mounts.Withdraw(ctx, mt.ID), m.connections.Release(ctx, mt.ID))...)
}

// discard removes a sandbox that is not to be kept. Requests from its socket
// may still be ending; what outlasts the wait goes at the next start.
func (m *Manager) discard(name snapshot.Name) {
	record := m.Recorder(client.ViaDaemon, "remove", name.Tenant, name.Name, "ephemeral")
	err := m.library.Remove(name)
	for deadline := time.Now().Add(discardPatience); errors.Is(err, snapshot.ErrInUse) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		err = m.library.Remove(name)
	}
	if err == nil {
		record(nil)
	} else if errors.Is(err, fault.Unreachable) && m.library.HasRemote() {
		m.library.Queue(fmt.Sprint("discard ", name.Tenant, " ", name), func() error { return m.discardLater(name) })
	} else if !errors.Is(err, fault.NotFound) {
		m.log.Warn("remove a disposable sandbox", "code", fault.KindOf(err))
	}
}

// discardLater finishes a discard that met an outage, unless the name has come to mean a sandbox that stays.
func (m *Manager) discardLater(name snapshot.Name) error {
	info, err := m.library.Stat(name)
	if err != nil {
		return err
	}
	if s, err := decodeSettings(info.Settings); err == nil && s.disposable() {
		m.discardUnmounted(name)
	}
	return nil
}

func (m *Manager) discardUnmounted(name snapshot.Name) {
	if unlock, err := m.lock(name); err == nil {
		defer unlock()
		if !m.isMounted(name) {
			m.discard(name)
		}
	}
}
