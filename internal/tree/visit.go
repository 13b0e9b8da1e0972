package tree

import (
	"cmp"
	"context"

	"github.com/loamfs/loam/cas"
)

// Visit passes on every reference in a tree, its root first. It goes below a node only if visit returns true.
func (f *Forest) Visit(ctx context.Context, root cas.Ref, visit func(cas.Ref) bool) error {
	if root.IsZero() || !visit(root) {
		return nil
	}
	n, err := f.read(root)
	for i := 0; err == nil && i < len(n.slots); i++ {
		if ref := n.entry(i).Ref; n.level > 0 {
			err = f.Visit(ctx, ref, visit)
		} else if !ref.IsZero() {
			visit(ref)
		}
	}
	return cmp.Or(err, ctx.Err())
}
