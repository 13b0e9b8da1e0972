package store

import (
	"maps"
	"slices"
)

// Transact makes all that edit does to a scratch copy one change of the volume, or none of it. It
// holds up neither readers nor a seal, and excludes only replacements and other transactions. So
// it is for a volume that is never mounted, and that nothing else writes to.
func (v *Volume) Transact(edit func(scratch *Volume) error) error {
	v.replacing.Lock()
	defer v.replacing.Unlock()
	top := newLayer()
	v.mu.RLock()
	scratch := v.copyLocked(slices.Concat([]*layer{top}, v.layers))
	v.mu.RUnlock()
	if err := edit(scratch); err != nil {
		return err
	}
	_, err := v.update(Request{}, func(t *tx) error {
		top.each(func(key string, r rowValue) bool {
			t.pending = append(t.pending, row{key, r})
			return true
		})
		t.spans, t.totals = top.spans.Items(), scratch.totals
		return nil
	})
	return err
}

// Instant returns a view of the volume as it is now, without sealing it.
func (v *Volume) Instant() *Volume {
	v.mu.Lock()
	defer v.mu.Unlock()
	top := v.layers[0]
	copied := &layer{attrs: maps.Clone(top.attrs), rows: *top.rows.Copy(), spans: spanSet{top.spans.Copy()}, bytes: top.bytes}
	return v.copyLocked(slices.Concat([]*layer{copied}, v.layers[1:]))
}

func (v *Volume) copyLocked(layers []*layer) *Volume {
	copied := &Volume{store: v.store, layers: layers, base: v.base, totals: v.totals, sealed: v.sealed, ahead: v.ahead}
	copied.resumed.L = &copied.mu
	return copied
}
