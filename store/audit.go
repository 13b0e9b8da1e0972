package store

import (
	"context"
	"maps"
	"math"
	"path"
	"slices"
	"sort"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/tree"
)

// Damage is what a state has lost.
type Damage struct {
	// Paths are from the volume's root, which is itself empty. Names below a lost directory are unknown.
	Paths []string
	// More says that Paths is cut short.
	More bool
}

// Audit verifies a state's tree and chunks. It returns nil if they are whole, and else up to limit paths.
func (s *Store) Audit(ctx context.Context, audit *cas.Audit, root cas.Ref, limit int) *Damage {
	losses := s.forest.Audit(ctx, audit, root)
	if len(losses) == 0 {
		return nil
	}
	v, paths := s.viewOf(State{Root: root}), map[string]bool{}
	var unnamed []tree.Loss
	for i := 0; i < len(losses) && len(paths) <= limit; i++ {
		if !losses[i].Blob || !v.addNames(paths, losses[i].From) {
			unnamed = append(unnamed, losses[i])
		}
	}
	if len(unnamed) > 0 {
		v.searchNames(paths, unnamed, limit)
	}
	sorted := slices.Sorted(maps.Keys(paths))
	return &Damage{Paths: sorted[:min(limit, len(sorted))], More: len(sorted) > limit}
}

// addNames adds each path of a key's inode, and reports whether it could read them.
func (v *view) addNames(paths map[string]bool, key string) bool {
	ino, _ := splitKey(key)
	places, err := v.places(ino, kindParent)
	for i := 0; i < len(places) && err == nil; i++ {
		var name string
		if name, err = v.path(places[i]); err == nil {
			paths[name] = true
		}
	}
	return err == nil
}

// searchNames finds, from the root down, the inodes whose back-references may be lost too.
func (v *view) searchNames(paths map[string]bool, losses []tree.Loss, limit int) {
	lost := func(ino Ino) bool {
		first, end := prefixKey(ino, 0), prefixKey(ino+1, 0)
		i := sort.Search(len(losses), func(i int) bool { return losses[i].To == "" || losses[i].To > first })
		return i < len(losses) && losses[i].From < end
	}
	type directory struct {
		ino  Ino
		path string
	}
	for queue := []directory{{Root, ""}}; len(queue) > 0 && len(paths) <= limit; queue = queue[1:] {
		dir := queue[0]
		if lost(dir.ino) {
			paths[dir.path] = true
		}
		entries, _ := v.entries(dir.ino, FirstCookie, math.MaxInt) // Those before the loss, which is noted above.
		for _, entry := range entries {
			if name := path.Join(dir.path, entry.Name); entry.IsDir() {
				queue = append(queue, directory{entry.Ino, name})
			} else if lost(entry.Ino) {
				paths[name] = true
			}
		}
	}
}
