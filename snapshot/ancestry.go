package snapshot

import (
	"cmp"
	"slices"
)

// An Ancestry is in every record of its history, so it is bounded.
const (
	maxStrands          = 64
	maxStrandsOfHistory = 16
)

// Strand is consecutive snapshots of one history.
type Strand struct {
	_           struct{} `cbor:",toarray"`
	History     ID
	First, Last uint64
	// Depth is the length of the longest line of descent that ends in Last.
	Depth uint64
	// Trunk marks a history that the line of descent was forked from, which later merges go back to.
	Trunk bool
}

// Ancestry is the snapshots that a state descends from, most recently joined first.
// It needs no walk, and stays true whichever of them are removed. A merge base is
// always the Last of a strand of one side, so those are what retention must keep.
type Ancestry []Strand

// Has reports whether a history's snapshot of some number is an ancestor.
func (a Ancestry) Has(history ID, number uint64) bool {
	return slices.ContainsFunc(a, func(s Strand) bool { return s.History == history && s.First <= number && number <= s.Last })
}

// common returns the strands of either side that end in a snapshot of both, nearest first.
func (a Ancestry) common(b Ancestry) []Strand {
	shared := slices.DeleteFunc(slices.Concat(a, b), func(s Strand) bool { return !a.Has(s.History, s.Last) || !b.Has(s.History, s.Last) })
	slices.SortStableFunc(shared, func(x, y Strand) int { return cmp.Compare(y.Depth, x.Depth) })
	return shared
}

// extend returns the ancestry of a new snapshot, which includes itself.
func (a Ancestry) extend(history ID, number uint64) Ancestry {
	added := Strand{History: history, First: number, Last: number, Depth: 1}
	for _, s := range a {
		added.Depth = max(added.Depth, s.Depth+1)
	}
	return a.join(Ancestry{added})
}

// join returns the union.
func (a Ancestry) join(b Ancestry) Ancestry {
	joined := slices.Clone(a)
	for _, added := range slices.Backward(b) {
		if slices.ContainsFunc(joined, added.within) {
			continue
		}
		joined = slices.DeleteFunc(joined, func(s Strand) bool {
			touches := s.History == added.History && s.First <= added.Last+1 && added.First <= s.Last+1
			if touches {
				added = added.spanning(s)
			}
			return touches
		})
		joined = slices.Insert(joined, 0, added).closeOldestGap(added.History)
	}
	return joined.bounded()
}

// forkedFrom returns the ancestry that a fork of one of a history's snapshots begins with.
func (a Ancestry) forkedFrom(history ID) Ancestry {
	a = slices.Clone(a)
	if i := slices.IndexFunc(a, func(s Strand) bool { return s.History == history }); i >= 0 {
		a[i].Trunk = true
	}
	return a
}

// bounded forgets the oldest strands, and trunks only once they are half of all.
func (a Ancestry) bounded() Ancestry {
	for i := len(a) - 1; len(a) > maxStrands && i >= maxStrands/2; i-- {
		if !a[i].Trunk {
			a = slices.Delete(a, i, i+1)
		}
	}
	return a[:min(len(a), maxStrands)]
}

// closeOldestGap keeps one history's restores from crowding out the other histories.
// The snapshots that the oldest restore abandoned then count as ancestors.
func (a Ancestry) closeOldestGap(history ID) Ancestry {
	var own []int
	for i, s := range a {
		if s.History == history {
			own = append(own, i)
		}
	}
	if len(own) <= maxStrandsOfHistory {
		return a
	}
	slices.SortFunc(own, func(i, j int) int { return cmp.Compare(a[i].First, a[j].First) })
	a[own[1]] = a[own[1]].spanning(a[own[0]])
	return slices.Delete(a, own[0], own[0]+1)
}

func (s Strand) within(other Strand) bool {
	return s.History == other.History && other.First <= s.First && s.Last <= other.Last
}

func (s Strand) spanning(other Strand) Strand {
	s.Trunk = s.Trunk || other.Trunk
	if s.First = min(s.First, other.First); other.Last > s.Last {
		s.Last, s.Depth = other.Last, other.Depth
	}
	return s
}
