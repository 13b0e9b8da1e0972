package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const (
	maxForks     = 1000
	forkAttempts = 100 // Forks with a count may race for the same free names.
)

// Fork makes copy-on-write copies of a sandbox or a drive: all of them, or none.
func (m *Manager) Fork(tenant string, r ref.Ref, req client.ForkRequest, limits Limits) (client.Forked, error) {
	if r.Kind == ref.Drive {
		req.Name = strings.TrimPrefix(req.Name, string(ref.Drive)+"/")
	}
	if err := checkFork(r, req); err != nil {
		return client.Forked{}, err
	}
	if box, found, err := recall[snapshot.Box](m, tenant, limits.Once); err != nil {
		return client.Forked{}, err
	} else if found {
		var first client.Forked
		err := m.library.Unbox(box, &first)
		return first, err
	}
	if err := m.checkForkCount(tenant, r, max(req.Count, 1), limits); err != nil {
		return client.Forked{}, err
	}
	source, err := m.openSource(tenant, r)
	if err != nil {
		return client.Forked{}, err
	}
	defer source.close()
	forks, err := m.forkNames(source, req)
	if err != nil {
		return client.Forked{}, err
	}
	if err := m.checkForkDrives(source, cmp.Or(req.User, source.info.User)); err != nil {
		return client.Forked{}, err
	}
	if err := source.pinNow(limits.Snapshots); err != nil {
		return client.Forked{}, err
	}
	for attempt := 1; ; attempt++ {
		err = m.createForks(source, forks, req, limits.Once)
		if !errors.Is(err, fault.Conflict) || req.Count == 0 || attempt == forkAttempts {
			break
		}
		if forks, err = m.forkNames(source, req); err != nil {
			break
		}
	}
	if err != nil {
		return client.Forked{}, err
	}
	return describeForks(source, forks), nil
}

func describeForks(source *state, forks []ref.Ref) client.Forked {
	result := client.Forked{From: source.ref.String(), Excluded: orEmpty(source.snapshot.Excluded)}
	for _, fork := range forks {
		result.Names = append(result.Names, fork.String())
	}
	return result
}

func checkFork(r ref.Ref, req client.ForkRequest) error {
	switch {
	case r.Kind == ref.Memories:
		return fault.Usage.Errorf("memories are forked with a sandbox; use --memories fork, or copy them with \"loam drive create --from\"")
	case r.Kind == ref.Drive && req.Memories != "":
		return fault.Usage.Errorf("a drive has no memories; leave out --memories")
	case req.Count < 0 || req.Count > maxForks:
		return fault.Usage.Errorf("cannot make %d forks at once; give a count from 1 to %d", req.Count, maxForks)
	}
	return cmp.Or(ref.CheckName(string(r.Kind), req.Name), checkOptionalUser(req.User), checkMemories(req.Memories))
}

// checkForkCount bounds the forks that a sandbox makes of itself as its snapshots
// are bounded. They are the sandboxes whose names start with its own and a dot.
func (m *Manager) checkForkCount(tenant string, r ref.Ref, count int, limits Limits) error {
	if limits.Snapshots == 0 {
		return nil
	}
	infos, err := m.library.List(tenant)
	for _, info := range infos {
		if info.Name.Kind == snapshot.Sandbox && strings.HasPrefix(info.Name.Name, r.Name+".") {
			count++
		}
	}
	if count > limits.Snapshots {
		return fault.Refused.Errorf("a sandbox may make %d forks of itself; remove some from the host", limits.Snapshots)
	}
	return err
}

// checkForkDrives checks that a fork for user can have the source's drives.
func (m *Manager) checkForkDrives(source *state, user string) (err error) {
	for _, r := range source.settings.Routes {
		if isWritableDrive(r) {
			_, err = source.place(r)
		} else if r.Backend == policy.Drive && user != source.info.User {
			_, err = m.checkDrive(source.tenant, user, r)
		}
		if err != nil && !errors.Is(err, fault.NotFound) { // A fork does without a drive that has gone.
			return err
		}
	}
	return nil
}

// forkNames picks names that are free, with those of the drives that go with them.
func (m *Manager) forkNames(source *state, req client.ForkRequest) ([]ref.Ref, error) {
	checkFree := func(fork ref.Ref) error {
		err := m.checkFree(source.tenant, fork)
		for _, r := range source.settings.Routes {
			if err == nil && isWritableDrive(r) {
				err = m.checkFree(source.tenant, forkedDrive(r, fork.Name))
			}
		}
		return err
	}
	if req.Count == 0 {
		fork := ref.Ref{Kind: source.ref.Kind, Name: req.Name}
		return []ref.Ref{fork}, checkFree(fork)
	}
	var forks []ref.Ref
	for n := 1; len(forks) < req.Count; n++ {
		fork := ref.Ref{Kind: source.ref.Kind, Name: fmt.Sprintf("%s-%d", req.Name, n)}
		if err := checkFree(fork); err == nil {
			forks = append(forks, fork)
		} else if !errors.Is(err, fault.Conflict) {
			return nil, err
		}
	}
	return forks, nil
}

