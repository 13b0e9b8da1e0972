package store

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/tree"
)

const (
	// maxInline is the longest run of data that lives in the tree itself.
	maxInline = 1 << 10
	// A sealed fragment shorter than this is chunked again with new data beside
	// it, so that many small writes do not leave as many extents.
	maxAbsorbed = 16 << 10
	// parallelBytes is the least data in a layer that is worth waking other cores for.
	parallelBytes = 1 << 20
)

// run is adjacent bytes of one file that are chunked together.
type run struct {
	pieces  []span
	extents []span // the result
}

// sealLayer returns the tree that holds base with a layer's changes.
func (s *Store) sealLayer(out *cas.Writer, base tree.Tree, l *layer) (tree.Tree, error) {
	var edits []tree.Edit
	var runs []*run
	for spans := l.spans.Items(); len(spans) > 0; {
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

// appendRuns groups one file's new data, and the fragments beside it, into runs.
// Every other piece becomes a run that is already finished.
func (s *Store) appendRuns(runs []*run, pieces []span) []*run {
	var current *run
	for i, piece := range pieces {
		if piece.isHole() {
			continue
		}
		besideFresh := (i > 0 && pieces[i-1].isFresh() && pieces[i-1].end == piece.start) ||
			(i+1 < len(pieces) && pieces[i+1].isFresh() && pieces[i+1].start == piece.end)
		if !piece.isFresh() && besideFresh && piece.length() < maxAbsorbed {
			// A fragment that cannot be read stays as it is, so that old damage does not stop new work.
			if data := make([]byte, piece.length()); s.fill(data, piece.start, piece) == nil {
				piece = span{ino: piece.ino, start: piece.start, end: piece.end, data: data}
			}
		}
		switch {
		case !piece.isFresh():
			runs = append(runs, &run{extents: []span{piece}})
		case current != nil && current.pieces[len(current.pieces)-1].end == piece.start:
			current.pieces = append(current.pieces, piece)
		default:
			current = &run{pieces: []span{piece}}
			runs = append(runs, current)
		}
	}
	return runs
}

func chunkRuns(out *cas.Writer, runs []*run, parallel bool) error {
	var workers errgroup.Group
	workers.SetLimit(cas.Parallelism)
	// Neighbouring files go to one worker, so that they stay near each other in the pack.
	for len(runs) > 0 {
		count, size := 0, int64(0)
		for ; count < len(runs) && size < parallelBytes; count++ {
			size += runs[count].length()
		}
		batch := runs[:count]
		runs = runs[count:]
		work := func() error {
			for _, r := range batch {
				if err := r.chunk(out); err != nil {
					return err
				}
			}
			return nil
		}
		if parallel {
			workers.Go(work)
		} else if err := work(); err != nil {
			return err
		}
	}
	return workers.Wait()
}

func (r *run) length() int64 {
	if len(r.pieces) == 0 {
		return 0
	}
	return r.pieces[len(r.pieces)-1].end - r.pieces[0].start
}

func (r *run) chunk(out *cas.Writer) error {
	if len(r.pieces) == 0 {
		return nil
	}
	ino, offset := r.pieces[0].ino, r.pieces[0].start
	add := func(chunk []byte) error {
		extent := span{ino: ino, start: offset, end: offset + int64(len(chunk))}
		offset = extent.end
		if len(chunk) <= maxInline {
			extent.data = bytes.Clone(chunk)
		} else {
			ref, err := out.Put(chunk, len(chunk))
			if err != nil {
				return err
			}
			extent.chunk = &ref
		}
		r.extents = append(r.extents, extent)
		return nil
	}
	if len(r.pieces) == 1 && r.length() <= cas.MinChunk {
		return add(r.pieces[0].data)
	}
	readers := make([]io.Reader, len(r.pieces))
	for i, piece := range r.pieces {
		readers[i] = bytes.NewReader(piece.data)
	}
	return cas.Split(io.MultiReader(readers...), add)
}
