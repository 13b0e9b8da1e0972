package policy

import (
	"cmp"
	"slices"

	"github.com/loamfs/loam/internal/fault"
)

// RoutesFor returns the routes of a sandbox whose manifest and flags ask for extra ones.
func (p *Policy) RoutesFor(extra []Route) (Routes, error) {
	var granted Routes
	for _, asked := range extra {
		if _, twice := granted.at(asked.Path); twice {
			return nil, fault.Usage.Errorf("two routes are given for %q; keep one", asked.Path)
		}
		route, err := p.grant(asked)
		if err != nil {
			return nil, err
		}
		granted = append(granted, route)
	}
	routes := p.Routes.With(granted...)
	if _, err := routes.check(); err != nil {
		return nil, fault.Usage.Errorf("%w", err)
	}
	return routes, nil
}

// grant fits one requested route within the policy.
func (p *Policy) grant(asked Route) (Route, error) {
	own, exists := p.Routes.at(asked.Path)
	same := exists && asked.Backend == own.Backend && asked.Scope == own.Scope && asked.Source == own.Source
	// A drive as the workspace keeps the workspace's limits, so it gains nothing.
	driveForVolume := exists && asked.Backend == Drive && own.Backend == Volume && own.Scope == ScopeSandbox
	switch {
	case p.stated[asked.Path] && !same && !driveForVolume:
		return Route{}, fault.Refused.Errorf("the policy fixes the back end and scope of %q; use another path", asked.Path)
	case asked.Backend == S3:
		return p.grantS3(asked)
	case asked.Backend == Host && !same && !slices.Contains(p.HostSources, asked.Source):
		return Route{}, fault.Refused.Errorf("the policy does not allow the host directory %q; list it in host_sources under [sandbox]", asked.Source)
	case asked.Backend == Volume && asked.Scope == ScopeTenant && !same:
		return Route{}, fault.Refused.Errorf("only the policy can share the volume %q across a tenant; attach a drive instead", asked.Path)
	case p.stated[asked.Path]:
		asked.ReadOnly = asked.ReadOnly || own.ReadOnly
		return asked.limitedBy(own)
	}
	// A scratch route takes no quota from a volume, because that would move it into memory.
	outer, _, nested := p.Routes.Find(asked.Path)
	if nested && (asked.Backend == Volume || asked.Backend == Drive || asked.Backend == Scratch && outer.Backend == Scratch) {
		return asked.limitedBy(outer)
	}
	return asked, nil
}

// limitedBy returns r with the quotas and patterns of the policy's route at or around it.
func (r Route) limitedBy(own Route) (Route, error) {
	if exceeds(r.Quota, own.Quota) || exceeds(r.Inodes, own.Inodes) {
		return Route{}, fault.Refused.Errorf("the quota asked for %q is above the policy's; lower it or leave it out", r.Path)
	}
	r.Quota, r.Inodes = cmp.Or(r.Quota, own.Quota), cmp.Or(r.Inodes, own.Inodes)
	r.Exclude = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own.Exclude, r.Exclude))))
	return r, nil
}

func exceeds(asked, limit int64) bool { return limit > 0 && asked > limit }
