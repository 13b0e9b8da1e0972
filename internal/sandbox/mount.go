package sandbox

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/connection"
	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/supervisor"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const mountPrefix = "mount/"

// description is all that the next worker needs to take a mount over.
type description struct {
	ID       string
	Name     snapshot.Name
	Snapshot snapshot.ID // Empty for the live state.
	Selector string      // The snapshot as the user named it.
	Owner    client.Owner
	Since    time.Time
	Routes   []mount.Route
	Volumes  map[string]usedVolume    // By route path.
	External map[string]externalRoute // By route path. The name lock guards it.
	Exposed  mount.Exposed

	// These keep it mounted, as runs do. Change them under both the name lock and Manager.mu.
	Dirs     map[string]mount.Exposed
	Attached bool
	Holders  []string // Of the volume plugin.
}

type usedVolume struct {
	Spec   connection.Spec
	Access connection.Access
}

// mounted is a mounted sandbox or snapshot.
type mounted struct {
	description
	state       *state                    // Keeps the histories of its volumes open. The name lock guards it.
	trees       map[string]*external.Tree // Of External.
	socket      *os.File
	stopServing func()
}

func (mt *mounted) ref() ref.Ref {
	return ref.Ref{Kind: ref.Sandbox, Name: mt.Name.Name, Snapshot: string(mt.Snapshot)}
}

func (mt *mounted) plan(dir string, secrets map[string][]byte) mount.Plan {
	return mount.Plan{ID: mt.ID, Dir: dir, UID: mt.Owner.UID, GID: mt.Owner.GID, Routes: mt.Routes, Secrets: secrets}
}

// mount mounts the state that r names, whole or not at all.
func (m *Manager) mount(ctx context.Context, req request, r ref.Ref, dir string) (_ *mounted, err error) {
	ctx = context.WithoutCancel(ctx)
	st, err := m.openMounted(req.tenant, r)
	if err != nil {
		return nil, err
	}
	mt := &mounted{state: st, description: description{
		ID: ref.NewID(), Name: st.info.Name, Snapshot: snapshot.ID(st.ref.Snapshot), Selector: req.ref.Snapshot, Since: time.Now(),
		Owner: *cmp.Or(req.Owner, st.settings.Owner, daemonOwner()), Volumes: map[string]usedVolume{}, Dirs: map[string]mount.Exposed{},
	}}
	defer func() {
		if err != nil {
			m.warn(mt, "undo a failed mount", m.tearDown(mt))
			st.close()
		}
	}()
	if err := m.reachExternal(ctx, mt, req.AWS); err != nil {
		return nil, err
	}
	if err := st.claimOwn(req.Force); err != nil {
		return nil, err
	}
	st.glance()
	if err := m.prepareRoutes(ctx, mt); err != nil {
		return nil, err
	}
	if mt.Exposed, err = m.mounts.Expose(ctx, mt.plan(dir, req.Secrets)); err != nil {
		return nil, err
	}
	if mt.socket, err = supervisor.Listen(mt.Exposed.Socket, 0o660); err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(mt.Exposed.Socket, int(mt.Owner.UID), int(mt.Owner.GID)); err != nil {
			return nil, err
		}
	}
	if err := m.deposit(mt); err != nil {
		return nil, err
	}
	st.noteUse()
	return mt, m.publish(mt)
}

var routeKinds = map[policy.Backend]mount.Kind{
	policy.Volume: mount.Volume, policy.Drive: mount.Volume, policy.S3: mount.Volume,
	policy.Host: mount.Host, policy.Scratch: mount.Scratch, policy.Secret: mount.Secret,
}

// prepareRoutes changes no volume until every route has been found and connected.
func (m *Manager) prepareRoutes(ctx context.Context, mt *mounted) (err error) {
	if err := mt.state.checkMountPoints(); err != nil {
		return err
	}
	routes := mt.state.settings.routes()
	mt.Routes = make([]mount.Route, len(routes))
	for _, readOnly := range []bool{false, true} { // Writers first, for the readers to follow.
		for i, r := range routes {
			if r.ReadOnly != readOnly {
				continue
			}
			if mt.Routes[i], err = m.prepareRoute(ctx, mt, r); err != nil {
				return err
			}
		}
	}
	return m.prepareVolumes(mt)
}

func (m *Manager) prepareRoute(ctx context.Context, mt *mounted, r policy.Route) (route mount.Route, err error) {
	route = mount.Route{Path: r.Path, Kind: routeKinds[r.Backend], ReadOnly: r.ReadOnly}
	switch r.Backend {
	case policy.Scratch:
		route.Bytes, route.Inodes = r.Quota, r.Inodes
	case policy.Secret:
		route.ReadOnly = true
	case policy.Host:
		route.Source, route.ReadOnly = r.Source, r.ReadOnly || mt.Snapshot != ""
	case policy.S3:
		route.Source, err = m.connectExternal(ctx, mt, r.Path)
	case policy.Volume, policy.Drive:
		r.ReadOnly = r.ReadOnly || mt.Snapshot != ""
		route.ReadOnly = r.ReadOnly
		route.Source, err = m.connect(ctx, mt, r)
	}
	return route, err
}

