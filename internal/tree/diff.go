package tree

import "math"

// pending is an entry that a walk has yet to pass: a row at height 0, else a whole subtree.
type pending struct {
	Entry
	height int
}

// walk is a stack of what is left of a tree, with the lowest key on top.
type walk struct {
	tree  Tree
	stack []pending
}

func newWalk(t Tree) *walk {
	w := &walk{tree: t}
	if !t.root.IsZero() {
		w.stack = []pending{{Entry{Ref: t.root}, math.MaxInt}}
	}
	return w
}

func (w *walk) top() *pending {
	if len(w.stack) == 0 {
		return nil
	}
	return &w.stack[len(w.stack)-1]
}

func (w *walk) pop() pending {
	top := *w.top()
	w.stack = w.stack[:len(w.stack)-1]
	return top
}

// advance opens the subtree on top, or reports the row on top as a difference.
func (w *walk) advance(visit func(key string)) error {
	top := w.pop()
	if top.height == 0 {
		visit(top.Key)
		return nil
	}
	n, err := w.tree.load(top.Ref)
	if err != nil {
		return err
	}
	for i := len(n.slots) - 1; i >= 0; i-- {
		w.stack = append(w.stack, pending{n.entry(i), int(n.level)})
	}
	return nil
}

// Diff visits, in order, each key whose entry differs between two versions. It
// skips the subtrees that they share, so its cost follows the difference.
func Diff(first, second Tree, visit func(key string)) error {
	a, b := newWalk(first), newWalk(second)
	for {
		x, y := a.top(), b.top()
		var err error
		switch {
		case x == nil && y == nil:
			return nil
		case y == nil || (x != nil && x.Key < y.Key):
			err = a.advance(visit)
		case x == nil || y.Key < x.Key:
			err = b.advance(visit)
		case x.height == y.height && x.Value == y.Value && x.Ref.Name == y.Ref.Name:
			a.pop()
			b.pop()
		case x.height == 0 && y.height == 0:
			b.pop()
			err = a.advance(visit)
		case x.height >= y.height:
			err = a.advance(visit)
		default:
			err = b.advance(visit)
		}
		if err != nil {
			return err
		}
	}
}
