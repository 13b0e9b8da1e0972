package store

import (
	"slices"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/journal"
	"github.com/loamfs/loam/internal/tree"
)

// Frozen is a volume at one instant, on its way to being sealed. The caller
// lets a volume have only one at a time. If it is never installed, nothing is
// lost: the next one takes its layers along.
type Frozen struct {
	// Position is where the journal goes on from this instant.
	Position journal.Position
	// State is set by Seal.
	State State

	volume *Volume
	layers []*layer
	base   tree.Tree
	totals totals
}

// Freeze cuts several volumes at the same instant, in constant time.
func Freeze(volumes []*Volume) ([]*Frozen, error) {
	for _, v := range volumes {
		v.mu.Lock()
		defer v.mu.Unlock()
	}
	frozen := make([]*Frozen, len(volumes))
	for i, v := range volumes {
		if v.layers[0].bytes > 0 {
			v.layers = slices.Insert(slices.Clip(v.layers), 0, newLayer())
		}
		frozen[i] = &Frozen{Position: v.journal.Rotate(), volume: v, layers: v.layers[1:], base: v.base, totals: v.totals}
		// The seal will delete these requests' records, and the next worker may need them.
		for id, result := range v.requests.needed(v.store.takingOver.Load()) {
			if err := v.journalLocked(&change{request: id, result: result}); err != nil {
				return nil, err
			}
		}
	}
	return frozen, nil
}

// Changed reports whether there is anything to seal.
func (f *Frozen) Changed() bool { return len(f.layers) > 0 }

// Seal writes the frozen changes to a new tree, while the volume goes on changing.
func (f *Frozen) Seal(out *cas.Writer) (err error) {
	for _, l := range slices.Backward(f.layers) {
		if f.base, err = f.volume.store.sealLayer(out, f.base, l); err != nil {
			return err
		}
	}
	f.State = f.totals.state(f.base.Root())
	return nil
}

// Install puts the sealed tree under the volume and frees its part of the
// journal. State and Position must be durable.
func (f *Frozen) Install() {
	v := f.volume
	v.mu.Lock()
	for _, l := range f.layers {
		v.store.dirty.Add(-l.bytes)
	}
	v.layers = slices.Clone(v.layers[:len(v.layers)-len(f.layers)])
	v.base, v.sealed, v.sealer.failure = f.base, f.totals, nil
	v.resumed.Broadcast()
	v.mu.Unlock()
	v.journal.Drop(f.Position)
}
