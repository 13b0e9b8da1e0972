package merge

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/store"
)

const packedRefs = "packed-refs"

// refMoved reports whether a ref of a repository, of a submodule or of a worktree
// came, went or moved. Packing refs moves none, and neither does rewriting the index.
func refMoved(trees *diff.Trees, dir string) (moved bool, err error) {
	before, after := refs{trees.Before, map[string]map[string]string{}}, refs{trees.After, map[string]map[string]string{}}
	check := func(repository, name string) error {
		old, oldErr := before.value(repository, name)
		now, nowErr := after.value(repository, name)
		moved = moved || old != now
		return cmp.Or(oldErr, nowErr)
	}
	err = trees.Walk(dir, func(pair store.Pair) (bool, error) {
		repository, name, isRef := strings.Cut(pair.Path[len(dir):], "/refs/")
		switch base := path.Base(pair.Path); {
		case moved || strings.HasSuffix(base, ".lock"):
			return false, nil
		case isRef:
			return true, check(dir+repository, "refs/"+name)
		case !isFile(pair.Before) && !isFile(pair.After):
			return path.Base(parent(pair.Path)) == "modules" || !slices.Contains([]string{"objects", "logs", "lfs"}, base), nil
		case base == "HEAD" || base == "tables.list": // The second names the current files of a reftable.
			return false, check(parent(pair.Path), base)
		case base == packedRefs:
			for _, side := range []refs{before, after} {
				packed, err := side.packedIn(parent(pair.Path))
				for name := range packed {
					err = cmp.Or(err, check(parent(pair.Path), name))
				}
				if err != nil {
					return false, err
				}
			}
		}
		return false, nil
	})
	return moved, err
}

// refs reads the refs of one state.
type refs struct {
	volume *store.Volume
	packed map[string]map[string]string // by repository
}

func (r refs) read(name string) (string, error) {
	a, err := r.volume.Lstat(name)
	if err != nil {
		return "", err
	}
	return diff.Head(r.volume, a, maxText)
}

// value returns "" for a ref that does not exist.
func (r refs) value(repository, name string) (string, error) {
	if loose, err := r.read(path.Join(repository, name)); loose != "" || err != nil {
		return strings.TrimSpace(loose), err
	}
	packed, err := r.packedIn(repository)
	return packed[name], err
}

func (r refs) packedIn(repository string) (map[string]string, error) {
	if known, ok := r.packed[repository]; ok {
		return known, nil
	}
	text, err := r.read(path.Join(repository, packedRefs))
	r.packed[repository] = parsePackedRefs(text)
	return r.packed[repository], err
}

func parsePackedRefs(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if value, name, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(name, "refs/") {
			values[name] = value
		}
	}
	return values
}
