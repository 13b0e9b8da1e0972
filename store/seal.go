package store

import (
	"slices"
	"strings"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/tree"
)

// sealLayer returns the tree that holds base with a layer's changes.
func (s *Store) sealLayer(out *cas.Writer, base tree.Tree, l *layer) (tree.Tree, error) {
	spans := l.spans.Items()
	base, err := clearCovered(out, base, spans)
	if err != nil {
		return base, err
	}
	var edits []tree.Edit
	var runs []*run
	for len(spans) > 0 {
		count := 1
		for count < len(spans) && spans[count].ino == spans[0].ino {
			count++
		}
		old, err := neighbours(&base, spans[:count])
		if err != nil {
			return base, err
		}
		for _, extent := range old {
			edits = append(edits, tree.Edit{Entry: tree.Entry{Key: extentKey(extent.ino, extent.end)}, Delete: true})
		}
		runs = s.appendRuns(runs, overlay(old, spans[:count]))
		spans = spans[count:]
	}
	if err := chunkRuns(out, runs, l.bytes >= parallelBytes); err != nil {
		return base, err
	}
	for _, r := range runs {
		for _, extent := range r.extents {
			edits = append(edits, tree.Edit{Entry: extent.extent()})
		}
	}
	l.each(func(key string, r rowValue) bool {
		edits = append(edits, tree.Edit{Entry: tree.Entry{Key: key, Value: r.value}, Delete: r.deleted})
		return true
	})
	return base.Apply(out, inOrder(edits))
}

// clearCovered drops whole subtrees of extents where a span covers many, so that
// deleting a huge file takes no more time or memory than deleting a small one.
func clearCovered(out *cas.Writer, base tree.Tree, spans []span) (_ tree.Tree, err error) {
	const fewExtents, manyExtents, manyInAll = 4, 256, 50_000
	left := 0 // to be deleted one by one
	for i := 0; i < len(spans) && err == nil; i++ {
		s, limit, covered := &spans[i], manyExtents, 0
		if left > manyInAll {
			limit = fewExtents
		}
		// The first extent may start before the span, so the range begins at the second.
		from, to := "", extentKey(s.ino, s.end+1)
		err = base.Scan(extentKey(s.ino, s.start+1), to, func(extent tree.Entry) bool {
			if covered++; covered == 2 {
				from = extent.Key
			}
			return covered <= limit
		})
		if err == nil && covered > limit {
			base, err = base.Clear(out, from, to)
		} else {
			left += covered
		}
	}
	return base, err
}

// inOrder sorts edits. Where a new extent has the key of a deleted one, it wins.
func inOrder(edits []tree.Edit) []tree.Edit {
	slices.SortFunc(edits, func(a, b tree.Edit) int {
		switch order := strings.Compare(a.Key, b.Key); {
		case order != 0 || a.Delete == b.Delete:
			return order
		case a.Delete:
			return 1
		}
		return -1
	})
	return slices.CompactFunc(edits, func(a, b tree.Edit) bool { return a.Key == b.Key })
}

// neighbours returns the sealed extents that one file's spans overlap or touch.
func neighbours(base *tree.Tree, spans []span) (found []span, err error) {
	for len(spans) > 0 && err == nil {
		ino, start, end := spans[0].ino, spans[0].start, spans[0].end
		for spans = spans[1:]; len(spans) > 0 && spans[0].start == end; spans = spans[1:] {
			end = spans[0].end
		}
		if len(found) > 0 {
			start = max(start, found[len(found)-1].end+1)
		}
		err = base.Scan(extentKey(ino, start), prefixKey(ino, kindExtent+1), func(entry tree.Entry) bool {
			extent := spanOf(entry)
			if extent.start <= end {
				found = append(found, extent)
			}
			return extent.end <= end
		})
	}
	return found, err
}

// overlay returns what shows when spans are laid over older ones.
func overlay(old, spans []span) []span {
	if len(old) == 0 {
		return spans
	}
	set := newSpanSet()
	for _, s := range old {
		set.Load(s)
	}
	for _, s := range spans {
		set.cover(s)
	}
	return set.Items()
}
