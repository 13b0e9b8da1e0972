package sandbox

import (
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const maxPaths = 1000

// A covered route is one that a diff, a merge or a restore works on.
type covered struct {
	policy.Route
	// tops are the paths within it that were asked for. The whole route is "".
	tops []string
}

// isWithin reports whether a clean path is dir or lies below it.
func isWithin(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}

// cover returns the routes that some paths select. A shared route is among them
// only if it is the workspace, or a path lies in it. No path at all means "/".
func (st *state) cover(names []string) ([]covered, error) {
	paths, err := st.checkPaths(names)
	if err != nil {
		return nil, err
	}
	routes := st.settings.routes()
	var all []covered
	for _, r := range routes {
		c, byDefault := covered{Route: r}, isOwn(r) || r.Path == policy.Workspace && isWritableDrive(r)
		for _, name := range paths {
			if holder, inside, _ := routes.Find(name); holder.Path == r.Path && isStored(r) {
				c.tops = append(c.tops, strings.Trim(path.Clean("/"+inside), "/"))
			} else if byDefault && isWithin(r.Path, name) {
				c.tops = append(c.tops, "")
			}
		}
		if slices.Contains(c.tops, "") {
			c.tops = []string{""}
		}
		if len(c.tops) > 0 {
			all = append(all, c)
		}
	}
	return all, nil
}

// checkPaths returns clean, absolute paths, none of which lies in another one of its route.
func (st *state) checkPaths(names []string) ([]string, error) {
	if len(names) == 0 {
		return []string{rootPath}, nil
	}
	if len(names) > maxPaths {
		return nil, fault.Usage.Errorf("%d paths are too many; give at most %d, or name their directory", len(names), maxPaths)
	}
	routes, given := st.settings.routes(), map[string]string{}
	for _, name := range names {
		if name == "" || len(name) > maxPath || strings.ContainsRune(name, 0) {
			return nil, fault.Usage.Errorf("invalid path %.100q; give 1 to %d bytes with no NUL", name, maxPath)
		}
		name = path.Clean(st.absolute(name))
		r, _, routed := routes.Find(name)
		switch {
		case routed && !isStored(r):
			return nil, fault.Refused.Errorf("the %s route %q has no history; name a path of a stored route, such as /workspace", r.Backend, r.Path)
		case !routed && len(routeChildren(routes, name)) == 0:
			return nil, fault.NotFound.Errorf("%.300q is in no route of %q; give the path as the sandbox sees it, such as /workspace/src", name, st.ref)
		}
		given[name] = r.Path
	}
	var paths []string
	for name, route := range given {
		nested := false
		for dir := name; dir != rootPath && !nested; {
			dir = path.Dir(dir)
			other, ok := given[dir]
			nested = ok && other == route
		}
		if !nested {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	return paths, nil
}

// counterpart returns the stored route of st that stands for another state's
// route. A drive stands for a sandbox's workspace, and a user's memories for its memories.
func (st *state) counterpart(other *state, route string) (policy.Route, bool) {
	switch isSandbox, otherIsSandbox := st.ref.Kind == ref.Sandbox, other.ref.Kind == ref.Sandbox; {
	case isSandbox == otherIsSandbox:
	case isSandbox:
		route = st.routeLike(other)
	case route == other.routeLike(st):
		route = rootPath
	default:
		return policy.Route{}, false
	}
	r, ok := routeAt(st.settings.routes(), route)
	return r, ok && isStored(r)
}

// routeLike returns the path of the sandbox's route that a drive or a user's memories stand for.
func (st *state) routeLike(volume *state) string {
	if volume.ref.Kind != ref.Memories {
		return policy.Workspace
	}
	memories, _ := st.memoriesRoute()
	return memories.Path
}

// A version is a route's files at one instant.
type version struct {
	place
	state store.State
	// snapshot is the one of place.history that holds them, if any does.
	snapshot *snapshot.Snapshot
}

func (st *state) version(r policy.Route) (v version, err error) {
	if v.place, err = st.place(r); err != nil {
		return v, err
	}
	switch {
	case v.gone:
		return v, fault.NotFound.Errorf("what %q had at %s has been removed; leave that route out with --path", st.ref, r.Path)
	case v.frozen == nil:
		if v.state, err = v.freeze(); err == nil {
			v.state, err = st.manager.library.Clean(v.state)
		}
		return v, err
	case isOwn(r):
		v.snapshot = st.snapshot
	case st.snapshot != nil && st.snapshot.Linked[r.Path] != (snapshot.Link{}):
		var linked snapshot.Snapshot
		linked, err = st.manager.library.Snapshot(st.snapshot.Linked[r.Path])
		v.snapshot = &linked
	}
	v.state = *v.frozen
	return v, err
}

// memoriesRoute returns the route of the user's memories, which is st's own if they are forked.
func (st *state) memoriesRoute() (policy.Route, bool) {
	if i := slices.IndexFunc(st.settings.Routes, isMemories); i >= 0 {
		return st.settings.routes()[i], true
	}
	return policy.Route{}, false
}

func (st *state) hasForkedMemoriesAt(r policy.Route) bool {
	memories, ok := st.memoriesRoute()
	return ok && isOwn(memories) && r.Path == memories.Path
}
