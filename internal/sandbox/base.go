package sandbox

import (
	"errors"

	"github.com/loamfs/loam/internal/fault"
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
		files = volumeFor(base, part)
	}
	if errors.Is(err, fault.Conflict) {
		err = fault.Conflict.Errorf("cannot merge %s of %q into %q: %w; name one with --base, or take its state with restore --into", part.from.Path, g.source.ref.At(""), g.target.ref, err)
	}
	return files, err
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
