package sandbox

import (
	"cmp"
	"errors"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// descent is where one side's files at a route come from.
type descent struct {
	history  *snapshot.History
	ancestry snapshot.Ancestry
	picks    []snapshot.Pick
}

// descentOf describes the files that a place has in a snapshot, or with nil now.
func (st *state) descentOf(r policy.Route, p place, snap *snapshot.Snapshot) (d descent, err error) {
	d = descent{p.history, p.history.Ancestry(), p.history.Picks()}
	if snap != nil {
		d.ancestry, d.picks = snap.Ancestry, snap.Picks
	}
	d.picks = slices.DeleteFunc(slices.Clone(d.picks), func(pick snapshot.Pick) bool { return pick.Volume != p.volume })
	if st.hasForkedMemoriesAt(r) {
		// Most merges leave memories behind, so a merged snapshot's are no ancestor of these.
		d.ancestry, err = p.history.Inherited(d.ancestry, p.volume)
	}
	return d, err
}

// baseOf returns what a route had in the nearest state that both sides descend from.
func (g *merging) baseOf(part *mergePart) (store.State, error) {
	if g.base != nil {
		return g.base.filesFor(g.target, part.route.Path)
	}
	files, err := g.findBase(part)
	if errors.Is(err, fault.Conflict) {
		err = fault.Conflict.Errorf("cannot merge %s of %q into %q: %w; name one with --base, or take its state with restore --into", part.from.Path, g.source.ref.At(""), g.target.ref, err)
	}
	return files, err
}

func (g *merging) findBase(part *mergePart) (files store.State, err error) {
	ours, err := g.target.descentOf(part.route, part.target, nil)
	if err != nil {
		return files, err
	}
	base, unrelated := g.target.manager.library.Base(part.theirs.ancestry, ours.ancestry, part.theirs.history, ours.history)
	if unrelated != nil && !errors.Is(unrelated, snapshot.ErrUnrelated) {
		return files, unrelated
	}
	picks, err := g.picksSince(base, part.theirs, ours)
	switch {
	case err != nil:
	case len(picks) > 0 && picks[0].isWhole(): // It replaces all that is older.
	case g.source.hasForkedMemoriesAt(part.from), g.target.hasForkedMemoriesAt(part.route):
		files, err = g.memoriesBase(base, part)
	case unrelated != nil:
		err = unrelated
	default:
		files, err = g.joinBases(base, ours.ancestry, part)
	}
	for i := 0; err == nil && i < len(picks); i++ {
		files, err = g.advance(files, picks[i], part)
	}
	return files, err
}

// joinBases merges the other common snapshots into the nearest, as git does. Without
// them, a change that both sides have merged and one has taken back would return.
func (g *merging) joinBases(nearest snapshot.Snapshot, target snapshot.Ancestry, part *mergePart) (store.State, error) {
	library, joined := g.target.manager.library, nearest.Ancestry
	options := merge.Options{Scope: diff.Scope{Tops: []string{""}}, Units: g.options.Units, Markers: true, Prefer: merge.Target}
	others, othersErr := library.OtherBases(part.theirs.ancestry, target, nearest)
	files, err := g.volumeFor(nearest, part)
	if err = cmp.Or(othersErr, err); err != nil {
		return files, err
	}
	for _, other := range others {
		root, rootErr := library.Base(other.Ancestry, joined, part.source.history, part.target.history)
		before, beforeErr := g.volumeFor(root, part)
		after, afterErr := g.volumeFor(other, part)
		if err = cmp.Or(rootErr, beforeErr, afterErr); err == nil {
			files, err = g.mergeAside(part.source.history, before, after, files, options)
		}
		if err != nil && !errors.Is(err, fault.Conflict) { // With a conflict, nothing says what that one changed.
			return files, err
		}
		joined = slices.Concat(joined, other.Ancestry)
	}
	return files, nil
}

// picked is a snapshot of one side, of which the other has merged a part.
type picked struct {
	snapshot.Snapshot
	side  *snapshot.History
	scope []byte
}

func (p picked) isWhole() bool { return len(p.scope) == 0 }

// picksSince returns what the sides have merged of each other since a base, oldest first, from the last whole one on.
func (g *merging) picksSince(base snapshot.Snapshot, theirs, ours descent) (picks []picked, err error) {
	for _, sides := range [][2]descent{{ours, theirs}, {theirs, ours}} {
		taker, giver := sides[0], sides[1]
		for _, pick := range taker.picks {
			if !giver.ancestry.Has(pick.From.History, pick.Number) {
				continue
			}
			from, err := g.target.manager.library.Snapshot(pick.From)
			if err != nil && !errors.Is(err, fault.NotFound) {
				return nil, err
			}
			if err == nil && (base.History == "" || from.Ancestry.Has(base.History, base.Number)) {
				picks = append(picks, picked{from, giver.history, pick.Scope})
			}
		}
	}
	slices.SortStableFunc(picks, func(a, b picked) int { return a.Time.Compare(b.Time) })
	for i, pick := range slices.Backward(picks) {
		if pick.isWhole() {
			return picks[i:], nil
		}
	}
	return picks, nil
}

// advance returns a base's files with the changes that a pick brought.
func (g *merging) advance(files store.State, pick picked, part *mergePart) (store.State, error) {
	newer, err := g.volumeFor(pick.Snapshot, part)
	if err != nil || pick.isWhole() {
		return newer, err
	}
	options := merge.Options{Units: g.options.Units}
	if err := scopeDecoding.Unmarshal(pick.scope, &options.Scope); err != nil {
		return files, fault.Damaged.Errorf("what an earlier merge brought cannot be read: %w; name a base with --base", err)
	}
	return g.mergeAside(pick.side, files, newer, files, options)
}

// mergeAside returns the result of a merge as a state that no history holds, under the key of one's owner.
func (g *merging) mergeAside(owner *snapshot.History, base, source, target store.State, options merge.Options) (store.State, error) {
	library := g.target.manager.library
	plan, err := merge.New(library.View(base), library.View(source), library.View(target), options)
	if err != nil || plan.Empty() {
		return target, err
	}
	draft, err := library.Draft(g.source.tenant, owner.Info().User, map[string]store.State{"source": source, "target": target})
	if err != nil {
		return target, err
	}
	defer draft.Discard()
	source, err = store.Draft{Volume: draft.Volume("source")}.Finish() // Now the draft's owner may hold it.
	if err == nil {
		err = plan.Apply(store.Draft{Volume: draft.Volume("target")}, source, target)
	}
	if err != nil {
		return target, err
	}
	states, err := draft.Finish()
	return states["target"], err
}

// A scope's paths may be any bytes.
var scopeDecoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()

func encodeScope(scope diff.Scope) []byte {
	data, _ := settingsEncoding.Marshal(scope) // It is plain data.
	return data
}

// volumeFor picks a part's volume in a snapshot, which may be that of a drive
// that filled a workspace. A route that was added since has none.
func (g *merging) volumeFor(base snapshot.Snapshot, part *mergePart) (store.State, error) {
	names := []string{part.source.volume, part.target.volume}
	isWorkspace := part.route.Path == policy.Workspace || part.route.Path == rootPath
	if isWorkspace {
		names = append(names, rootPath, policy.Workspace)
	}
	for _, name := range names {
		if files, ok := base.Volumes[name]; ok {
			return files, nil
		}
	}
	if drive, ok := base.Linked[policy.Workspace]; ok && isWorkspace {
		snap, err := g.target.manager.origin(drive)
		return snap.Volumes[rootPath], err
	}
	return store.State{}, nil
}

// memoriesBase returns a common snapshot's version of forked memories if it has
// one, and else the user's memories as they were when they were first forked for either side.
func (g *merging) memoriesBase(common snapshot.Snapshot, part *mergePart) (store.State, error) {
	var origins []snapshot.Snapshot
	for st, r := range map[*state]policy.Route{g.source: part.from, g.target: part.route} {
		if !st.hasForkedMemoriesAt(r) {
			continue
		}
		if files, ok := common.Volumes[r.Path]; ok || st.settings.MemoriesFrom == nil {
			return files, nil
		}
		origin, err := st.manager.origin(*st.settings.MemoriesFrom)
		if err != nil {
			return store.State{}, err
		}
		origins = append(origins, origin)
	}
	return slices.MinFunc(origins, func(a, b snapshot.Snapshot) int { return cmp.Compare(a.Number, b.Number) }).Volumes[rootPath], nil
}

// origin returns the snapshot of a drive or of memories that a route was forked from.
func (m *Manager) origin(link snapshot.Link) (snapshot.Snapshot, error) {
	snap, err := m.library.Snapshot(link)
	if errors.Is(err, fault.NotFound) {
		err = fault.Conflict.Errorf("the snapshot that it was forked from has been removed")
	}
	return snap, err
}
