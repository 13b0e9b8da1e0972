// Package tree is a persistent ordered map: a copy-on-write B+tree whose nodes
// are blobs. A version is a root reference, and versions share what they have in common.
package tree

import (
	"context"

	"github.com/maypok86/otter/v2"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
)

const nodeCacheBytes = 80 << 20

// Entry is a key with a value and, optionally, a reference to a blob. The tree
// knows of references so that copying and collection need not parse values.
type Entry struct {
	Key   string
	Value string
	Ref   cas.Ref
}

// Forest is every tree of a blob store, with one bounded cache of nodes.
type Forest struct {
	blobs *cas.Store
	nodes *otter.Cache[cas.Name, *node]
}

// NewForest returns the trees of a store.
func NewForest(blobs *cas.Store) *Forest {
	return &Forest{blobs: blobs, nodes: otter.Must(&otter.Options[cas.Name, *node]{
		MaximumWeight: nodeCacheBytes,
		Executor:      func(upkeep func()) { upkeep() }, // A goroutine would wake a thread on a request's path.
		Weigher:       func(_ cas.Name, n *node) uint32 { return uint32(len(n.content) + 8*len(n.slots) + 192) },
	})}
}

// Tree returns the version with a given root. The zero root is the empty tree.
func (f *Forest) Tree(root cas.Ref) Tree { return Tree{forest: f, root: root} }

// ForgetNodes empties the cache.
func (f *Forest) ForgetNodes() { f.nodes.InvalidateAll() }

func (f *Forest) load(ref cas.Ref) (n *node, err error) {
	if n, ok := f.nodes.GetIfPresent(ref.Name); ok {
		return n, nil
	}
	if n, err = f.read(ref); err == nil {
		f.nodes.Set(ref.Name, n)
	}
	return n, err
}

// read goes past the cache.
func (f *Forest) read(ref cas.Ref) (n *node, err error) {
	err = f.blobs.View(ref, func(blob []byte) error {
		n, err = decodeNode(string(blob))
		return err
	})
	return n, err
}

// Tree is one immutable version.
type Tree struct {
	forest *Forest
	root   cas.Ref
	noWait bool
}

// Root returns the reference that names this version.
func (t Tree) Root() cas.Ref { return t.root }

// WithoutWaiting returns the same version, but its reads fail with a *Miss
// instead of going to the disk. A caller can then wait without holding its lock.
func (t Tree) WithoutWaiting() Tree {
	t.noWait = true
	return t
}

// Miss is a node that is not in memory.
type Miss struct {
	forest *Forest
	ref    cas.Ref
}

func (m *Miss) Error() string { return "tree node " + m.ref.String() + " is not in memory" }

// Load brings the node into memory.
func (m *Miss) Load() error {
	_, err := m.forest.load(m.ref)
	return err
}

// Prefetch is Load for a node that no reader waits for yet.
func (m *Miss) Prefetch(ctx context.Context) error {
	if err := m.forest.blobs.PrefetchAround(ctx, m.ref); err != nil {
		return err
	}
	return m.Load()
}

func (t *Tree) load(ref cas.Ref) (*node, error) {
	if !t.noWait {
		return t.forest.load(ref)
	}
	if n, ok := t.forest.nodes.GetIfPresent(ref.Name); ok {
		return n, nil
	}
	return nil, &Miss{t.forest, ref}
}

func (t *Tree) child(parent *node, i int) (*node, error) {
	n, err := t.load(parent.entry(i).Ref)
	if err == nil && n.level != parent.level-1 {
		return nil, fault.Damaged.Errorf("a tree node is at the wrong level")
	}
	return n, err
}

// Get returns the entry with a key.
func (t *Tree) Get(key string) (Entry, bool, error) {
	if t.root.IsZero() {
		return Entry{}, false, nil
	}
	n, err := t.load(t.root)
	for err == nil && n.level > 0 {
		n, err = t.child(n, n.childFor(key))
	}
	if err != nil {
		return Entry{}, false, err
	}
	if i := n.search(key); i < len(n.slots) && n.key(i) == key {
		return n.entry(i), true, nil
	}
	return Entry{}, false, nil
}

// Scan visits the entries from one key up to but not including another, until
// visit returns false. An empty upper bound is no bound.
func (t *Tree) Scan(from, to string, visit func(Entry) bool) error {
	if t.root.IsZero() {
		return nil
	}
	root, err := t.load(t.root)
	if err == nil {
		_, err = t.scan(root, from, to, visit)
	}
	return err
}

func (t *Tree) scan(n *node, from, to string, visit func(Entry) bool) (more bool, err error) {
	first := n.childFor
	if n.level == 0 {
		first = n.search
	}
	for i := first(from); i < len(n.slots); i++ {
		if to != "" && n.key(i) >= to {
			return false, nil
		}
		if n.level == 0 {
			more = visit(n.entry(i))
		} else if child, err := t.child(n, i); err != nil {
			return false, err
		} else if more, err = t.scan(child, from, to, visit); err != nil {
			return false, err
		}
		if !more {
			return false, nil
		}
	}
	return true, nil
}
