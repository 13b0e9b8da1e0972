// Package lines compares and merges text line by line. A line is any bytes up to
// and including a line feed, so line endings and encodings pass through unchanged.
//
// Where several alignments are equally short it picks the one that git does,
// because the choice decides what a clean merge gives.
package lines

import (
	"math"
	"slices"
	"strings"
)

// maxCost is how many edits one search looks through before it settles for a good
// alignment instead of the best. It keeps the time linear in the length.
const maxCost = 512

// maxLines bounds the memory, which is some hundred bytes for each line.
const maxLines = 500_000

// TooMany reports whether a text has more lines than a caller should pass.
func TooMany(text string) bool { return strings.Count(text, "\n") > maxLines }

// hunk replaces the lines [start, end) of one text by [newStart, newEnd) of another.
type hunk struct{ start, end, newStart, newEnd int }

func split(text string) []string { return slices.Collect(strings.Lines(text)) }

// side is one text, with equal lines numbered alike.
type side struct {
	ids     []int
	changed []bool
	// kept has the ids that the search must align, and positions says where each is.
	kept, positions []int
}

func compare(before, after []string) []hunk {
	ids := map[string]int{}
	a, b := newSide(before, ids), newSide(after, ids)
	prefix, suffix := commonEnds(a.ids, b.ids)
	a.keep(prefix, suffix, b, len(ids))
	b.keep(prefix, suffix, a, len(ids))
	diagonals := len(a.kept) + len(b.kept) + 3
	s := search{a, b, make([]int, diagonals), make([]int, diagonals), len(b.kept) + 1}
	s.align(0, len(a.kept), 0, len(b.kept))
	a.slide(b)
	b.slide(a)

	var hunks []hunk
	for i, j := 0, 0; i < len(before) || j < len(after); i, j = i+1, j+1 {
		h := hunk{i, a.runEnd(i), j, b.runEnd(j)}
		if h.end > i || h.newEnd > j {
			hunks = append(hunks, h)
		}
		i, j = h.end, h.newEnd
	}
	return hunks
}

func commonEnds[T comparable](a, b []T) (prefix, suffix int) {
	shorter := min(len(a), len(b))
	for prefix < shorter && a[prefix] == b[prefix] {
		prefix++
	}
	for prefix+suffix < shorter && a[len(a)-1-suffix] == b[len(b)-1-suffix] {
		suffix++
	}
	return prefix, suffix
}

func newSide(lines []string, ids map[string]int) *side {
	s := &side{ids: make([]int, len(lines)), changed: make([]bool, len(lines))}
	for i, line := range lines {
		id, known := ids[line]
		if !known {
			id = len(ids)
			ids[line] = id
		}
		s.ids[i] = id
	}
	return s
}

// keep spares the search the common ends, and the lines that the other text lacks.
func (s *side) keep(prefix, suffix int, other *side, distinct int) {
	shared := make([]bool, distinct)
	for _, id := range other.ids {
		shared[id] = true
	}
	for i := prefix; i < len(s.ids)-suffix; i++ {
		if s.changed[i] = !shared[s.ids[i]]; !s.changed[i] {
			s.kept, s.positions = append(s.kept, s.ids[i]), append(s.positions, i)
		}
	}
}

func (s *side) runEnd(i int) int {
	for i < len(s.changed) && s.changed[i] {
		i++
	}
	return i
}

// slide moves each run of changed lines that could lie in several places to the
// last one that faces a change of the other text, or else to the last of all.
func (s *side) slide(other *side) {
	facing := []bool{false} // by the number of unchanged lines before
	for _, changed := range other.changed {
		if facing[len(facing)-1] = facing[len(facing)-1] || changed; !changed {
			facing = append(facing, false)
		}
	}
	var start, end, gap int
	up := func() {
		start, end, gap = start-1, end-1, gap-1
		s.changed[start], s.changed[end] = true, false
		for start > 0 && s.changed[start-1] {
			start--
		}
	}
	for ; start < len(s.ids); start, gap = end+1, gap+1 {
		end = s.runEnd(start)
		faces := math.MaxInt
		for size := 0; size != end-start; { // until it joins no other run
			size, faces = end-start, math.MaxInt
			for start > 0 && s.ids[start-1] == s.ids[end-1] {
				up()
			}
			for {
				if facing[gap] {
					faces = end
				}
				if end == len(s.ids) || s.ids[start] != s.ids[end] {
					break
				}
				s.changed[start], s.changed[end] = false, true
				start, end, gap = start+1, s.runEnd(end), gap+1
			}
		}
		for end > faces {
			up()
		}
	}
}

