package sandbox

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

var errConflicts = errors.New("the merge has conflicts")

// merging is one merge of a source into a live target, over all its routes.
type merging struct {
	source, target *state
	base           *state // nil for the nearest common snapshot
	options        merge.Options
	parts          []*mergePart
	// unfinished has the target's histories that must not note the source as a parent, since some of its changes stay behind.
	unfinished map[*snapshot.History]bool
	result     client.Merged
}

// mergePart is one route's part in a merge.
type mergePart struct {
	scope diff.Scope
	// wanted is false for a route that is only looked at, to see whether the merge leaves anything out.
	wanted      bool
	route, from policy.Route
	source      version
	theirs      descent // of source
	target      place
	plan        *merge.Plan
}

// Merge brings what source changed since the nearest common snapshot, or since base if that is not zero, into target.
func (m *Manager) Merge(tenant string, source, target, base ref.Ref, req client.MergeRequest, limits Limits) (_ client.Merged, err error) {
	g := &merging{options: merge.Options{Units: m.policy.MergeUnits, Prefer: merge.Side(req.Prefer), Markers: req.Markers}}
	if g.target, err = m.openLive(tenant, source, target); err != nil {
		return client.Merged{}, err
	}
	defer g.target.close()
	if first, found, err := snapshot.Recall[client.Merged](limits.Once, g.target.history); found || err != nil {
		return first, err
	}
	if g.source, err = m.openSource(tenant, source); err != nil {
		return client.Merged{}, err
	}
	defer g.source.close()
	if g.source.history == g.target.history && g.source.snapshot == nil {
		return client.Merged{}, fault.Usage.Errorf("%q cannot be merged into itself; name a fork or a snapshot as the source", g.source.ref)
	}
	if base != (ref.Ref{}) {
		if g.base, err = m.open(tenant, base); err != nil {
			return client.Merged{}, err
		}
		defer g.base.close()
		if g.base.snapshot == nil {
			return client.Merged{}, fault.Usage.Errorf("the base %q names no snapshot; add @NAME or @ID", base)
		}
	}
	if err := g.prepare(req.Selection, req.Memories, req.DryRun); err != nil {
		return client.Merged{}, err
	}
	if req.DryRun {
		err = g.plan(func(route string) (store.State, error) { return g.target.filesFor(g.target, route) })
	} else {
		err = g.commit(limits)
	}
	if errors.Is(err, errConflicts) {
		err = nil
	}
	return g.result, err
}

func (g *merging) commit(limits Limits) error {
	done, err := g.target.rewrite(snapshot.Rewrite{Reason: reasonMerge, Routes: g.routes(), Edit: g.edit, Outcome: func(done snapshot.Rewritten) any {
		receipt := g.result
		receipt.Restored, receipt.Changes, receipt.Details = g.target.receiptOfRewrite(done), noted(receipt.Changes), noted(receipt.Details)
		return receipt
	}}, limits)
	if err == nil {
		g.result.Restored = g.target.describeRewrite(done)
	}
	return err
}

func (g *merging) routes() (routes []string) {
	for _, part := range g.parts {
		routes = append(routes, part.route.Path)
	}
	return routes
}

// prepare finds the routes to merge, and fixes the source's state. Unless it is a dry run that takes a snapshot, to be the next merge's base.
func (g *merging) prepare(selection client.Selection, withMemories, dryRun bool) error {
	withMemories = withMemories || g.source.ref.Kind == ref.Memories && g.target.ref.Kind == ref.Sandbox
	wanted, err := g.target.scopes(selection)
	if err == nil && withMemories {
		wanted, err = g.addMemories(wanted, selection)
	}
	if err != nil {
		return err
	}
	memories, _ := g.target.memoriesRoute()
	if !withMemories && slices.ContainsFunc(wanted, func(s diff.Scope) bool { return s.Root == memories.Path && (!isOwn(memories) || len(wanted) == 1) }) {
		return fault.Usage.Errorf("%s is merged only on request; add --memories", memories.Path)
	}
	if err := cmp.Or(checkMemoriesMerge(g.source, g.target), checkMemoriesMerge(g.target, g.source)); err != nil {
		return err
	}
	own, err := g.target.scopes(client.Selection{})
	if err == nil && !dryRun {
		err = Source{g.source}.Take(snapshot.Request{Reason: reasonMerge, IfChanged: true})
	}
	for i, scope := range slices.Concat(wanted, own) {
		r, _ := routeAt(g.target.settings.routes(), scope.Root)
		isWanted := i < len(wanted)
		if err == nil && !slices.Contains(g.routes(), r.Path) && (isWanted || isOwn(r)) && (withMemories || r.Path != memories.Path) {
			err = g.addPart(r, scope, isWanted)
		}
	}
	return err
}

// checkMemoriesMerge checks the other side of a merge, if one side is a user's memories by name.
func checkMemoriesMerge(named, other *state) error {
	switch route, _ := other.memoriesRoute(); {
	case named.ref.Kind != ref.Memories || other.ref.Kind == ref.Drive:
	case other.info.User != named.info.User:
		return fault.Refused.Errorf("%q is another user's, and memories never pass between users", other.ref)
	case other.ref.Kind == ref.Sandbox && !isOwn(route):
		return fault.Usage.Errorf("%q has no forked memories, so there is nothing to merge; name a fork made with --memories fork", other.ref)
	}
	return nil
}

