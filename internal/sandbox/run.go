package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/supervisor"
)

const runPrefix = "run/"

// A run keeps a sandbox mounted for as long as its client's connection is open.
// The supervisor has a copy of the connection, so a restart does not end it.
type run struct {
	id    string
	mount *mounted
	hold  net.Conn
}

// StartRun creates or resumes a sandbox and keeps it mounted until EndRun, or
// until the other end of hold is closed. The caller keeps its file.
func (m *Manager) StartRun(ctx context.Context, tenant string, open client.OpenRequest, hold *os.File) (client.RunStarted, error) {
	req, unlock, err := m.lockRequest(tenant, open)
	if err != nil {
		return client.RunStarted{}, err
	}
	defer unlock()
	started := client.RunStarted{ID: ref.NewID(), Hidden: m.hidden, Remote: m.library.HasRemote()}
	started.Mount, err = m.hold(ctx, req, "", func(mt *mounted) (mount.Exposed, error) {
		if err := m.keeper.Deposit(runPrefix+started.ID, supervisor.Item{Files: []*os.File{hold}, Data: []byte(mt.ID)}); err != nil {
			return mt.Exposed, err
		}
		return mt.Exposed, m.watchRun(started.ID, mt, hold)
	})
	return started, err
}

func (m *Manager) watchRun(id string, mt *mounted, hold *os.File) error {
	conn, err := net.FileConn(hold)
	if err != nil {
		return errors.Join(err, m.keeper.Withdraw(runPrefix+id))
	}
	m.mu.Lock()
	m.runs[id] = &run{id: id, mount: mt, hold: conn}
	m.mu.Unlock()
	go func() {
		_, _ = io.Copy(io.Discard, conn) // However the connection ends, the run is over.
		if m.findRun(id) == nil {
			return
		}
		record := m.Recorder(client.ViaDaemon, "end-run", mt.Name.Tenant, mt.Name.Name, "abandoned")
		if _, err := m.endRun(mt.Name.Tenant, id); m.closing.Err() == nil {
			record(err)
			m.warn(mt, "end an abandoned run", err)
		}
	}()
	return nil
}

// EndRun ends a run, if it has not ended yet. The last holder unmounts the sandbox.
func (m *Manager) EndRun(tenant, id string) (client.Unmounted, error) {
	result, err := m.endRun(tenant, id)
	return result, cmp.Or(m.evictionOf(tenant, id), err)
}

func (m *Manager) endRun(tenant, id string) (client.Unmounted, error) {
	stays := client.Unmounted{StillShared: []string{}}
	r := m.findRun(id)
	if r == nil || r.mount.Name.Tenant != tenant {
		return stays, nil
	}
	unlock, err := m.lock(r.mount.Name)
	if err != nil {
		return stays, err
	}
	defer unlock()
	if m.findRun(id) == nil {
		return stays, nil
	}
	if err := m.dropRun(r); err != nil || m.isHeld(r.mount) {
		return stays, err
	}
	return m.unmount(r.mount)
}

func (m *Manager) findRun(id string) *run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.runs[id]
}

func (m *Manager) dropRun(r *run) error {
	m.mu.Lock()
	delete(m.runs, r.id)
	m.mu.Unlock()
	return errors.Join(r.hold.Close(), m.keeper.Withdraw(runPrefix+r.id))
}

// runsOf is called with mu held.
func (m *Manager) runsOf(mt *mounted) (runs []*run) {
	for _, r := range m.runs {
		if r.mount == mt {
			runs = append(runs, r)
		}
	}
	return runs
}