// search is Myers's algorithm in linear space. A diagonal is x-y, and is stored at that plus origin.
type search struct {
	a, b              *side
	forward, backward []int
	origin            int
}

func (s *search) align(x0, x1, y0, y1 int) {
	for {
		prefix, suffix := commonEnds(s.a.kept[x0:x1], s.b.kept[y0:y1])
		if x0, x1, y0, y1 = x0+prefix, x1-suffix, y0+prefix, y1-suffix; x0 == x1 || y0 == y1 {
			break
		}
		x, y := s.middle(x0, x1, y0, y1)
		s.align(x0, x, y0, y)
		x0, y0 = x, y
	}
	for _, i := range s.a.positions[x0:x1] {
		s.a.changed[i] = true
	}
	for _, i := range s.b.positions[y0:y1] {
		s.b.changed[i] = true
	}
}

// frontier is the diagonals that a search from one corner has reached, as indexes of furthest.
type frontier struct {
	furthest  []int
	low, high int
}

// widen takes one more edit, within the box's diagonals. Those just outside get a value that never wins.
func (f *frontier) widen(lowest, highest, outside int) {
	if f.low--; f.low < lowest {
		f.low += 2
	} else {
		f.furthest[f.low-1] = outside
	}
	if f.high++; f.high > highest {
		f.high -= 2
	} else {
		f.furthest[f.high+1] = outside
	}
}

func (f *frontier) has(d int) bool { return f.low <= d && d <= f.high }

// middle returns a point of a shortest path through a box, strictly between its corners.
func (s *search) middle(x0, x1, y0, y1 int) (x, y int) {
	a, b, o := s.a.kept, s.b.kept, s.origin
	ahead, behind := frontier{s.forward, x0 - y0 + o, x0 - y0 + o}, frontier{s.backward, x1 - y1 + o, x1 - y1 + o}
	ahead.furthest[ahead.low], behind.furthest[behind.low] = x0, x1
	odd := (ahead.low-behind.low)&1 != 0
	// Failing that, it is the point furthest from its corner, so that no long run is searched twice.
	var bestX, bestY, best int
	for range maxCost {
		ahead.widen(x0-y1+o, x1-y0+o, -1)
		for d := ahead.high; d >= ahead.low; d -= 2 {
			x = max(ahead.furthest[d-1]+1, ahead.furthest[d+1])
			for y = x - d + o; x < x1 && y < y1 && a[x] == b[y]; y++ {
				x++
			}
			if ahead.furthest[d] = x; odd && behind.has(d) && behind.furthest[d] <= x {
				return x, y
			}
			if x <= x1 && y <= y1 && x-x0+y-y0 > best {
				bestX, bestY, best = x, y, x-x0+y-y0
			}
		}
		behind.widen(x0-y1+o, x1-y0+o, math.MaxInt)
		for d := behind.high; d >= behind.low; d -= 2 {
			x = min(behind.furthest[d-1], behind.furthest[d+1]-1)
			for y = x - d + o; x > x0 && y > y0 && a[x-1] == b[y-1]; y-- {
				x--
			}
			if behind.furthest[d] = x; !odd && ahead.has(d) && x <= ahead.furthest[d] {
				return x, y
			}
			if x >= x0 && y >= y0 && x1-x+y1-y > best {
				bestX, bestY, best = x, y, x1-x+y1-y
			}
		}
	}
	return bestX, bestY
}
