package sandbox

import (
	"cmp"
	"math"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// A request to create or resume a sandbox, checked as far as it can be without looking at one.
type request struct {
	client.Options
	tenant   string
	ref      ref.Ref
	from     *ref.Ref
	manifest *policy.Manifest
	drives   policy.Routes
	once     snapshot.Once
}

func (m *Manager) checkRequest(tenant string, open client.OpenRequest) (req request, err error) {
	req = request{Options: open.Options, tenant: tenant, manifest: &policy.Manifest{}}
	if req.ref, err = ref.ParseSandbox(open.Sandbox); err != nil {
		return req, err
	}
	if err := cmp.Or(checkOptionalUser(req.User), checkMemories(req.Memories), req.checkCombination()); err != nil {
		return req, err
	}
	if req.Owner != nil && max(req.Owner.UID, req.Owner.GID) == math.MaxUint32 {
		return req, fault.Usage.Errorf("%d is not a user or group id; give a smaller one", uint32(math.MaxUint32))
	}
	for name, secret := range req.Secrets {
		if err := mount.CheckSecret(name, len(secret)); err != nil {
			return req, err
		}
	}
	if req.From != "" {
		from, err := ref.Parse(req.From)
		if err != nil {
			return req, err
		}
		req.from = &from
	}
	if req.Manifest != nil {
		if req.manifest, err = policy.ParseManifest("manifest.json", req.Manifest); err != nil {
			return req, err
		}
	}
	if req.drives, err = driveRoutes(req.Drives); err != nil {
		return req, err
	}
	// A policy that requires a user requires one to resume as well.
	_, err = m.policy.User(req.User)
	return req, err
}

func (req request) checkCombination() error {
	changes := req.From != "" || req.Manifest != nil || len(req.Drives) > 0 || req.Memories != "" || req.Ephemeral
	switch {
	case req.ref.Snapshot != "" && changes:
		return fault.Usage.Errorf("a snapshot is mounted as it was taken; to change it, start a new sandbox with --from %s", req.ref)
	case req.Trial && (req.From == "" || !req.Ephemeral || req.Manifest != nil || len(req.Drives) > 0):
		return fault.Usage.Errorf("a trial is an ephemeral copy of a state as it was; give from and ephemeral, and no manifest or drive")
	case req.Existing && req.Ephemeral:
		return fault.Usage.Errorf("an ephemeral sandbox is always a fresh one; leave out --existing or --ephemeral")
	}
	return nil
}

func checkOptionalUser(user string) error {
	if user == "" {
		return nil
	}
	return ref.CheckUser(user)
}

func checkMemories(mode client.MemoriesMode) error {
	if !slices.Contains([]client.MemoriesMode{"", client.MemoriesShared, client.MemoriesReadOnly, client.MemoriesFork}, mode) {
		return fault.Usage.Errorf("unknown memories mode %.40q; use shared, ro or fork", mode)
	}
	return nil
}

func driveRoutes(drives []client.Drive) (routes policy.Routes, err error) {
	for _, d := range drives {
		if err := ref.CheckName(string(ref.Drive), d.Name); err != nil {
			return nil, err
		}
		r := policy.Route{Backend: policy.Drive, Source: ref.Ref{Kind: ref.Sandbox, Name: d.Name, Snapshot: d.Snapshot}.String(), ReadOnly: d.ReadOnly || d.Snapshot != ""}
		if _, err := ref.Parse(r.Source); err != nil {
			return nil, err
		}
		if r.Path, err = policy.CleanRoutePath(d.Path); err != nil {
			return nil, err
		}
		if _, twice := routeAt(routes, r.Path); twice {
			return nil, fault.Usage.Errorf("two drives are given for %q; give each its own path", r.Path)
		}
		routes = routes.With(r)
	}
	return routes, nil
}

// adjust returns s with what the request changes, under today's policy.
func (m *Manager) adjust(s settings, req request, user string) (settings, error) {
	s.Owner, s.Memories = cmp.Or(req.Owner, s.Owner), cmp.Or(req.Memories, s.Memories)
	for _, r := range req.drives {
		if old, ok := routeAt(s.Routes, r.Path); ok && isOwn(old) {
			return s, fault.Conflict.Errorf("sandbox %q has files of its own at %q; attach the drive at another path", req.ref.Name, r.Path)
		}
		r, err := m.checkDrive(req.tenant, user, r)
		if err != nil {
			return s, err
		}
		s.Added = s.Added.With(r)
	}
	s, err := s.follow(m.policy)
	if err != nil {
		return s, err
	}
	written := map[string]bool{}
	for _, r := range s.Routes {
		if isWritableDrive(r) && written[r.Source] {
			return s, fault.Conflict.Errorf("drive %q would be writable at two paths; add :ro to one", r.Source)
		}
		written[r.Source] = written[r.Source] || isWritableDrive(r)
	}
	return s, req.checkSecrets(s)
}

func (req request) checkSecrets(s settings) error {
	if len(req.Secrets) > 0 && !slices.ContainsFunc(s.Routes, func(r policy.Route) bool { return r.Backend == policy.Secret }) {
		return fault.Refused.Errorf("sandbox %q has no route for secrets; add one with the backend \"secret\" to the policy", req.ref.Name)
	}
	return nil
}

// checkDrive checks that user may attach r's drive. It returns r with its
// snapshot, if any, named by id, so that "latest" stays what it was.
func (m *Manager) checkDrive(tenant, user string, r policy.Route) (policy.Route, error) {
	name, pinned := r.Drive()
	drive, err := m.open(tenant, ref.Ref{Kind: ref.Drive, Name: name, Snapshot: pinned})
	if err != nil {
		return r, err
	}
	defer drive.close()
	if err := checkDriveUser(drive.info, user); err != nil || pinned == "" {
		return r, err
	}
	r.Source = name + "@" + drive.ref.Snapshot
	return r, drive.history.Pin(drive.snapshot.ID)
}
