package sandbox

import (
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const maxPatch = 128 << 20

// scopes returns what a selection covers of st, route by route.
func (st *state) scopes(selection client.Selection) ([]diff.Scope, error) {
	texts := withRaw(selection.Exclude, selection.RawExclude)
	if len(texts) > maxPaths {
		return nil, fault.Usage.Errorf("%d patterns are too many; give at most %d", len(texts), maxPaths)
	}
	var exclude []string
	for _, text := range texts {
		negation, rest := "", text
		if strings.HasPrefix(text, "!") {
			negation, rest = "!", text[1:]
		}
		if strings.Contains(strings.TrimSuffix(rest, "/"), "/") && !strings.HasPrefix(rest, "**/") {
			rest = st.absolute(strings.TrimPrefix(rest, "./"))
		}
		if !diff.IsPattern(negation+rest) || len(text) > maxPath {
			return nil, fault.Usage.Errorf("invalid pattern %.100q; write it as in .gitignore, such as *.log or build/", text)
		}
		exclude = append(exclude, negation+rest)
	}
	routes, err := st.cover(withRaw(selection.Paths, selection.RawPaths))
	scopes := make([]diff.Scope, len(routes))
	for i, r := range routes {
		scopes[i] = diff.Scope{Root: r.Path, Tops: r.tops, Exclude: exclude, Gitignore: selection.Gitignore}
		if st.ref.Kind == ref.Sandbox {
			scopes[i].MountPoints = mountPoints(st.settings.Routes, r.Path)
		}
	}
	return scopes, err
}

// filesFor returns what st has at another state's route, which may be nothing.
func (st *state) filesFor(other *state, route string) (store.State, error) {
	r, ok := st.counterpart(other, route)
	if !ok {
		return store.State{}, nil
	}
	v, err := st.version(r)
	return v.state, err
}

// Diff lists what differs between two states. With a zero from, it is to's fork point, or else the snapshot before it.
func (m *Manager) Diff(tenant string, from, to ref.Ref, req client.DiffRequest) (client.Diff, error) {
	after, err := m.open(tenant, to)
	if err != nil {
		return client.Diff{}, err
	}
	defer after.close()
	scopes, err := after.scopes(req.Selection)
	if err != nil {
		return client.Diff{}, err
	}
	earlier := after.earlierFiles
	if from != (ref.Ref{}) {
		before, err := m.open(tenant, from)
		if err != nil {
			return client.Diff{}, err
		}
		defer before.close()
		earlier = func(route string) (store.State, error) { return before.filesFor(after, route) }
		scopes = withLostRoutes(scopes, before, after, req.Selection)
	}
	list := changeList{req: req, changes: []client.Change{}}
	for _, scope := range scopes {
		old, err := earlier(scope.Root)
		if err != nil {
			return client.Diff{}, err
		}
		now, err := after.filesFor(after, scope.Root)
		if err == nil {
			err = list.add(diff.Compare(m.library.View(old), m.library.View(now)), scope)
		}
		if err != nil {
			return client.Diff{}, err
		}
	}
	sortChanges(list.changes)
	return client.Diff{Changes: list.changes}, nil
}

func sortChanges(changes []client.Change) {
	slices.SortStableFunc(changes, func(a, b client.Change) int { return strings.Compare(a.Path, b.Path) })
}

// withLostRoutes adds the routes that only the older of two sandboxes has. Against a drive, a sandbox is only its workspace.
func withLostRoutes(scopes []diff.Scope, before, after *state, selection client.Selection) []diff.Scope {
	if before.ref.Kind != ref.Sandbox || after.ref.Kind != ref.Sandbox {
		return slices.DeleteFunc(scopes, func(scope diff.Scope) bool {
			_, ok := before.counterpart(after, scope.Root)
			return !ok
		})
	}
	older, _ := before.scopes(selection) // A path that only the newer state has selects nothing more.
	for _, scope := range older {
		if !slices.ContainsFunc(scopes, func(other diff.Scope) bool { return other.Root == scope.Root }) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}

// earlierFiles returns what a route had at the fork point, or else in the snapshot before st.
func (st *state) earlierFiles(route string) (store.State, error) {
	r, _ := routeAt(st.settings.routes(), route)
	p, err := st.place(r)
	if err != nil {
		return store.State{}, err
	}
	if start := st.history.ForkPoint(); start != nil && isOwn(r) {
		return start[route], nil
	} else if start != nil && isWritableDrive(r) && p.history.ForkPoint() != nil {
		return p.history.ForkPoint()[rootPath], nil
	}
	previous, found, err := st.history.Previous(st.snapshot)
	if !found {
		return store.State{}, err
	}
	return st.filesIn(previous, route)
}

// filesIn returns what another snapshot of st's history has at one of st's routes.
func (st *state) filesIn(snap snapshot.Snapshot, route string) (store.State, error) {
	other := &state{manager: st.manager, tenant: st.tenant, ref: st.ref, history: st.history, info: st.info, places: map[string]place{}}
	defer other.close()
	if err := other.pin(snap); err != nil {
		return store.State{}, err
	}
	return other.filesFor(st, route)
}

// changeList gathers the result of a diff.
type changeList struct {
	req        client.DiffRequest
	changes    []client.Change
	patchBytes int
}

func (l *changeList) add(trees *diff.Trees, scope diff.Scope) error {
	changes, err := trees.Changes(scope)
	for i := 0; err == nil && i < len(changes); i++ {
		c := changes[i]
		described := describeChange(path.Join(scope.Root, c.Path), c.Kind)
		if c.Kind == diff.Renamed {
			described.From = path.Join(scope.Root, c.From)
			described.RawFrom = rawBytes(described.From)
		}
		var patch diff.Patch
		if l.req.Stat || l.req.Patch {
			patch, err = trees.Patch(c, scope.Root)
		}
		described.Added, described.Removed, described.Omitted = patch.Added, patch.Removed, patch.Omitted
		if l.req.Patch {
			described.Patch, described.RawPatch = patch.Text, rawBytes(patch.Text)
			if l.patchBytes += len(patch.Text); l.patchBytes > maxPatch {
				return fault.Refused.Errorf("the patch is larger than %s; narrow it with --path, --exclude or --gitignore", humanize.IBytes(maxPatch))
			}
		}
		l.changes = append(l.changes, described)
	}
	return err
}

func describeChange(name string, kind diff.Kind) client.Change {
	return client.Change{Path: name, RawPath: rawBytes(name), Kind: string(kind)}
}
