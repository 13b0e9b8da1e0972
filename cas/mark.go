package cas

import "github.com/loamfs/loam/internal/keys"

// shortID stands for a blob in a set of all blobs. Ids are keyed hashes, so 96
// bits of one collide with no other, by chance or by design.
type shortID [12]byte

func (id blobID) short() shortID { return shortID(id[:]) }

type mark uint8

const (
	markedLive     mark = 1 << iota
	markedRequired      // the index must locate it, or the sweep is cancelled
	markedEntered       // it is a node, and what it refers to is marked too
)

// markSet is split by the first byte, so that a scan of the index, which is in order, stays in the processor's cache.
type markSet [256]map[shortID]mark

func (m *markSet) get(id shortID) mark { return m[id[0]][id] }

func (m *markSet) set(id shortID, to mark) {
	if m[id[0]] == nil {
		m[id[0]] = map[shortID]mark{}
	}
	m[id[0]][id] = to
}

// Sweep is one collection: Mark all that is alive, Plan, perhaps Run, and End.
// A store must have one at a time. Writers go on meanwhile.
type Sweep struct {
	// End must be called.
	End func()
	// Lenient says that what is marked from now on may be missing.
	Lenient bool

	store *Store
	// horizon is when the oldest hold began. No pack that has been used since is touched.
	horizon  moment
	marks    markSet
	required map[keys.Owner]int
	hinted   map[packID]bool // the packs that live references name, with a bucket
}

// BeginSweep starts a collection, which is itself a Hold.
func (s *Store) BeginSweep() *Sweep {
	w := &Sweep{store: s, End: s.Hold(), required: map[keys.Owner]int{}, hinted: map[packID]bool{}}
	s.holds.mu.Lock()
	defer s.holds.mu.Unlock()
	w.horizon = s.holds.horizonLocked()
	return w
}

// Mark keeps a blob.
func (w *Sweep) Mark(ref Ref) { w.mark(ref, markedLive) }

// Enter keeps a blob that refers to others, and reports whether the caller has yet to mark those.
func (w *Sweep) Enter(ref Ref) bool { return w.mark(ref, markedLive|markedEntered)&markedEntered == 0 }

func (w *Sweep) mark(ref Ref, with mark) (before mark) {
	before = w.marks.get(ref.id.short())
	if w.store.remote != nil {
		w.hinted[ref.hint.pack] = true
	}
	if before&markedRequired == 0 && !w.Lenient {
		// What a Writer has yet to commit is in no index, and in no danger.
		if state, _ := w.store.state(ref.hint.pack); state.writer == nil || ref.hint.end() <= state.size {
			with |= markedRequired
			w.required[ref.owner]++
		}
	}
	if before|with != before {
		w.marks.set(ref.id.short(), before|with)
	}
	return before
}