// connect finds or makes the FUSE connection of a stored route and returns its directory.
func (m *Manager) connect(ctx context.Context, mt *mounted, r policy.Route) (string, error) {
	p, err := mt.state.place(r)
	if err != nil {
		return "", err
	}
	access := connection.Write
	if r.ReadOnly {
		access = connection.Read
	} else if r.Backend == policy.Drive {
		access = connection.WriteAlone
	}
	spec := connection.Spec{History: p.history.Info().ID, Volume: p.volume, Owner: mt.Owner, ReadOnly: r.ReadOnly && isOwn(r), Setuid: r.Path == rootPath}
	points := mountPoints(mt.state.settings.Routes, r.Path)
	if r.ReadOnly && !isOwn(r) && p.frozen == nil {
		// A reader follows a writer behind a read-only bind, which needs root and
		// the mount points in place. Otherwise it gets the state of this moment.
		if os.Geteuid() == 0 && len(existingDirs(p.open(m.library), points)) == len(points) {
			if dir, ok := m.connections.Follow(mt.ID, spec); ok {
				mt.Volumes[r.Path] = usedVolume{spec, access}
				return dir, mt.state.claim(p.history) // The connection may outlast its writer.
			}
		}
		frozen, err := p.freeze()
		if err != nil {
			return "", err
		}
		p.frozen = &frozen
	}
	if p.frozen != nil {
		spec.Frozen, spec.ReadOnly, spec.MountPoints = p.frozen, true, points
	}
	mt.Volumes[r.Path] = usedVolume{spec, access}
	dir, err := m.openConnection(ctx, mt, r.Path, p)
	switch {
	case errors.Is(err, connection.ErrOtherWriter):
		return "", fault.Conflict.Errorf("drive %q has a writer already; unmount that sandbox, or attach the drive with :ro", r.Source)
	case errors.Is(err, connection.ErrOtherOwner):
		return "", fault.Conflict.Errorf("another sandbox has the volume of %q mounted under another owner; give the same --owner, or unmount that one", r.Path)
	}
	return dir, err
}

func (m *Manager) openConnection(ctx context.Context, mt *mounted, path string, p place) (string, error) {
	if p.frozen == nil {
		if err := mt.state.claim(p.history); err != nil {
			return "", err
		}
	}
	used, volume := mt.Volumes[path], p.open(m.library)
	if p.frozen != nil {
		if err := volume.Configure(store.Rules{MountPoints: used.Spec.MountPoints}); err != nil {
			return "", err
		}
	}
	return m.connections.Open(ctx, mt.ID, used.Access, used.Spec, volume)
}

// deposit leaves a mount's description and socket with the supervisor.
func (m *Manager) deposit(mt *mounted) error {
	data, err := cbor.Marshal(mt.description)
	if err != nil {
		return err
	}
	return m.keeper.Deposit(mountPrefix+mt.ID, supervisor.Item{Files: []*os.File{mt.socket}, Data: data})
}

// publish serves a mount's own socket and lets other requests find the mount.
func (m *Manager) publish(mt *mounted) error {
	listener, err := net.FileListener(mt.socket)
	if err != nil {
		return err
	}
	mt.stopServing = m.serve(Self{Tenant: mt.Name.Tenant, Ref: mt.ref()}, listener)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mounted[mt.ID] = mt
	return nil
}

// describe reports a mount as it is shown at one of its directories.
func (mt *mounted) describe(ctx context.Context, source client.Source, exposed mount.Exposed) client.Mount {
	s := mt.state.settings
	result := client.Mount{Sandbox: mt.Name.Name, Snapshot: string(mt.Snapshot), User: mt.state.info.User, Source: source,
		Dir: exposed.Dir, Owner: mt.Owner, Flags: mount.Flags(exposed.Binds), Env: s.Env, Image: s.Image,
		Unavailable: mt.unavailable(), Unsettled: mt.state.manager.unsettled(ctx, mt.state)}
	if result.Unmerged = mt.state.unmerged(); source != client.SourceLive {
		result.TakenOver = mt.state.takenOver
	}
	if result.Env == nil {
		result.Env = map[string]string{}
	}
	for _, bind := range exposed.Binds {
		if r, ok := routeAt(s.Routes, bind.Path); ok {
			result.Routes = append(result.Routes, client.Route{Path: bind.Path, Source: bind.Source, Backend: string(r.Backend), ReadOnly: bind.ReadOnly})
		} else {
			result.Control = bind.Source
		}
	}
	return result
}

// warn logs a failure that no caller is waiting to hear of.
func (m *Manager) warn(mt *mounted, doing string, err error) {
	if err != nil {
		m.log.Warn(doing, "mount", mt.ID, "error", err)
	}
}
