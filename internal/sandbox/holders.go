package sandbox

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/snapshot"
)

// hold brings a sandbox up and calls keep, which gives it a reason to stay
// mounted. If keep fails and nothing else holds the sandbox, all is undone.
func (m *Manager) hold(ctx context.Context, req request, dir string, keep func(*mounted) (mount.Exposed, error)) (client.Mount, error) {
	first, retried, err := recall[opened](m, req.tenant, req.once)
	if err != nil {
		return client.Mount{}, err
	} else if first.Mount != "" {
		return m.mountedBefore(ctx, first, dir)
	}
	mt, source, err := m.bringUp(ctx, req, dir)
	if err != nil {
		return client.Mount{}, err
	}
	exposed, err := keep(mt)
	if m.library.IsErased(mt.state.info.ID) { // The erasure may have looked for mounts before this one was up.
		m.endErasedLocked(mt)
		return client.Mount{}, keys.ErrErased
	}
	if err != nil {
		made := req.ref.Snapshot == "" && (source == client.SourceFresh || source == client.SourceSnapshot)
		mt.state.settings.Ephemeral = mt.state.settings.Ephemeral || made
		m.settle(mt)
		return client.Mount{}, err
	}
	if retried {
		source = first.Source
	}
	m.warn(mt, "note what a mount reaches", m.noteReach(mt.state))
	return mt.describe(ctx, source, exposed), m.note(req.tenant, req.once, opened{Source: source, Mount: mt.ID})
}

// lockRequest checks a request and takes its sandbox's name lock.
func (m *Manager) lockRequest(tenant string, open client.OpenRequest) (req request, unlock func(), err error) {
	if req, err = m.checkRequest(tenant, open); err == nil {
		unlock, err = m.lock(nameOf(tenant, req.ref))
	}
	return req, unlock, err
}

// changeHolders changes what keeps mt mounted, and tells the supervisor.
func (m *Manager) changeHolders(mt *mounted, change func()) error {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	return m.deposit(mt)
}

// Mount creates or resumes a sandbox and shows its routes below a directory until Unmount.
func (m *Manager) Mount(ctx context.Context, tenant string, open client.MountRequest, once snapshot.Once) (client.Mount, error) {
	if !filepath.IsAbs(open.Dir) {
		return client.Mount{}, fault.Usage.Errorf("the directory %.200q is not absolute; give its full path", open.Dir)
	}
	req, unlock, err := m.lockRequest(tenant, open.OpenRequest)
	if err != nil {
		return client.Mount{}, err
	}
	defer unlock()
	req.once = once
	dir, release, err := m.claimDir(ctx, req, filepath.Clean(open.Dir))
	if err != nil {
		return client.Mount{}, err
	}
	defer release()
	return m.hold(ctx, req, dir, func(mt *mounted) (exposed mount.Exposed, err error) {
		if exposed, ok := mt.Dirs[dir]; ok {
			return exposed, nil
		}
		if exposed = mt.Exposed; exposed.Dir != dir {
			if exposed, err = m.mounts.ExposeAt(context.WithoutCancel(ctx), mt.plan(dir, nil)); err != nil {
				return exposed, err
			}
		}
		return exposed, m.changeHolders(mt, func() { mt.Dirs[dir] = exposed })
	})
}

// claimDir checks that req's sandbox can be shown at dir, or is already, and
// keeps other mounts away from it until release. It returns the real path.
func (m *Manager) claimDir(ctx context.Context, req request, dir string) (resolved string, release func(), err error) {
	resolved, err = m.mounts.Resolve(ctx, dir)
	if err != nil {
		return "", nil, err
	}
	// A directory is locked as a name that no sandbox can have, always after the sandbox's own.
	unlock, err := m.lock(sandboxName("", resolved))
	if err != nil {
		return "", nil, err
	}
	if there := m.mountsWhere(func(mt *mounted) bool { _, ok := mt.Dirs[resolved]; return ok }); len(there) > 0 {
		if mt := there[0]; mt.Name == nameOf(req.tenant, req.ref) && m.isMountOf(mt, req.ref) {
			return resolved, unlock, nil
		}
		unlock()
		return "", nil, fault.Conflict.Errorf("%q is busy: another sandbox or snapshot is mounted there; unmount it, or choose another directory", dir)
	}
	if resolved, err = m.mounts.CheckDir(ctx, resolved); err != nil {
		unlock()
		return "", nil, err
	}
	return resolved, unlock, nil
}

