package sandbox

import (
	"errors"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
	"github.com/loamfs/loam/policy"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// baseOf returns what a route had in the nearest snapshot that both sides descend from.
func (g *merging) baseOf(part *mergePart) (store.State, error) {
	if g.base != nil {
		return g.base.filesFor(g.target, part.route.Path)
	}
	ancestry := part.source.history.Ancestry()
	if part.source.snapshot != nil {
		ancestry = part.source.snapshot.Ancestry
	}
	base, err := g.target.manager.library.Base(ancestry, part.target.history.Ancestry(), part.source.history, part.target.history)
	files := store.State{}
	if memories, _ := g.source.memoriesRoute(); part.from.Path == memories.Path {
		files, err = g.memoriesBase(part, base, err)
	} else if err == nil {
		files, err = g.joinBases(base, ancestry, part)
	}
	if errors.Is(err, fault.Conflict) {
		err = fault.Conflict.Errorf("cannot merge %s of %q into %q: %w; name one with --base, or take its state with restore --into", part.from.Path, g.source.ref.At(""), g.target.ref, err)
	}
	for _, pick := range part.target.history.Picks() {
		if err == nil && pick.Volume == part.target.volume && ancestry.Has(pick.From.History, pick.Number) {
			files, err = g.advance(files, base, pick, part)
		}
	}
	return files, err
}

// joinBases merges the other common snapshots into the nearest, as git does. Without
// them, a change that both sides have merged and one has taken back would return.
func (g *merging) joinBases(nearest snapshot.Snapshot, source snapshot.Ancestry, part *mergePart) (store.State, error) {
	library, files, joined := g.target.manager.library, volumeFor(nearest, part), nearest.Ancestry
	options := merge.Options{Scope: diff.Scope{Tops: []string{""}}, Units: g.options.Units, Markers: true, Prefer: merge.Target}
	others, err := library.OtherBases(source, part.target.history.Ancestry(), nearest)
	for i := 0; err == nil && i < len(others); i++ {
		var root snapshot.Snapshot
		if root, err = library.Base(others[i].Ancestry, joined, part.source.history, part.target.history); err == nil {
			files, err = g.mergeAside(part, volumeFor(root, part), volumeFor(others[i], part), files, options)
		} else if errors.Is(err, fault.Conflict) {
			err = nil // Nothing says what that one changed.
		}
		joined = slices.Concat(joined, others[i].Ancestry)
	}
	return files, err
}

// advance returns a base's files with the changes that an earlier, partial merge brought.
func (g *merging) advance(files store.State, base snapshot.Snapshot, pick snapshot.Pick, part *mergePart) (store.State, error) {
	library, options := g.target.manager.library, merge.Options{Units: g.options.Units}
	picked, err := library.Snapshot(pick.From)
	if errors.Is(err, fault.NotFound) || err == nil && base.History != "" && !picked.Ancestry.Has(base.History, base.Number) {
		return files, nil
	} else if err != nil {
		return files, err
	}
	if err := scopeDecoding.Unmarshal(pick.Scope, &options.Scope); err != nil {
		return files, fault.Damaged.Errorf("what an earlier merge brought cannot be read: %w; name a base with --base", err)
	}
	return g.mergeAside(part, files, volumeFor(picked, part), files, options)
}

// mergeAside returns the result of a merge as a state that no history holds.
func (g *merging) mergeAside(part *mergePart, base, source, target store.State, options merge.Options) (store.State, error) {
	library := g.target.manager.library
	plan, err := merge.New(library.View(base), library.View(source), library.View(target), options)
	if err != nil || plan.Empty() {
		return target, err
	}
	draft, err := library.Draft(g.source.tenant, part.source.history.Info().User, map[string]store.State{"source": source, "target": target})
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
func volumeFor(base snapshot.Snapshot, part *mergePart) store.State {
	names := []string{part.source.volume, part.target.volume}
	if part.route.Path == policy.Workspace || part.route.Path == rootPath {
		names = append(names, rootPath, policy.Workspace)
	}
	for _, name := range names {
		if files, ok := base.Volumes[name]; ok {
			return files
		}
	}
	return store.State{}
}

// memoriesBase is the common snapshot's version of the source's forked memories
// if it has one, and else the user's memories as they were when they were forked.
func (g *merging) memoriesBase(part *mergePart, common snapshot.Snapshot, failure error) (store.State, error) {
	if failure != nil && !errors.Is(failure, snapshot.ErrUnrelated) {
		return store.State{}, failure
	}
	from := g.source.settings.MemoriesFrom
	if files, ok := common.Volumes[part.from.Path]; ok || from == nil {
		return files, nil
	}
	first, err := g.source.manager.library.Snapshot(*from)
	if errors.Is(err, fault.NotFound) {
		err = fault.Conflict.Errorf("the snapshot that they were forked from has been removed")
	}
	return first.Volumes[rootPath], err
}
