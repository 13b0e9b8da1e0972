// Package diff says how two states of a volume differ, path by path: the changes,
// which of them are renames, and the patch for each.
package diff

import (
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// maxPath is the kernel's limit. Without it, the paths of a deep tree would take memory by the square of its depth.
const maxPath = 4095

// Kind is what became of a path.
type Kind string

// The kinds.
const (
	Added    Kind = "added"
	Modified Kind = "modified"
	Deleted  Kind = "deleted"
	Renamed  Kind = "renamed"
)

// Change is a path that differs. Before is at From if it was renamed.
type Change struct {
	store.Pair
	Kind Kind
	From string
}

// Trees is two views that are being compared. It is not safe for concurrent use.
type Trees struct {
	Before, After *store.Volume
	*store.Delta
}

// Compare compares two views.
func Compare(before, after *store.Volume) *Trees {
	return &Trees{before, after, store.Compare(before, after)}
}

// Walk is the delta's, but refuses to go below a directory whose path is too long.
func (t *Trees) Walk(top string, visit func(store.Pair) (descend bool, err error)) error {
	return t.Delta.Walk(top, func(pair store.Pair) (bool, error) {
		descend, err := visit(pair)
		if descend && err == nil && len(pair.Path) > maxPath && (pair.Before.IsDir() || pair.After.IsDir()) {
			err = fault.Refused.Errorf("the directory whose path begins %.100q is more than %d bytes deep; remove it, or move it up", pair.Path, maxPath)
		}
		return descend, err
	})
}

// Differs reports whether a path itself changed, in more than its times and its number of links.
func (t *Trees) Differs(pair store.Pair) (bool, error) {
	a, b := pair.Before, pair.After
	if a.Mode != b.Mode || a.UID != b.UID || a.GID != b.GID {
		return true, nil
	}
	same, err := store.SameXattrs(t.Before, a, t.After, b)
	if same && err == nil {
		same, err = store.SameBytes(t.Before, a, t.After, b)
	}
	return !same, err
}

// AnyChange reports whether anything changed at or below a path.
func (t *Trees) AnyChange(top string) (found bool, err error) {
	err = t.Walk(top, func(pair store.Pair) (_ bool, err error) {
		if !found {
			found, err = t.Differs(pair)
		}
		return !found, err
	})
	return found, err
}

// Changes returns what changed within a scope, by path. A directory is among them
// only for its own attributes, or if it came or went empty.
func (t *Trees) Changes(scope Scope) ([]Change, error) {
	var changes []Change
	var gone, come []store.Pair
	filter := t.Filter(scope)
	visit := func(pair store.Pair) (bool, error) {
		if skip, err := filter.Skips(pair); skip || err != nil || scope.Hides(pair.Path) {
			return false, err
		}
		differs, err := t.Differs(pair)
		switch before, after := pair.Before, pair.After; {
		case !differs:
		case before.Exists() && after.Exists() && before.IsDir() == after.IsDir():
			changes = append(changes, Change{Pair: pair, Kind: Modified})
		default:
			if isLeaf(before) {
				gone = append(gone, store.Pair{Path: pair.Path, Before: before})
			}
			if isLeaf(after) {
				come = append(come, store.Pair{Path: pair.Path, After: after})
			}
		}
		return true, err
	}
	for _, top := range scope.Tops {
		if err := t.Walk(top, visit); err != nil {
			return nil, err
		}
	}
	renames, err := t.Renames(gone, come, func(string) bool { return true })
	arrived := map[string]bool{}
	for _, pair := range gone {
		if to, ok := renames[pair.Path]; ok {
			to.Before, arrived[to.Path] = pair.Before, true
			changes = append(changes, Change{to, Renamed, pair.Path})
		} else {
			changes = append(changes, Change{Pair: pair, Kind: Deleted})
		}
	}
	for _, pair := range come {
		if !arrived[pair.Path] {
			changes = append(changes, Change{Pair: pair, Kind: Added})
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes, err
}

func isLeaf(a store.Attr) bool { return a.Exists() && (!a.IsDir() || a.Size == 0) }

// Head returns the first bytes of a regular file or of a link's target, and nothing for any other inode.
func Head(v *store.Volume, a store.Attr, limit int64) (string, error) {
	switch a.Type() {
	case syscall.S_IFLNK:
		target, err := v.Readlink(a.Ino)
		return target[:min(int64(len(target)), limit)], err
	case syscall.S_IFREG:
		data := make([]byte, min(a.Size, limit))
		_, err := io.ReadFull(v.Reader(a), data)
		return string(data), err
	}
	return "", nil
}

// IsBinary is git's test: a NUL near the start.
func IsBinary(content string) bool {
	const examined = 8000
	return strings.Contains(content[:min(len(content), examined)], "\x00")
}
