package store

import (
	"maps"
	"math"
	"path"
	"slices"

	"github.com/loamfs/loam/internal/tree"
)

// Delta compares two trees by path, at a cost that follows their difference.
// It is not safe for concurrent use.
type Delta struct {
	before, after *view
	// changed has the inode numbers whose rows differ between the two trees.
	changed map[Ino]bool
	// marked has, by directory, the names that differ or that lead to a changed inode.
	marked map[Ino]map[string]bool
}

// Compare compares two views. It reads nothing until it is asked.
func Compare(before, after *Volume) *Delta {
	return &Delta{before: before.atRest(), after: after.atRest()}
}

// Pair is what two trees have at one path. An Attr with no Ino is nothing.
type Pair struct {
	Path          string
	Before, After Attr
}

// Walk visits a path and those below it that may differ, each after its parent. It
// follows no link, and goes below a path only if visit says so.
func (d *Delta) Walk(top string, visit func(Pair) (descend bool, err error)) (err error) {
	first := Pair{Path: top}
	if first.Before, err = d.before.lstat(top); err != nil {
		return err
	}
	if first.After, err = d.after.lstat(top); err != nil {
		return err
	}
	for stack := []Pair{first}; len(stack) > 0; {
		pair := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		descend, err := visit(pair)
		if err == nil && descend {
			stack, err = d.appendChildren(stack, pair)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Delta) appendChildren(stack []Pair, parent Pair) ([]Pair, error) {
	before, after := parent.Before.asDirectory(), parent.After.asDirectory()
	names, err := d.namesToVisit(before, after)
	for i := len(names) - 1; err == nil && i >= 0; i-- {
		pair := Pair{Path: path.Join(parent.Path, names[i])}
		if pair.Before, err = d.before.find(Place{before, names[i]}); err == nil {
			pair.After, err = d.after.find(Place{after, names[i]})
		}
		stack = append(stack, pair)
	}
	return stack, err
}

func (d *Delta) mark(at Place) {
	if d.marked[at.Dir] == nil {
		d.marked[at.Dir] = map[string]bool{}
	}
	d.marked[at.Dir][at.Name] = true
}

// markChanges finds, once, what differs and the ways to it from the root in both trees.
func (d *Delta) markChanges() error {
	if d.marked != nil {
		return nil
	}
	d.changed, d.marked = map[Ino]bool{}, map[Ino]map[string]bool{}
	err := tree.Diff(d.before.base, d.after.base, func(key string) {
		ino, k := splitKey(key)
		if ino != volumeIno {
			d.changed[ino] = true
		}
		if k == kindEntry {
			_, name := splitNumbered(key)
			d.mark(Place{ino, name})
		}
	})
	if err != nil {
		return err
	}
	for _, side := range []*view{d.before, d.after} {
		seen := maps.Clone(d.changed)
		for queue := slices.Sorted(maps.Keys(seen)); len(queue) > 0; queue = queue[1:] {
			places, err := side.places(queue[0], kindParent)
			if err != nil {
				return err
			}
			for _, at := range places {
				if d.mark(at); !seen[at.Dir] {
					seen[at.Dir] = true
					queue = append(queue, at.Dir)
				}
			}
		}
	}
	return nil
}

// namesToVisit returns the names in which two directories may differ. Either may be zero, for none.
func (d *Delta) namesToVisit(before, after Ino) ([]string, error) {
	if before == 0 || before != after {
		return namesInEither(d.before, before, d.after, after)
	}
	err := d.markChanges()
	return slices.Sorted(maps.Keys(d.marked[before])), err
}

func namesInEither(first *view, a Ino, second *view, b Ino) ([]string, error) {
	names, err := first.appendNames(nil, a)
	if err == nil {
		names, err = second.appendNames(names, b)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (v *view) appendNames(names []string, dir Ino) ([]string, error) {
	if dir == 0 {
		return names, nil
	}
	entries, err := v.entries(dir, FirstCookie, math.MaxInt)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names, err
}
