package store

import (
	"context"

	"github.com/loamfs/loam/cas"
)

// Mark keeps a state's root, and all below it, from a sweep.
func (s *Store) Mark(ctx context.Context, sweep *cas.Sweep, root cas.Ref) error {
	return s.forest.Mark(ctx, sweep, root)
}

// Secure makes sure of every blob of some states' roots that known ones lack.
func (s *Store) Secure(securer *cas.Securer, roots, known []cas.Ref) error {
	return s.forest.Secure(securer, roots, known)
}

// ForgetDecrypted empties the caches of nodes and chunks in memory.
func (s *Store) ForgetDecrypted() {
	s.forest.ForgetNodes()
	s.blobs.ForgetChunks()
}

// ChunksIn returns the chunks that a journal record names. The sealed tree may no longer have them.
func ChunksIn(record []byte) (chunks []cas.Ref, err error) {
	c, err := decodeChange(record)
	if err != nil {
		return nil, err
	}
	for _, s := range c.spans {
		if s.chunk != nil {
			chunks = append(chunks, *s.chunk)
		}
	}
	return chunks, nil
}

// Visit passes on a state's root and, wherever visit returns true, the blobs below.
func (s *Store) Visit(ctx context.Context, root cas.Ref, visit func(cas.Ref) bool) error {
	return s.forest.Visit(ctx, root, visit)
}
