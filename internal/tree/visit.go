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

// Mark keeps a tree, and every blob that it refers to, from a sweep. It skips the subtrees that are marked already.
func (f *Forest) Mark(ctx context.Context, sweep *cas.Sweep, root cas.Ref) error {
	if root.IsZero() || !sweep.Enter(root) {
		return ctx.Err()
	}
	n, err := f.read(root)
	for i := 0; err == nil && i < len(n.slots); i++ {
		if ref := n.entry(i).Ref; n.level > 0 {
			err = f.Mark(ctx, sweep, ref)
		} else if !ref.IsZero() {
			sweep.Mark(ref)
		}
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}
