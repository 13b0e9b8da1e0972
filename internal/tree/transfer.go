package tree

import (
	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/keys"
)

// Transfer returns an equal tree that needs no key but the writer's and those
// that keep accepts. A node of an accepted owner is kept with all below it.
func (t Tree) Transfer(out *cas.Writer, keep func(keys.Owner) bool) (Tree, error) {
	if t.root.IsZero() {
		return t, nil
	}
	b := builder{Tree: t, out: out}
	root, err := b.transfer(t.root, keep)
	return t.forest.Tree(root), err
}

func (b *builder) transfer(ref cas.Ref, keep func(keys.Owner) bool) (cas.Ref, error) {
	if keep(ref.Owner()) {
		return ref, nil
	}
	n, err := b.load(ref)
	if err != nil {
		return ref, err
	}
	entries := n.appendEntries(nil)
	for i := range entries {
		ref := &entries[i].Ref
		if n.level > 0 {
			*ref, err = b.transfer(*ref, keep)
		} else if !ref.IsZero() && !keep(ref.Owner()) {
			err = b.forest.blobs.View(*ref, func(blob []byte) (err error) {
				*ref, err = b.out.Put(blob, len(blob))
				return err
			})
		}
		if err != nil {
			return cas.Ref{}, err
		}
	}
	return b.store(n.level, entries)
}