func (m *Manager) createForks(source *state, forks []ref.Ref, req client.ForkRequest, once snapshot.Once) error {
	spec, s, err := m.forkTemplate(source, req)
	if err == nil && spec.User != source.info.User {
		err = m.ensureShared(source.tenant, spec.User, s.Routes)
	}
	if err != nil {
		return err
	}
	var specs []snapshot.Spec
	for _, fork := range forks {
		own := s
		for _, r := range s.Routes {
			if !isWritableDrive(r) {
				continue
			}
			drive, err := m.forkDrive(source, r, fork.Name, spec.User)
			if err != nil {
				return err
			}
			r.Source = drive.Name.Name
			own.Routes, own.Added = own.Routes.With(r), own.Added.With(r)
			specs = append(specs, drive)
		}
		spec.Name, spec.Settings = nameOf(source.tenant, fork), own.encode()
		specs = append(specs, spec)
	}
	outcome, err := m.library.Box(source.info.ID, describeForks(source, forks))
	if err != nil {
		return err
	}
	specs[0].Once, specs[0].Outcome = once, outcome
	return m.library.Create(specs...)
}

// forkTemplate returns what all the forks of one request have in common.
func (m *Manager) forkTemplate(source *state, req client.ForkRequest) (snapshot.Spec, settings, error) {
	spec := snapshot.Spec{User: cmp.Or(req.User, source.info.User), Origin: source.link(), Volumes: map[string]store.State{}}
	sameUser := spec.User == source.info.User
	if sameUser {
		spec.Lineage = source.info.Lineage
		if conversation, has := source.snapshot.Volumes[snapshot.TranscriptVolume]; has {
			spec.Volumes[snapshot.TranscriptVolume] = conversation
		}
	}
	s, err := source.withoutGoneReaders()
	if err != nil {
		return spec, s, err
	}
	s.Ephemeral, s.SettingUp, s.Memories = false, false, cmp.Or(req.Memories, s.Memories)
	for _, r := range s.Routes {
		// Forked memories go on in a fork that keeps them forked, and never reach another user.
		keptMemories := isMemories(r) && sameUser && s.Memories == client.MemoriesFork && source.settings.Memories == client.MemoriesFork
		if isOwn(r) || keptMemories {
			spec.Volumes[r.Path] = source.snapshot.Volumes[r.Path]
		}
	}
	missing, err := m.missingVolumes(source.tenant, spec.User, &s, spec.Volumes)
	maps.Copy(spec.Volumes, missing)
	return spec, s, err
}

// withoutGoneReaders returns a snapshot's settings, less the read-only drives that no longer exist.
func (st *state) withoutGoneReaders() (settings, error) {
	s := st.settings
	for _, r := range st.settings.Routes {
		if r.Backend != policy.Drive || !r.ReadOnly {
			continue
		}
		if p, err := st.place(r); err != nil {
			return s, err
		} else if !p.gone {
			continue
		}
		isGone := func(other policy.Route) bool { return other.Path == r.Path }
		s.Routes, s.Added = slices.DeleteFunc(slices.Clone(s.Routes), isGone), slices.DeleteFunc(slices.Clone(s.Added), isGone)
		if r.Path == policy.Workspace {
			s.Routes = s.Routes.With(policy.Route{Path: r.Path, Backend: policy.Volume, Scope: policy.ScopeSandbox})
		}
	}
	return s, nil
}

func forkedDrive(r policy.Route, fork string) ref.Ref {
	return ref.Ref{Kind: ref.Drive, Name: r.Source + "." + fork}
}

// forkDrive describes the copy of a writable drive that the fork named fork gets.
func (m *Manager) forkDrive(source *state, r policy.Route, fork, user string) (snapshot.Spec, error) {
	p, err := source.place(r)
	if err != nil {
		return snapshot.Spec{}, err
	}
	name := nameOf(source.tenant, forkedDrive(r, fork))
	link, linked := source.snapshot.Linked[r.Path]
	if p.gone || !linked {
		return snapshot.Spec{Name: name, User: user, Settings: volumeSettings(defaultDriveSize).encode(), Volumes: map[string]store.State{rootPath: {}}}, nil
	}
	drive := p.history.Info()
	if drive.User == "" && user == source.info.User {
		user = ""
	}
	return snapshot.Spec{Name: name, User: user, Lineage: drive.Lineage, Origin: &link,
		Settings: drive.Settings, Volumes: map[string]store.State{rootPath: *p.frozen}}, nil
}
