// Package sandbox is a sandbox's life: create, resolve, mount, snapshot, fork,
// restore, unmount and remove, with the drives and memories that its routes reach.
//
// Callers have authorised each request; this package checks what it says.
package sandbox

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"github.com/loamfs/loam/internal/connection"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keylock"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// Config is what a Manager works with.
type Config struct {
	Log         *slog.Logger
	Policy      *policy.Policy
	Library     *snapshot.Library
	Mounts      *mount.Table
	Connections *connection.Table
	Keeper      connection.Keeper
	Hidden      []string // Paths of the host that commands should not see.
}

// Self is the scope of a sandbox's own socket.
type Self struct {
	Tenant string
	Ref    ref.Ref // With a snapshot's id if that is what is mounted.
}

// SocketServer serves a sandbox's own socket until stop is called.
type SocketServer func(Self, net.Listener) (stop func())

// Manager runs every sandbox of a home. It is safe for concurrent use.
type Manager struct {
	log         *slog.Logger
	policy      *policy.Policy
	library     *snapshot.Library
	mounts      *mount.Table
	connections *connection.Table
	keeper      connection.Keeper
	hidden      []string
	serve       SocketServer
	artifacts   Artifacts

	closing  context.Context // Ends when the manager takes no more mounts.
	refuse   context.CancelFunc
	changes  sync.WaitGroup // Holders of name locks, and the idle watcher.
	stopping sync.Mutex     // Stands in for the name locks once the manager is closed.
	limiting sync.Mutex     // Orders the changes to the settings of shared volumes.

	locks keylock.Locks[snapshot.Name]

	// mu guards the fields below. Take a name lock before it, never after.
	mu        sync.Mutex
	mounted   map[string]*mounted // By mount id.
	runs      map[string]*run     // By run id.
	settingUp map[snapshot.Name]bool
	evicted   map[string]snapshot.Name // By the id of a run that has yet to hear of it.
}

// New returns a manager, which serves nothing until Start.
func New(config Config) *Manager {
	m := &Manager{
		log: config.Log, policy: config.Policy, library: config.Library, mounts: config.Mounts,
		connections: config.Connections, keeper: config.Keeper, hidden: config.Hidden,
		mounted: map[string]*mounted{}, runs: map[string]*run{},
		settingUp: map[snapshot.Name]bool{}, evicted: map[string]snapshot.Name{},
	}
	m.closing, m.refuse = context.WithCancel(context.Background())
	m.library.WhenErased(m.endErased)
	return m
}

// Close interrupts or waits for the changes under way, and allows no more. The
// mounts stay as they are, for the next worker.
func (m *Manager) Close() {
	m.mu.Lock()
	m.refuse()
	m.mu.Unlock()
	m.changes.Wait()
}

// lock orders the mounts, unmounts and removal of one sandbox. Snapshots
// and reads do not take it: they may come from a setup that runs under it.
func (m *Manager) lock(name snapshot.Name) (unlock func(), err error) {
	m.mu.Lock()
	if m.closing.Err() != nil {
		m.mu.Unlock()
		return nil, fault.Unreachable.Errorf("the daemon is stopping or restarting; try again in a moment")
	}
	m.changes.Add(1)
	m.mu.Unlock()

	release, _ := m.locks.Lock(context.Background(), name) // Only its context makes it fail.
	return func() {
		release()
		m.changes.Done()
	}, nil
}

// mountsWhere returns the mounts that match, which is called with mu held.
func (m *Manager) mountsWhere(match func(*mounted) bool) (found []*mounted) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mt := range m.mounted {
		if match(mt) {
			found = append(found, mt)
		}
	}
	return found
}

// mountOf returns the mount of a sandbox's snapshot, or with "" of its live state; or nil.
func (m *Manager) mountOf(name snapshot.Name, at snapshot.ID) *mounted {
	for _, mt := range m.mountsWhere(func(mt *mounted) bool { return mt.Name == name && mt.Snapshot == at }) {
		return mt
	}
	return nil
}

// isMounted reports whether a sandbox or any snapshot of it is mounted.
func (m *Manager) isMounted(name snapshot.Name) bool {
	return len(m.mountsWhere(func(mt *mounted) bool { return mt.Name == name })) > 0
}

// MountCount returns how many sandboxes and snapshots are mounted, for all tenants.
func (m *Manager) MountCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.mounted)
}

// Policy returns the policy in force.
func (m *Manager) Policy() *policy.Policy { return m.policy }

// interruptible returns a context that also ends when the daemon stops or restarts.
func (m *Manager) interruptible(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.closing, cancel)
	return ctx, func() { stop(); cancel() }
}
