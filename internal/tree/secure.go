package tree

import (
	"errors"
	"slices"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
)

// Secure makes sure of every blob of some trees, except those that a known tree has under the
// same key. So it costs in proportion to what differs, and a subtree that they share is seen once.
func (f *Forest) Secure(securer *cas.Securer, roots, known []cas.Ref) error {
	a := addition{f, securer, known, map[cas.Name]bool{}}
	for _, root := range known {
		a.seen[root.Name] = true
	}
	for _, root := range roots {
		if err := a.node(root); err != nil {
			return err
		}
	}
	return nil
}

type addition struct {
	forest  *Forest
	securer *cas.Securer
	known   []cas.Ref
	seen    map[cas.Name]bool
}

func (a *addition) node(ref cas.Ref) error {
	if a.seen[ref.Name] {
		return nil
	}
	a.seen[ref.Name] = true
	lost := a.securer.Lost
	if err := a.securer.Secure(ref); err != nil {
		return err
	}
	n, err := a.forest.load(ref)
	if errors.Is(err, fault.Damaged) && a.securer.Lost > lost {
		return nil
	}
	for i := 0; err == nil && i < len(n.slots); i++ {
		entry := n.entry(i)
		switch {
		case entry.Ref.IsZero() || slices.ContainsFunc(a.known, func(root cas.Ref) bool { return a.forest.has(root, n.level, entry) }):
		case n.level > 0:
			err = a.node(entry.Ref)
		default:
			err = a.securer.Secure(entry.Ref)
		}
	}
	return err
}

// has reports whether a tree's node of a level has an entry's reference under its key. What cannot be read has nothing.
func (f *Forest) has(root cas.Ref, level byte, entry Entry) bool {
	for ref := root; ; {
		n, err := f.load(ref)
		if err != nil || n.level < level {
			return ref.Name == entry.Ref.Name
		}
		if ref = n.entry(n.childFor(entry.Key)).Ref; n.level == level {
			return ref.Name == entry.Ref.Name
		}
	}
}
