package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
)

// bringUp returns the mount that req asks for: live, else resumed, else made
// anew. A new mount may be shown at dir already. The caller has the name
// lock, and gives the mount a holder or settles it.
func (m *Manager) bringUp(ctx context.Context, req request, dir string) (*mounted, client.Source, error) {
	if req.ref.Snapshot == "" {
		m.evictIfOvertaken(nameOf(req.tenant, req.ref))
	}
	branched := m.library.BranchMemories(nameOf(req.tenant, req.ref))
	defer branched()
	st, err := m.open(req.tenant, req.ref)
	if errors.Is(err, fault.NotFound) && !req.Existing && req.ref.Snapshot == "" {
		branched()
		mt, err := m.mountFresh(ctx, req, dir)
		if req.from != nil {
			return mt, client.SourceSnapshot, err
		}
		return mt, client.SourceFresh, err
	} else if err != nil {
		return nil, "", err
	}
	defer st.close()
	switch {
	case req.User != "" && req.User != st.info.User:
		return nil, "", fault.Conflict.Errorf("sandbox %q is another user's; choose another name, or copy it with \"loam fork --user\"", req.ref.Name)
	case req.Ephemeral && !st.settings.Ephemeral:
		return nil, "", fault.Conflict.Errorf("sandbox %q exists, and --ephemeral would discard it; use a new name with --from %s", req.ref.Name, req.ref.Name)
	case st.snapshot == nil && st.settings.Ephemeral && !req.Ephemeral:
		return nil, "", fault.Conflict.Errorf("sandbox %q is ephemeral, so this work would be discarded; add --ephemeral, or use a new name with --from %s", req.ref.Name, req.ref.Name)
	case st.snapshot == nil && st.settings.SettingUp:
		return nil, "", fault.Conflict.Errorf("the setup of sandbox %q did not finish; remove it with \"loam rm %s\"", req.ref.Name, req.ref.Name)
	}
	source := client.SourceLive
	if st.snapshot != nil {
		source = client.SourceSnapshot
	}
	if mt := m.mountOf(st.info.Name, snapshot.ID(st.ref.Snapshot)); mt != nil {
		return mt, source, m.join(ctx, mt, req)
	}
	if err := mount.Available(); err != nil {
		return nil, "", err
	}
	if st.snapshot != nil {
		if err := req.checkSecrets(st.settings); err != nil {
			return nil, "", err
		}
		branched()
		mt, err := m.mount(ctx, req, st.ref, dir)
		return mt, source, err
	}
	if err := st.claimOwn(req.Force); err != nil {
		return nil, "", err
	}
	branched()
	mt, err := m.resume(ctx, st, req, dir)
	if err == nil {
		mt.state.takenOver = append(st.takenOver, mt.state.takenOver...)
	}
	return mt, client.SourceResumed, err
}

func (m *Manager) mountFresh(ctx context.Context, req request, dir string) (*mounted, error) {
	if err := mount.Available(); err != nil {
		return nil, err
	}
	if len(req.manifest.Setup) > 0 {
		dir = "" // The user's directory is not touched until the sandbox is whole.
		if err := m.checkFree(req.tenant, req.ref); err != nil {
			return nil, err
		}
		defer m.beginSetup(nameOf(req.tenant, req.ref))()
	}
	if err := m.create(ctx, req); err != nil {
		return nil, err
	}
	mt, err := m.mount(ctx, req, req.ref, dir)
	if err != nil {
		m.discard(nameOf(req.tenant, req.ref))
		return nil, err
	}
	if len(req.manifest.Setup) > 0 {
		if err := m.runSetup(ctx, mt, req); err != nil {
			m.settle(mt)
			return nil, err
		}
	}
	return mt, nil
}

func (m *Manager) resume(ctx context.Context, st *state, req request, dir string) (*mounted, error) {
	s, err := m.adjust(st.settings, req, st.info.User)
	if err != nil {
		return nil, err
	}
	add, err := m.missingVolumes(req.tenant, st.info.User, &s, st.info.Volumes)
	if err != nil {
		return nil, err
	}
	if err := m.ensureShared(req.tenant, st.info.User, s.routes()); err != nil {
		return nil, err
	}
	before := st.settings
	st.settings = s
	for path, first := range add {
		st.places[path] = place{frozen: &first}
	}
	if err := st.checkMountPoints(); err != nil {
		return nil, err
	}
	if err := reconfigure(st.history, s, add); err != nil {
		return nil, err
	}
	mt, err := m.mount(ctx, req, req.ref, dir)
	if err != nil {
		return nil, errors.Join(err, reconfigure(st.history, before, nil))
	}
	return mt, nil
}

// join checks that a sandbox is mounted as req wants it, and adds req's secrets and credentials.
func (m *Manager) join(ctx context.Context, mt *mounted, req request) error {
	s := mt.state.settings
	differs := func(what string) error {
		return fault.Conflict.Errorf("sandbox %q is mounted with %s; unmount it first", req.ref.Name, what)
	}
	if req.Owner != nil && *req.Owner != mt.Owner {
		return differs("another owner")
	}
	if req.Memories != "" && req.Memories != cmp.Or(s.Memories, client.MemoriesShared) {
		return differs("another memories mode")
	}
	for _, want := range req.drives {
		want, err := m.checkDrive(req.tenant, mt.state.info.User, want)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(s.Routes, func(r policy.Route) bool {
			return r.Backend == policy.Drive && r.Path == want.Path && r.Source == want.Source && r.ReadOnly == want.ReadOnly
		}) {
			return differs("other drives")
		}
	}
	if err := req.checkSecrets(s); err != nil {
		return err
	}
	if err := m.renewExternal(ctx, mt, req.AWS); err != nil || len(req.Secrets) == 0 {
		return err
	}
	return m.mounts.SupplySecrets(context.WithoutCancel(ctx), mt.ID, mt.Owner.UID, mt.Owner.GID, req.Secrets)
}

func daemonOwner() *client.Owner {
	return &client.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())} //nolint:gosec // Ids are 32 bits wide.
}
