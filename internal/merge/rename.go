package merge

import (
	"cmp"
	"maps"
	"slices"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/store"
)

// resolveRenames settles each file that one side moved and the other changed, moved or deleted.
// A move that is not found is an edit against a delete, so no change is lost by it.
func (p *Plan) resolveRenames(theirTrees, ourTrees *diff.Trees) error {
	theirs, theirErr := p.theirs.renames(theirTrees, p.ours)
	ours, ourErr := p.ours.renames(ourTrees, p.theirs)
	if err := cmp.Or(theirErr, ourErr); err != nil {
		return err
	}
	theirFill, ourFill := p.theirs.fill(), p.ours.fill()
	for _, from := range slices.Sorted(maps.Keys(p.theirs)) {
		their, theyMoved := theirs[from]
		our, weMoved := ours[from]
		agreed := theyMoved && weMoved && their.Path == our.Path
		theyMoved = theyMoved && (agreed || p.ours.leaveFree(their.Path, from, ourFill))
		weMoved = weMoved && (agreed || p.theirs.leaveFree(our.Path, from, theirFill))
		if !theyMoved {
			their = p.theirs[from].Pair
		}
		if !weMoved {
			our = p.ours[from].Pair
		}
		if _, contested := p.ours[from]; contested && (theyMoved || weMoved) {
			if err := p.resolveRename(from, their, our); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolveRename takes the two places at which the sides now have the file.
func (p *Plan) resolveRename(from string, their, our store.Pair) error {
	v := versions{p.theirs[from].Before, their.After, our.After}
	theyMoved, weMoved := their.Path != from, our.Path != from
	if theyMoved {
		delete(p.theirs, their.Path)
	}
	switch {
	case !isFile(v.source):
		if p.conflict(from, deleteConflict) == Source {
			p.take(our.Path, versions{target: v.target})
		}
		return nil
	case !isFile(v.target):
		if p.conflict(from, deleteConflict) == Source {
			p.take(their.Path, versions{source: v.source})
		}
		return nil
	case !theyMoved:
		delete(p.theirs, from)
		return p.combineParts(our.Path, v, false)
	case !weMoved:
		delete(p.ours, from) // So the source's removal of it goes through.
	case their.Path == our.Path || p.conflict(from, renameConflict) != Source:
		return p.combineParts(our.Path, v, false)
	default:
		p.take(our.Path, versions{target: v.target})
	}
	return p.combineParts(their.Path, v, true)
}

// renames returns where one side moved files, if the other side changed any that went.
func (side changes) renames(trees *diff.Trees, other changes) (map[string]store.Pair, error) {
	var gone, come []store.Pair
	for _, name := range slices.Sorted(maps.Keys(side)) {
		switch c := side[name]; {
		case c.unit != "":
		case isFile(c.Before) && !isFile(c.After):
			gone = append(gone, c.Pair)
		case isFile(c.After) && !isFile(c.Before):
			come = append(come, c.Pair)
		}
	}
	contested := func(name string) bool {
		_, changed := other[name]
		return changed
	}
	if !slices.ContainsFunc(gone, func(pair store.Pair) bool { return contested(pair.Path) }) {
		return nil, nil
	}
	return trees.Renames(gone, come, contested)
}

// fill counts, for each path, what a side added or changed at and below it.
func (side changes) fill() map[string]int {
	counts := map[string]int{}
	for name, c := range side {
		for ; c.After.Exists() && name != ""; name = parent(name) {
			counts[name]++
		}
	}
	return counts
}

// leaveFree reports whether a side has put nothing in the way of a file that comes from another path.
func (side changes) leaveFree(to, from string, fill map[string]int) bool {
	for dir := parent(to); dir != ""; dir = parent(dir) {
		if dir != from && isFile(side[dir].After) {
			return false
		}
	}
	return fill[to] == 0 || fill[to] == 1 && isWithin(from, to) && side[from].After.Exists()
}