// addMemories adds the whole route, unless paths say which part of it.
func (g *merging) addMemories(scopes []diff.Scope, selection client.Selection) ([]diff.Scope, error) {
	memories, ok := g.target.memoriesRoute()
	switch _, sourceHas := g.source.memoriesRoute(); {
	case !ok || !sourceHas && g.source.ref.Kind != ref.Memories:
		return nil, fault.Usage.Errorf("--memories needs two sandboxes that have memories; leave it out")
	case g.source.info.User != g.target.info.User:
		return nil, fault.Refused.Errorf("%q is another user's, and memories never pass between users; leave out --memories", g.source.ref)
	}
	selection.Paths, selection.RawPaths = []string{memories.Path}, nil
	whole, err := g.target.scopes(selection)
	return slices.Concat(scopes, slices.DeleteFunc(whole, func(s diff.Scope) bool { return s.Root != memories.Path })), err
}

func (g *merging) addPart(r policy.Route, scope diff.Scope, wanted bool) (err error) {
	part := &mergePart{scope: scope, wanted: wanted, route: r}
	var ok bool
	if part.from, ok = g.source.counterpart(g.target, r.Path); !ok {
		return nil
	}
	if memories, _ := g.source.memoriesRoute(); part.from.Path == memories.Path &&
		(!isOwn(memories) && !g.target.hasForkedMemoriesAt(r) || g.source.info.User != g.target.info.User) {
		return nil // What it learned is shared already, or is not the target's to have.
	}
	if part.from.Backend == policy.Drive && part.from.ReadOnly {
		return nil // The source has changed nothing there.
	}
	if part.source, err = g.source.version(part.from); err != nil {
		return err
	}
	if part.theirs, err = g.source.descentOf(part.from, part.source.place, part.source.snapshot); err != nil {
		return err
	}
	if part.target, err = g.target.place(r); err != nil {
		return err
	}
	if !wanted {
		part.scope.Tops = nil
	}
	if isOwn(r) || part.source.history != part.target.history {
		g.parts = append(g.parts, part)
	}
	return nil
}

// plan fails with errConflicts once it has listed them all.
func (g *merging) plan(live func(route string) (store.State, error)) error {
	library := g.target.manager.library
	g.unfinished = map[*snapshot.History]bool{}
	g.result = client.Merged{Restored: client.Restored{StillOpen: []string{}}, Changes: []client.Change{}, Conflicts: []string{}, Details: []client.MergeConflict{}}
	for _, part := range g.parts {
		base, err := g.baseOf(part)
		if err != nil && !part.wanted {
			g.unfinished[part.target.history] = true
			continue
		} else if err != nil {
			return err
		}
		target, err := live(part.route.Path)
		if err != nil {
			return err
		}
		g.options.Scope = part.scope
		if part.plan, err = merge.New(library.View(base), library.View(part.source.state), library.View(target), g.options); err != nil {
			return err
		}
		g.result.Partial = g.result.Partial || part.plan.Partial
		if part.plan.Partial && !g.target.hasForkedMemoriesAt(part.route) {
			g.unfinished[part.target.history] = true
		}
		g.describe(part)
	}
	sortChanges(g.result.Changes)
	if len(g.result.Conflicts) > 0 {
		return errConflicts
	}
	return nil
}

func (g *merging) describe(part *mergePart) {
	for _, c := range part.plan.Changes() {
		g.result.Changes = append(g.result.Changes, describeChange(path.Join(part.route.Path, c.Path), c.Kind))
	}
	for _, c := range part.plan.Conflicts {
		name := path.Join(part.route.Path, c.Path)
		g.result.Details = append(g.result.Details, client.MergeConflict{Path: name, RawPath: rawBytes(name), Reason: string(c.Reason), SettledBy: c.SettledBy})
		if c.SettledBy == "" {
			g.result.Conflicts = append(g.result.Conflicts, name)
		}
	}
}

func (g *merging) edit(e *snapshot.Edit) error {
	if err := g.plan(func(route string) (store.State, error) { return e.Live(route), nil }); err != nil {
		return err
	}
	for _, part := range g.parts {
		route := part.route.Path
		if part.wanted && part.source.snapshot != nil {
			g.remember(e, part, *part.source.snapshot)
		}
		if part.plan == nil || part.plan.Empty() {
			continue
		}
		source, adoptErr := e.Adopt(route, part.source.state)
		draft, err := e.Draft(route)
		if err = cmp.Or(adoptErr, err); err == nil {
			err = part.plan.Apply(draft, source, e.Live(route))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remember notes what a route has merged. A parent speaks for every route, so whatever took less is a pick.
func (g *merging) remember(e *snapshot.Edit, part *mergePart, from snapshot.Snapshot) {
	switch route, into := part.route.Path, part.target.history; {
	case part.plan.Partial:
		e.Picked(route, from, encodeScope(part.scope))
	case g.unfinished[into], g.target.hasForkedMemoriesAt(part.route),
		takesOneRoute(into, part.source.history) && !g.source.hasForkedMemoriesAt(part.from):
		e.Picked(route, from, nil)
	default:
		from.Ancestry = part.theirs.ancestry
		e.Merged(route, from)
	}
}

// takesOneRoute reports whether a history has room for only one of another's volumes.
func takesOneRoute(into, from *snapshot.History) bool {
	return from.Info().Name.Kind == snapshot.Sandbox && into.Info().Name.Kind != snapshot.Sandbox
}
