package sandbox

import (
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// inheritForTrial starts spec as a fork that needs no other history and can change
// none: every volume that the source shares becomes its own, as the snapshot saw it.
func (m *Manager) inheritForTrial(spec *snapshot.Spec, s settings, from ref.Ref) (settings, error) {
	if from.Kind == ref.Drive {
		return m.inherit(spec, s, from)
	}
	source, err := m.openSource(spec.Name.Tenant, from)
	if err != nil {
		return s, err
	}
	defer source.close()
	if source.info.User != spec.User {
		return s, fault.Conflict.Errorf("%q is another user's, and a trial runs as that user; leave out --user", from)
	}
	if err := source.pinNow(0); err != nil {
		return s, err
	}
	if from.Kind == ref.Memories {
		i := slices.IndexFunc(s.Routes, isMemories)
		if i < 0 {
			return s, fault.Refused.Errorf("the policy gives a sandbox no memories to try a command on; add the route")
		}
		spec.Volumes[s.Routes[i].Path] = source.snapshot.Volumes[rootPath]
		return s.owning(s.Routes[i]), nil
	}
	if s, err = source.withoutGoneReaders(); err != nil {
		return s, err
	}
	// With the lineage, a trial repeats no external operation.
	s.Ephemeral, spec.Origin, spec.Lineage = true, source.link(), source.info.Lineage
	for _, r := range s.Routes {
		if r.Backend != policy.Volume && !isWritableDrive(r) {
			continue
		}
		seen, _ := routeAt(source.settings.routes(), r.Path)
		p, err := source.place(seen)
		if err == nil {
			spec.Volumes[r.Path], err = p.freeze()
		}
		if err != nil {
			return s, err
		}
		if !isOwn(r) {
			s = s.owning(r)
		}
	}
	return s, nil
}

// owning returns s with a volume of its own in place of a shared route. Memories become read-only.
func (s settings) owning(r policy.Route) settings {
	r.ReadOnly = r.ReadOnly || isMemories(r)
	r.Backend, r.Scope, r.Source = policy.Volume, policy.ScopeSandbox, ""
	s.Routes = s.Routes.With(r)
	s.Added = slices.DeleteFunc(slices.Clone(s.Added), func(added policy.Route) bool { return added.Path == r.Path })
	return s
}
