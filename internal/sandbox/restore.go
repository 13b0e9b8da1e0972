package sandbox

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// edits gathers the parts of one rewrite.
type edits struct {
	routes []string
	steps  []func(*snapshot.Edit) error
}

func (all *edits) add(route string, step func(*snapshot.Edit) error) {
	all.routes, all.steps = append(all.routes, route), append(all.steps, step)
}

func (all *edits) run(e *snapshot.Edit) error {
	for _, step := range all.steps {
		if err := step(e); err != nil {
			return err
		}
	}
	return nil
}

// Restore makes a live state, or some paths of it, equal to what r names, mounted
// or not. The live state is into's, or if that is zero r's own.
func (m *Manager) Restore(tenant string, r, into ref.Ref, req client.RestoreRequest, limits Limits) (client.Restored, error) {
	live, err := m.openLive(tenant, r, into)
	if err != nil {
		return client.Restored{}, err
	}
	defer live.close()
	if first, found, err := snapshot.Recall[client.Restored](limits.Once, live.history); found || err != nil {
		return first, err
	}
	source, err := m.open(tenant, r)
	if err != nil {
		return client.Restored{}, err
	}
	defer source.close()
	if source.history != live.history {
		err = m.checkSetUp(source.info.Name)
	} else if source.snapshot == nil {
		err = fault.Usage.Errorf("%q names no snapshot; add @NAME, @ID or @latest", r)
	}
	if err != nil {
		return client.Restored{}, err
	}
	if req.Memories && source.history == live.history {
		return client.Restored{}, fault.Usage.Errorf("--memories brings back what a fork learned, so it needs --into; to rewind memories, give --path")
	}
	all, err := planRestore(source, live, req)
	if err != nil {
		return client.Restored{}, err
	}
	done, err := live.rewrite(snapshot.Rewrite{Reason: reasonRestore, Routes: all.routes, Edit: all.run,
		Outcome: func(done snapshot.Rewritten) any { return live.receiptOfRewrite(done) }}, limits)
	if err != nil {
		return client.Restored{}, err
	}
	return live.describeRewrite(done), nil
}

// openLive opens into, which must be a live state, or if it is zero the live state of r's history.
func (m *Manager) openLive(tenant string, r, into ref.Ref) (*state, error) {
	if into == (ref.Ref{}) {
		into = m.disambiguate(tenant, r).At("")
	}
	if into = m.disambiguate(tenant, into); into.Snapshot != "" {
		return nil, fault.Usage.Errorf("%q is a snapshot, which cannot change; leave out the @, or fork it first", into)
	}
	return m.open(tenant, into)
}

func planRestore(source, live *state, req client.RestoreRequest) (*edits, error) {
	paths := withRaw(req.Paths, req.RawPaths)
	routes, err := live.cover(paths)
	if err == nil {
		err = source.pinNow(0)
	}
	if err != nil {
		return nil, err
	}
	all, whole, adopting := &edits{}, len(paths) == 0, source.history != live.history
	memories, _ := live.memoriesRoute()
	for _, r := range routes {
		from, ok := source.counterpart(live, r.Path)
		switch {
		case whole && adopting && r.Path == memories.Path:
			continue
		case whole && !adopting && isOwn(r.Route) && (!ok || !isOwn(from)), whole && adopting && !ok:
			continue // The route was added after the snapshot.
		case !ok:
			return nil, fault.NotFound.Errorf("%q has no route %s; name another snapshot or another path", source.ref, r.Path)
		}
		if err := checkSameDrive(source, live, r); err != nil {
			return nil, err
		}
		v, err := source.version(from)
		if err != nil {
			return nil, err
		}
		into, err := live.place(r.Route)
		if err != nil {
			return nil, err
		}
		all.add(r.Path, func(e *snapshot.Edit) error {
			// A shared route has a history of its own, which goes back with it, so that what was merged can be merged again.
			if !whole && (adopting || isOwn(r.Route) || r.tops[0] != "") {
				return live.restorePaths(e, r, v.state)
			}
			switch {
			case v.snapshot == nil:
			case takesOneRoute(into.history, v.history):
				e.Picked(r.Path, *v.snapshot, nil)
			default:
				e.Rewind(r.Path, *v.snapshot)
			}
			return e.Set(r.Path, v.state)
		})
	}
	if req.Memories {
		if err := all.addMemories(source, live); err != nil {
			return nil, err
		}
	}
	if len(all.routes) == 0 {
		return nil, fault.Usage.Errorf("%q has nothing that %q takes unasked; name a route with --path", source.ref.At(""), live.ref)
	}
	if whole && !req.KeepTranscript {
		return all, all.addTranscript(source, live)
	}
	return all, nil
}

// addMemories merges what a fork learned, since other sandboxes may have learned something meanwhile.
func (all *edits) addMemories(source, live *state) error {
	g := &merging{source: source, target: live, options: merge.Options{Units: live.manager.policy.MergeUnits}}
	scopes, err := g.addMemories(nil, client.Selection{})
	if err != nil {
		return err
	}
	memories, _ := live.memoriesRoute()
	if slices.Contains(all.routes, memories.Path) {
		return fault.Usage.Errorf("--path would replace %s, and --memories would merge it; give one of them", memories.Path)
	}
	if err := g.addPart(memories, scopes[0], true); err != nil || len(g.parts) == 0 {
		return err
	}
	all.add(memories.Path, func(e *snapshot.Edit) error {
		err := g.edit(e)
		if errors.Is(err, errConflicts) {
			err = fault.Conflict.Errorf("both sides changed %q, so nothing was restored; settle that first with \"loam merge --memories --path %s\"", g.result.Conflicts, memories.Path)
		}
		return err
	})
	return nil
}

// checkSameDrive keeps a sandbox's own snapshot from putting one drive's files in another.
func checkSameDrive(source, live *state, r covered) error {
	if source.history != live.history || isOwn(r.Route) {
		return nil
	}
	p, err := live.place(r.Route)
	if err == nil && !r.ReadOnly && source.snapshot.Linked[r.Path].History != p.history.Info().ID {
		err = fault.Conflict.Errorf("that snapshot had something else at %s; fork it instead", r.Path)
	}
	return err
}

func (st *state) restorePaths(e *snapshot.Edit, r covered, from store.State) error {
	from, err := e.Adopt(r.Path, from)
	if err != nil {
		return err
	}
	draft, err := e.Draft(r.Path)
	if err != nil {
		return err
	}
	copier, before := draft.CopierFrom(from), st.manager.library.View(from)
	for _, top := range r.tops {
		was, wasErr := before.Lstat(top)
		is, isErr := draft.Lstat(top)
		if err := cmp.Or(wasErr, isErr); err != nil {
			return err
		}
		if !was.Exists() && !is.Exists() {
			return fault.NotFound.Errorf("neither the snapshot nor %q has %.300q; \"loam diff\" shows the paths that differ", st.ref, path.Join(r.Path, top))
		}
		if was.Exists() {
			err = restoreParents(draft, copier, before, top)
		}
		if err == nil {
			err = copier.Mirror(top, top)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreParents brings back the missing directories above a path as they were, so that a private one stays private.
func restoreParents(draft store.Draft, copier *store.Copier, before *store.Volume, name string) error {
	for end := range len(name) {
		if name[end] != '/' {
			continue
		}
		was, wasErr := before.Lstat(name[:end])
		is, err := draft.Lstat(name[:end])
		if err = cmp.Or(wasErr, err); err == nil && !is.Exists() {
			_, err = copier.Copy(name[:end], was)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
