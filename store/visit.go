package store

import (
	"context"

	"github.com/loamfs/loam/cas"
)

// Visit passes on a state's root and, wherever visit returns true, the blobs below.
func (s *Store) Visit(ctx context.Context, root cas.Ref, visit func(cas.Ref) bool) error {
	return s.forest.Visit(ctx, root, visit)
}
