package store

import (
	"bytes"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/cas"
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
		if !piece.isFresh() && besideFresh && piece.length() < maxAbsorbed && (piece.chunk == nil || s.blobs.AtHand(*piece.chunk)) {
			// A fragment that cannot be read stays as it is, so that neither old damage nor the bucket stops new work.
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
	return out.Split(io.MultiReader(readers...), add)
}
