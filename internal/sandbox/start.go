package sandbox

import (
	"context"
	"errors"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/supervisor"
)

// Start takes over the mounts and runs that an earlier worker left in held, and
// clears whatever else it, or a daemon that was killed, left behind.
func (m *Manager) Start(ctx context.Context, held map[string]supervisor.Item, serve SocketServer) error {
	m.serve = serve
	var mountIDs []string
	for _, mt := range m.takeOverAll(ctx, held) {
		if err := m.publish(mt); err != nil {
			return err
		}
		mountIDs = append(mountIDs, mt.ID)
	}
	if err := m.mounts.Sweep(ctx, mountIDs, m.connections.FinishTakeover()); err != nil {
		m.log.Error("clear dead mounts", "error", err)
	}
	for _, id := range mountIDs {
		if err := m.takeOverRuns(id, held); err != nil {
			return err
		}
	}
	for key, item := range held {
		if strings.HasPrefix(key, runPrefix) {
			m.drop(key, item)
		}
	}
	m.discardLeftovers()
	if m.policy.IdleSnapshot > 0 {
		m.changes.Go(m.watchIdle)
	}
	return nil
}

func (m *Manager) drop(key string, item supervisor.Item) {
	err := m.keeper.Withdraw(key)
	for _, file := range item.Files {
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		m.log.Warn("drop a deposit", "key", key, "error", err)
	}
}

// takeOverAll serves the files of every mount in held. Control requests wait until it has returned.
func (m *Manager) takeOverAll(ctx context.Context, held map[string]supervisor.Item) (mounts []*mounted) {
	defer m.library.TakingOver()()
	for key, item := range held {
		if id, ok := strings.CutPrefix(key, mountPrefix); ok {
			// One mount that cannot be served must not stop the others.
			mt := &mounted{socket: item.Files[0]}
			if err := m.takeOver(ctx, mt, item.Data); err != nil {
				m.log.Error("take over a mount", "mount", id, "error", err)
				m.drop(key, item)
			} else {
				mounts = append(mounts, mt)
			}
		}
	}
	return mounts
}

func (m *Manager) takeOver(ctx context.Context, mt *mounted, deposited []byte) (err error) {
	if err := cbor.Unmarshal(deposited, &mt.description); err != nil {
		return err
	}
	if mt.state, err = m.openMounted(mt.Name.Tenant, mt.ref()); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.connections.Release(ctx, mt.ID))
			mt.state.close()
		}
	}()
	if err := mt.state.claimOwn(false); err != nil {
		return err
	}
	for path, used := range mt.Volumes {
		h, err := m.library.AcquireID(used.Spec.History)
		if err != nil {
			return err
		}
		if _, err := configure(h); err != nil {
			return err
		}
		mt.state.acquired = append(mt.state.acquired, h)
		if _, err := m.openConnection(ctx, mt, path, place{history: h, volume: used.Spec.Volume, frozen: used.Spec.Frozen}); err != nil {
			return err
		}
	}
	return m.takeOverExternal(ctx, mt)
}

// takeOverRuns moves a mount's runs out of held, and unmounts it if nothing holds it.
func (m *Manager) takeOverRuns(mountID string, held map[string]supervisor.Item) error {
	mt := m.mountsWhere(func(mt *mounted) bool { return mt.ID == mountID })[0]
	unlock, err := m.lock(mt.Name)
	if err != nil {
		return err
	}
	defer unlock()
	for key, item := range held {
		if id, ok := strings.CutPrefix(key, runPrefix); ok && string(item.Data) == mountID {
			m.warn(mt, "take over a run", errors.Join(m.watchRun(id, mt, item.Files[0]), item.Files[0].Close()))
			delete(held, key)
		}
	}
	m.settle(mt)
	return nil
}

// discardLeftovers removes the ephemeral and half set up sandboxes whose unmount never came.
func (m *Manager) discardLeftovers() {
	infos, err := m.library.Disposables()
	if err != nil {
		// One tenant's damage must not keep the daemon from the others, or from a check.
		m.log.Error("cannot list a tenant's disposable sandboxes", "error", err)
	}
	for _, info := range infos {
		if s, err := decodeSettings(info.Settings); err == nil && s.disposable() {
			m.discardUnmounted(info.Name)
		}
	}
}