// Attach creates or resumes a sandbox and puts its routes into a running container until Unmount.
func (m *Manager) Attach(ctx context.Context, tenant string, open client.AttachRequest, once snapshot.Once) (client.Mount, error) {
	if err := mount.CheckAttach(open.PID); err != nil {
		return client.Mount{}, err
	}
	req, unlock, err := m.lockRequest(tenant, open.OpenRequest)
	if err != nil {
		return client.Mount{}, err
	}
	defer unlock()
	req.once = once
	return m.hold(ctx, req, "", func(mt *mounted) (mount.Exposed, error) {
		// First, so that a worker's death cannot leave the container with routes that nobody serves.
		before := mt.Attached
		err := m.changeHolders(mt, func() { mt.Attached = true })
		if err == nil {
			err = mount.Attach(context.WithoutCancel(ctx), open.PID, mt.Exposed.Binds)
		}
		if err != nil {
			m.warn(mt, "undo a failed attach", m.changeHolders(mt, func() { mt.Attached = before }))
		}
		return mt.Exposed, err
	})
}

// Hold keeps a sandbox mounted for a named holder until Release, and returns what to bind.
func (m *Manager) Hold(ctx context.Context, tenant, name, holder string) (binds []mount.Bind, err error) {
	user, err := m.userOf(tenant, name)
	if err != nil {
		return nil, err
	}
	req, unlock, err := m.lockRequest(tenant, client.OpenRequest{Sandbox: name, Options: client.Options{User: user, Existing: true}})
	if err != nil {
		return nil, err
	}
	defer unlock()
	_, err = m.hold(ctx, req, "", func(mt *mounted) (mount.Exposed, error) {
		binds = mt.Exposed.Binds
		return mt.Exposed, m.changeHolders(mt, func() {
			if !slices.Contains(mt.Holders, holder) {
				mt.Holders = append(mt.Holders, holder)
			}
		})
	})
	return binds, err
}

// Release ends a Hold. The last holder unmounts the sandbox.
func (m *Manager) Release(tenant, name, holder string) error {
	unlock, err := m.lock(sandboxName(tenant, name))
	if err != nil {
		return err
	}
	defer unlock()
	mt := m.mountOf(sandboxName(tenant, name), "")
	if mt == nil {
		return nil
	}
	err = m.changeHolders(mt, func() { mt.Holders = slices.DeleteFunc(mt.Holders, func(h string) bool { return h == holder }) })
	if err == nil && !m.isHeld(mt) {
		_, err = m.unmount(mt)
	}
	return err
}

// Binds returns what to bind for a sandbox, or nil if it is not mounted.
func (m *Manager) Binds(tenant, name string) ([]mount.Bind, error) {
	if mt := m.mountOf(sandboxName(tenant, name), ""); mt != nil {
		return mt.Exposed.Binds, nil
	}
	_, err := m.describeName(sandboxName(tenant, name))
	return nil, err
}

func (m *Manager) isHeld(mt *mounted) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(mt.Dirs) > 0 || mt.Attached || len(mt.Holders) > 0 || len(m.runsOf(mt)) > 0
}

// settle unmounts mt if nothing holds it.
func (m *Manager) settle(mt *mounted) {
	if !m.isHeld(mt) {
		_, err := m.unmount(mt)
		m.warn(mt, "unmount", err)
	}
}
