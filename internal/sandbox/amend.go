package sandbox

import (
	"errors"
	"maps"
	"path"
	"slices"
	"syscall"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// A fileChange is one request of the file API that changes something.
type fileChange struct {
	path   string
	follow bool // A link in the last component stands for its target.
	makes  bool // The path need not exist.
	reads  bool // The new content depends on the old.
	apply  func(*target) error
}

// A target is the path that a change applies to, in a draft of its volume.
type target struct {
	node // With no attr if nothing has the path.
	// mountPoints are where any sandbox that writes to the volume has other routes.
	mountPoints []string
	result      client.FileChange
}

// changeFile applies a change to the live state that r names, whole or not at all.
func (m *Manager) changeFile(tenant string, r ref.Ref, once snapshot.Once, change fileChange) (client.FileChange, error) {
	st, err := m.openSource(tenant, r)
	if err != nil {
		return client.FileChange{}, err
	}
	defer st.close()
	if done, found, err := st.recallChange(once); found || err != nil {
		return done, err
	}
	t, p, err := st.aim(change)
	if err != nil {
		return client.FileChange{}, err
	}
	outcome := func(stillOpen []string) client.FileChange {
		t.result.StillOpen = orEmpty(noted(stillOpen))
		return t.result
	}
	amendment := snapshot.Amendment{
		Volume: p.volume, Route: t.route.Path, Once: once,
		Outcome: func(stillOpen []string) any { return outcome(stillOpen) },
		Edit: func(draft *store.Volume) (err error) {
			t.volume = draft
			if t.attr, err = draft.Resolve(t.inside, false); errors.Is(err, syscall.ENOENT) && change.makes {
				t.attr, err = store.Attr{}, nil
			}
			if err != nil {
				return err
			}
			return change.apply(t)
		},
	}
	if change.reads {
		amendment.Reads = t.inside
	}
	stillOpen, err := p.history.Amend(amendment)
	if err != nil {
		return client.FileChange{}, t.explain(err)
	}
	return outcome(stillOpen), nil
}

// recallChange looks in every history that a change may have gone to.
func (st *state) recallChange(once snapshot.Once) (done client.FileChange, found bool, err error) {
	if once == "" {
		return done, false, nil
	}
	shared, err := st.companions()
	for _, h := range append(slices.Collect(maps.Values(shared)), st.history) {
		if err == nil && !found {
			done, found, err = snapshot.Recall[client.FileChange](once, h)
		}
	}
	return done, found, err
}

// aim finds where a change goes, or says why it may not.
func (st *state) aim(change fileChange) (*target, place, error) {
	switch {
	case st.snapshot != nil:
		return nil, place{}, fault.Usage.Errorf("a snapshot cannot change; leave out the @ to change the live state")
	case change.path == "":
		return nil, place{}, fault.Usage.Errorf("the path is missing; name a file, such as %s/notes.md", policy.Workspace)
	}
	last, missing, err := st.walkAsFarAsExists(change.path, change.follow)
	if len(missing) == 0 && err != nil {
		return nil, place{}, err
	}
	t := &target{node: node{path: path.Join(last.path, path.Join(missing...))}}
	t.result.Path = t.path
	var routed bool
	switch t.route, t.inside, routed = st.settings.routes().Find(t.path); {
	case slices.Contains(missing, ".."), routed && err != nil && !change.makes:
		return nil, place{}, err
	case !routed:
		return nil, place{}, fault.Refused.Errorf("%.300q is in no route of %q; listing / shows the routes", t.path, st.ref)
	case t.route.ReadOnly:
		return nil, place{}, fault.Refused.Errorf("%q has %s read-only; write somewhere else", st.ref, t.route.Path)
	}
	p, err := st.writablePlace(t.route)
	if err != nil {
		return nil, p, err
	}
	ofVolume, err := decodeSettings(p.history.Info().Settings)
	t.mountPoints = union(mountPoints(st.settings.Routes, t.route.Path), ofVolume.MountPoints)
	return t, p, err
}

// writablePlace gives a shared volume what a mount would: its existence, and the route's limits.
func (st *state) writablePlace(r policy.Route) (place, error) {
	if isOwn(r) {
		return st.place(r)
	}
	m, routes := st.manager, st.settings.routes()
	if err := m.ensureShared(st.tenant, st.info.User, routes); err != nil {
		return place{}, err
	}
	if err := st.checkSharedRewrite(r, Limits{}); err != nil {
		return place{}, err
	}
	p, err := st.place(r)
	if err != nil || m.mountOf(st.info.Name, "") != nil {
		return p, err
	}
	m.limiting.Lock()
	defer m.limiting.Unlock()
	info := p.history.Info()
	s, err := decodeSettings(info.Settings)
	if err != nil {
		return p, err
	}
	return p, reconfigure(p.history, s.limitedBy(r, routes, len(m.connections.Writers(info.ID, rootPath)) == 0), nil)
}

// explain words what the volume refused.
func (t *target) explain(err error) error {
	switch {
	case fault.KindOf(err) != fault.Other:
		return err
	case errors.Is(err, store.ErrBeingWritten):
		return fault.Conflict.Errorf("a process has %q open for writing, and an edit would lose what it writes next; try again when it has closed the file", t.path)
	case errors.Is(err, syscall.ENAMETOOLONG):
		return fault.Usage.Errorf("a name in %.300q has more than %d bytes; shorten it", t.path, store.MaxName)
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EXDEV), errors.Is(err, syscall.ELOOP):
		return fault.NotFound.Errorf("%q, or a directory above it, was removed or replaced meanwhile; try again", t.path)
	}
	return err
}
