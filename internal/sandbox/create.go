package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Create makes a fresh sandbox. It is mounted only while its manifest's setup runs.
func (m *Manager) Create(ctx context.Context, tenant string, open client.OpenRequest, once snapshot.Once) (client.Entry, error) {
	req, err := m.checkRequest(tenant, open)
	if err != nil {
		return client.Entry{}, err
	}
	if req.ref.Snapshot != "" || req.Existing || req.Ephemeral {
		return client.Entry{}, fault.Usage.Errorf("create makes a new sandbox that stays; give a plain name, without --existing or --ephemeral")
	}
	name := nameOf(tenant, req.ref)
	unlock, err := m.lock(name)
	if err != nil {
		return client.Entry{}, err
	}
	defer unlock()
	req.once = once
	if done, failed := m.createdBefore(req); done || failed != nil {
		err = failed
	} else if len(req.manifest.Setup) == 0 {
		err = m.create(ctx, req)
	} else if mt, failed := m.mountFresh(ctx, req, ""); failed != nil {
		err = failed
	} else if _, err = m.unmount(mt); err == nil {
		err = m.note(tenant, once, opened{})
	}
	if err != nil {
		return client.Entry{}, err
	}
	return m.describeName(name)
}

// create commits a fresh sandbox, filled, in one record.
func (m *Manager) create(ctx context.Context, req request) error {
	if err := m.checkFree(req.tenant, req.ref); err != nil {
		return err
	}
	user, err := m.policy.User(req.User)
	if err != nil {
		return err
	}
	spec := snapshot.Spec{Name: nameOf(req.tenant, req.ref), User: user, Volumes: map[string]store.State{}}
	s, err := m.freshSettings(req, user)
	if err == nil && req.Trial {
		s, err = m.inheritForTrial(&spec, s, *req.from)
	} else if err == nil && req.from != nil {
		s, err = m.inherit(&spec, s, *req.from)
	}
	if err == nil {
		err = req.manifest.CheckEntries(s.routes())
	}
	if err != nil {
		return err
	}
	missing, err := m.missingVolumes(req.tenant, user, &s, spec.Volumes)
	if err != nil {
		return err
	}
	maps.Copy(spec.Volumes, missing)
	if len(req.manifest.Entries) > 0 {
		if spec.Volumes, err = m.fill(ctx, spec, s, req.manifest.Entries); err != nil {
			return err
		}
	}
	for path, first := range spec.Volumes {
		if err := checkMountPoints(m.library.View(first), s.Routes, path); err != nil {
			return err
		}
	}
	if err := m.ensureShared(req.tenant, user, s.Routes); err != nil {
		return err
	}
	spec.Settings, spec.Disposable, spec.Once, spec.Outcome = s.encode(), s.disposable(), req.once, req.born()
	return m.library.Create(spec)
}

func (m *Manager) freshSettings(req request, user string) (settings, error) {
	s := settings{Added: policy.Routes{}.With(req.manifest.Routes...), Env: req.manifest.Env, Image: req.manifest.Image,
		Ephemeral: req.Ephemeral, SettingUp: len(req.manifest.Setup) > 0}
	if req.Ephemeral {
		s.Memories = client.MemoriesFork
	}
	s, err := m.adjust(s, req, user)
	if err != nil {
		return s, err
	}
	for _, r := range s.Routes {
		if r.Backend == policy.Drive {
			if _, err := m.checkDrive(req.tenant, user, r); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// inherit starts spec from a sandbox's own volumes, or from a drive as its /workspace.
func (m *Manager) inherit(spec *snapshot.Spec, s settings, from ref.Ref) (settings, error) {
	if from.Kind == ref.Memories {
		return s, fault.Usage.Errorf("--from takes a sandbox or a drive; for a copy of the memories use --memories fork")
	}
	source, err := m.openSource(spec.Name.Tenant, from)
	if err != nil {
		return s, err
	}
	defer source.close()
	if from.Kind == ref.Drive {
		if err := checkDriveUser(source.info, spec.User); err != nil {
			return s, err
		}
	}
	inherited := map[string]policy.Route{} // The source's routes, by their path in the new sandbox.
	for _, r := range source.settings.Routes {
		if !isOwn(r) && (r.Path != policy.Workspace || !isWritableDrive(r)) {
			continue
		}
		path := r.Path
		if from.Kind == ref.Drive {
			path = policy.Workspace
		}
		if own, ok := routeAt(s.Routes, path); !ok {
			s.Routes = s.Routes.With(r)
		} else if !isOwn(own) {
			return s, fault.Conflict.Errorf("%q would fill %q, which is not a volume of the new sandbox's own; leave out --from or that route", from, path)
		}
		inherited[path] = r
	}
	if err := source.pinNow(0); err != nil {
		return s, err
	}
	spec.Origin = source.link()
	for path, r := range inherited {
		p, err := source.place(r)
		if err != nil {
			return s, err
		}
		if spec.Volumes[path], err = p.freeze(); err != nil {
			return s, err
		}
	}
	env := map[string]string{}
	maps.Copy(env, source.settings.Env)
	maps.Copy(env, s.Env)
	s.Env, s.Image = env, cmp.Or(s.Image, source.settings.Image)
	return s, nil
}

// fill writes a manifest's entries into drafts of the volumes, and returns their states.
func (m *Manager) fill(ctx context.Context, spec snapshot.Spec, s settings, entries []policy.Entry) (map[string]store.State, error) {
	ctx, done := m.interruptible(ctx)
	defer done()
	draft, err := m.library.Draft(spec.Name.Tenant, spec.User, spec.Volumes)
	if err != nil {
		return nil, err
	}
	defer draft.Discard()
	routes := s.routes()
	for _, r := range routes {
		if isOwn(r) {
			if err := draft.Volume(r.Path).Configure(s.rules(r, true)); err != nil {
				return nil, err
			}
		}
	}
	for _, entry := range entries {
		r, rest, _ := routes.Find(entry.Path)
		if entry.Artifact != "" {
			err = m.artifacts.Fill(ctx, spec.Name.Tenant, spec.User, entry, draft.Volume(r.Path), rest)
		} else {
			err = fillEntry(ctx, draft.Volume(r.Path), rest, entry)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("no sandbox was made, because the manifest's entry %q failed: %w", entry.Path, err)
		}
	}
	return draft.Finish()
}

func fillEntry(ctx context.Context, volume *store.Volume, path string, entry policy.Entry) error {
	switch {
	case entry.Content != nil:
		return fill.Content(volume, path, []byte(*entry.Content), entry.Perm())
	case entry.Git != "":
		return fill.Git(ctx, volume, path, entry.Git, entry.Ref)
	case entry.Tar != "":
		archive, err := os.Open(entry.Tar)
		if errors.Is(err, os.ErrNotExist) {
			return fault.NotFound.Errorf("%q does not exist on the host", entry.Tar)
		} else if err != nil {
			return err
		}
		defer archive.Close()
		return fill.Tar(volume, path, archive)
	}
	return fill.Host(volume, path, cmp.Or(entry.File, entry.Dir))
}
