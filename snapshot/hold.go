package snapshot

import (
	"runtime"
	"weak"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/store"
)

// Hold keeps from collection, until release, every state that is alive at any
// time from now on and every blob that is written. Whoever takes a state from
// one record to another, or to a view, needs it in between.
// It also keeps from expiry every snapshot that is looked up meanwhile.
func (l *Library) Hold() (release func()) {
	blobs, snapshots := l.blobs.Hold(), l.consulted.hold()
	return func() {
		blobs()
		snapshots()
	}
}

// retire follows the replacement of a head in memory.
func (h *History) retire(old *head) {
	if encoded, err := catalog.Marshal(old); err == nil {
		h.library.blobs.Retire(encoded)
	}
}

// View returns a state as a volume to read. It needs no closing, and keeps the
// state from collection for as long as anything refers to it.
func (l *Library) View(state store.State) *store.Volume {
	view := l.store.View(state)
	pointer := weak.Make(view)
	l.views.Store(pointer, state.Root)
	runtime.AddCleanup(view, func(pointer weak.Pointer[store.Volume]) { l.views.Delete(pointer) }, pointer)
	return view
}

func (l *Library) viewedRoots() (roots []cas.Ref) {
	runtime.GC() // So that a view that has just been let go of keeps nothing.
	for pointer, root := range l.views.Range {
		if pointer.(weak.Pointer[store.Volume]).Value() != nil {
			roots = append(roots, root.(cas.Ref))
		}
	}
	return roots
}
