package diff

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/loamfs/loam/store"
)

// These keep the search for renames linear in what was added and deleted.
const (
	fingerprintBytes = 64 << 10
	maxSimilarFile   = 1 << 20
	maxSimilarBytes  = 64 << 20 // on each side
	maxSimilarLines  = 1 << 20  // likewise
	// maxMatches is how many of the files that are most like a new one may be its old self.
	maxMatches = 4
	// maxRivals is how many files with one fingerprint, or with one line, are told apart.
	maxRivals = 100
)

// renames pairs paths that went with paths that came.
type renames struct {
	*Trees
	gone, come []store.Pair
	found      map[string]store.Pair
	taken      map[string]bool
}

// Renames returns, by old path, where files went: to the same inode, else to the same
// content, else to a text file with at least half of its bytes in the same lines. The last is sought only for wanted paths.
func (t *Trees) Renames(gone, come []store.Pair, wanted func(path string) bool) (map[string]store.Pair, error) {
	r := renames{t, slices.Clone(gone), slices.Clone(come), map[string]store.Pair{}, map[string]bool{}}
	r.narrow(func(a store.Attr) bool { return !a.IsDir() })
	r.byBirth()
	r.narrow(func(a store.Attr) bool { return a.Size > 0 })
	if err := r.byContent(); err != nil {
		return nil, err
	}
	r.gone = slices.DeleteFunc(r.gone, func(pair store.Pair) bool { return !wanted(pair.Path) })
	r.narrow(func(a store.Attr) bool { return a.Type() == syscall.S_IFREG && a.Size <= maxSimilarFile })
	return r.found, r.bySimilarity()
}

// narrow drops the paths that are paired already, and those that keep does not accept.
func (r *renames) narrow(keep func(store.Attr) bool) {
	r.gone = slices.DeleteFunc(r.gone, func(p store.Pair) bool { return r.found[p.Path].Path != "" || !keep(p.Before) })
	r.come = slices.DeleteFunc(r.come, func(p store.Pair) bool { return r.taken[p.Path] || !keep(p.After) })
}

func (r *renames) pair(from, to store.Pair) { r.found[from.Path], r.taken[to.Path] = to, true }

func (r *renames) byBirth() {
	born := map[uint64][]store.Pair{}
	for _, from := range r.gone {
		born[from.Before.Birth] = append(born[from.Before.Birth], from)
	}
	for _, to := range r.come {
		if names := born[to.After.Birth]; len(names) > 0 {
			r.pair(names[0], to)
			born[to.After.Birth] = names[1:]
		}
	}
}

type fingerprint struct {
	fileType uint32
	size     int64
	head     uint64
}

func fingerprintOf(v *store.Volume, a store.Attr) (fingerprint, error) {
	head, err := Head(v, a, fingerprintBytes)
	return fingerprint{a.Type(), a.Size, xxhash.Sum64String(head)}, err
}

func (r *renames) byContent() error {
	sizesCome, sizesGone := map[int64]bool{}, map[int64]bool{}
	for _, to := range r.come {
		sizesCome[to.After.Size] = true
	}
	alike := map[fingerprint][]store.Pair{}
	for _, from := range r.gone {
		if sizesCome[from.Before.Size] {
			key, err := fingerprintOf(r.Before, from.Before)
			if err != nil {
				return err
			}
			alike[key], sizesGone[key.size] = append(alike[key], from), true
		}
	}
	for _, to := range r.come {
		if !sizesGone[to.After.Size] {
			continue
		}
		key, err := fingerprintOf(r.After, to.After)
		if err != nil {
			return err
		}
		rivals := alike[key]
		if len(rivals) == 0 {
			continue
		}
		best := max(0, slices.IndexFunc(rivals[:min(len(rivals), maxRivals)], func(from store.Pair) bool { return path.Base(from.Path) == path.Base(to.Path) }))
		if same, err := store.SameBytes(r.Before, rivals[best].Before, r.After, to.After); err != nil {
			return err
		} else if same {
			r.pair(rivals[best], to)
			rivals[best], alike[key] = rivals[0], rivals[1:]
		}
	}
	return nil
}

// spent is what one side's search for similar files has read.
type spent struct{ bytes, lines int64 }

// linesOf returns how many bytes of a text file each distinct line makes up. It reads nothing past the limits.
func linesOf(v *store.Volume, a store.Attr, read *spent) (map[uint64]int64, error) {
	if read.bytes += a.Size; read.bytes > maxSimilarBytes || read.lines > maxSimilarLines {
		return nil, nil
	}
	text, err := Head(v, a, a.Size)
	if err != nil || IsBinary(text) {
		return nil, err
	}
	weights := map[uint64]int64{}
	for line := range strings.Lines(text) {
		weights[xxhash.Sum64String(strings.TrimRight(line, "\r\n"))] += int64(len(line))
	}
	read.lines += int64(len(weights))
	return weights, nil
}

func (r *renames) bySimilarity() error {
	if len(r.gone) == 0 || len(r.come) == 0 {
		return nil
	}
	type holder struct {
		from  int
		bytes int64
	}
	holders := map[uint64][]holder{}
	var before, after spent
	for from, pair := range r.gone {
		weights, err := linesOf(r.Before, pair.Before, &before)
		if err != nil {
			return err
		}
		for line, bytes := range weights {
			if len(holders[line]) < maxRivals {
				holders[line] = append(holders[line], holder{from, bytes})
			}
		}
	}
	type match struct {
		from, to int
		score    float64
	}
	var matches []match
	bestFirst := func(a, b match) int { return cmp.Or(cmp.Compare(b.score, a.score), a.from-b.from, a.to-b.to) }
	for to, pair := range r.come {
		weights, err := linesOf(r.After, pair.After, &after)
		if err != nil {
			return err
		}
		shared := map[int]int64{}
		for line, bytes := range weights {
			for _, h := range holders[line] {
				shared[h.from] += min(bytes, h.bytes)
			}
		}
		var alike []match
		for from, bytes := range shared {
			if larger := max(pair.After.Size, r.gone[from].Before.Size); 2*bytes >= larger {
				alike = append(alike, match{from, to, float64(bytes) / float64(larger)})
			}
		}
		slices.SortFunc(alike, bestFirst)
		matches = append(matches, alike[:min(len(alike), maxMatches)]...)
	}
	slices.SortFunc(matches, bestFirst)
	for _, m := range matches {
		if from, to := r.gone[m.from], r.come[m.to]; r.found[from.Path].Path == "" && !r.taken[to.Path] {
			r.pair(from, to)
		}
	}
	return nil
}
