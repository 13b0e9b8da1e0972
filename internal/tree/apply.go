package tree

import (
	"slices"
	"sort"

	"github.com/loamfs/loam/cas"
)

// nodeBytes is what one small change rewrites and compresses at each level, and
// what one cold lookup reads. Larger nodes would compress only a little better.
const nodeBytes = 4 << 10

const fewEdits = 128

// Edit sets an entry, or deletes its key.
type Edit struct {
	Entry
	Delete bool
}

type builder struct {
	Tree
	out *cas.Writer
	// quick is set for a small change, where compressing would be most of a snapshot's time.
	quick bool
}

// Apply returns the version with edits made, which must be in ascending order
// of distinct keys. It writes only the nodes on the way to those keys.
func (t Tree) Apply(out *cas.Writer, edits []Edit) (Tree, error) {
	if len(edits) == 0 {
		return t, nil
	}
	b := &builder{Tree: t, out: out, quick: len(edits) <= fewEdits}
	return b.rebuild(func(root *node) ([]Entry, error) { return b.rewrite(nil, root, edits) })
}

// Clear returns the version without the keys from one up to but not including
// another. It reads and writes only the nodes at the two edges.
func (t Tree) Clear(out *cas.Writer, from, to string) (Tree, error) {
	b := &builder{Tree: t, out: out}
	return b.rebuild(func(root *node) ([]Entry, error) { return b.clear(nil, root, from, to, false) })
}

// clear appends the entries that n has outside a range. If within, none of n's keys reaches the range's end.
func (b *builder) clear(out []Entry, n *node, from, to string, within bool) ([]Entry, error) {
	first, end := n.childFor(from), n.search(to)
	if n.level == 0 {
		first = n.search(from)
	}
	var loose []Entry
	for i := first; i < end && n.level > 0; i++ {
		below := within || i+1 < end
		if below && n.key(i) >= from {
			continue
		}
		child, err := b.child(n, i)
		if err == nil {
			loose, err = b.clear(loose, child, from, to, below)
		}
		if err != nil {
			return nil, err
		}
	}
	entries := n.appendEntries(nil)
	out, err := b.pack(append(out, entries[:first]...), n.level-1, loose)
	return append(out, entries[max(first, end):]...), err
}

// rebuild returns the tree whose root has the entries that change gives it, with as many levels as they need.
func (b *builder) rebuild(change func(root *node) ([]Entry, error)) (Tree, error) {
	t, root := b.Tree, &node{}
	var err error
	if !t.root.IsZero() {
		if root, err = b.load(t.root); err != nil {
			return t, err
		}
	}
	level := root.level
	entries, err := change(root)
	for err == nil && level > 0 && len(entries) == 1 {
		if root, err = b.load(entries[0].Ref); err == nil {
			level, entries = root.level, root.appendEntries(nil)
		}
	}
	for ; err == nil && len(entries) > 0; level++ {
		if entries, err = b.pack(nil, level, entries); len(entries) == 1 {
			return t.forest.Tree(entries[0].Ref), nil
		}
	}
	return t.forest.Tree(cas.Ref{}), err
}

// rewrite appends the entries that n has after the edits, however many nodes they would fill.
func (b *builder) rewrite(out []Entry, n *node, edits []Edit) ([]Entry, error) {
	if n.level == 0 {
		return mergeLeaf(out, n, edits), nil
	}
	var loose []Entry // of the level below, waiting to be packed
	for i := range n.slots {
		count := len(edits)
		if i+1 < len(n.slots) && count > 0 {
			limit := n.key(i + 1)
			count = sort.Search(count, func(j int) bool { return edits[j].Key >= limit })
		}
		var err error
		// An untouched child is rewritten only to absorb a neighbour that has become too small, and that is not worth a request.
		if count > 0 || (len(loose) > 0 && totalSize(loose) < nodeBytes/4 && b.forest.blobs.AtHand(n.entry(i).Ref)) {
			var child *node
			if child, err = b.child(n, i); err == nil {
				loose, err = b.rewrite(loose, child, edits[:count])
			}
			edits = edits[count:]
		} else if out, err = b.pack(out, n.level-1, loose); err == nil {
			out, loose = append(out, n.entry(i)), loose[:0]
		}
		if err != nil {
			return nil, err
		}
	}
	return b.pack(out, n.level-1, loose)
}

func mergeLeaf(out []Entry, leaf *node, edits []Edit) []Entry {
	out = slices.Grow(out, len(leaf.slots)+len(edits))
	i := 0
	for j := range edits {
		edit := &edits[j]
		for ; i < len(leaf.slots) && leaf.key(i) < edit.Key; i++ {
			out = append(out, leaf.entry(i))
		}
		if i < len(leaf.slots) && leaf.key(i) == edit.Key {
			i++
		}
		if !edit.Delete {
			out = append(out, edit.Entry)
		}
	}
	for ; i < len(leaf.slots); i++ {
		out = append(out, leaf.entry(i))
	}
	return out
}

// pack stores entries as nodes of about equal size, and appends their parents' entries.
func (b *builder) pack(parents []Entry, level byte, entries []Entry) ([]Entry, error) {
	for left := totalSize(entries); len(entries) > 0; {
		goal := left / ((left + nodeBytes - 1) / nodeBytes)
		count, size := 0, 0
		for ; count < len(entries) && size < goal; count++ {
			size += entries[count].size()
		}
		ref, err := b.store(level, entries[:count])
		if err != nil {
			return nil, err
		}
		parents = append(parents, Entry{Key: entries[0].Key, Ref: ref})
		entries, left = entries[count:], left-size
	}
	return parents, nil
}

func (b *builder) store(level byte, entries []Entry) (cas.Ref, error) {
	put := b.out.Put
	if b.quick {
		put = b.out.PutQuickly
	}
	blob, hashed := encodeNode(level, entries)
	ref, err := put(blob, hashed)
	if err != nil {
		return ref, err
	}
	n, err := decodeNode(string(blob))
	if err == nil {
		b.forest.nodes.Set(ref.Name, n)
	}
	return ref, err
}
