package snapshot

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/store"
)

// cut is a history's volumes at one instant. Every seal, whatever caused it, goes
// the same way: freeze, write the blobs, sync them, append the record, install.
// A crash between the steps leaves unused blobs, and a journal that still has everything.
type cut struct {
	history *History
	frozen  map[string]*store.Frozen
	time    time.Time
}

// cutLocked freezes several histories at the same instant.
func cutLocked(histories ...*History) (map[*History]*cut, error) {
	var volumes []*store.Volume
	var paths []string
	var owners []*History
	for _, h := range histories {
		for path, v := range *h.volumes.Load() {
			volumes, paths, owners = append(volumes, v), append(paths, path), append(owners, h)
		}
	}
	frozen, err := store.Freeze(volumes)
	cuts, now := map[*History]*cut{}, time.Now()
	for _, h := range histories {
		cuts[h] = &cut{h, map[string]*store.Frozen{}, now}
	}
	for i, f := range frozen {
		cuts[owners[i]].frozen[paths[i]] = f
	}
	return cuts, err
}

func (c *cut) changed() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.frozen)), (*store.Frozen).Changed)
}

// seal writes the blobs, and returns the head that names them.
func (c *cut) seal(out *cas.Writer) (*head, error) {
	next := c.history.nextHead()
	for path, f := range c.frozen {
		if err := f.Seal(out); err != nil {
			return nil, err
		}
		next.Info.Volumes[path], next.Journals[path] = f.State, f.Position
	}
	if c.changed() {
		next.Unsaved, next.Info.Changed = true, c.time
	}
	return next, nil
}

// commit appends the record, once the blobs are durable, and installs the sealed trees.
func (c *cut) commit(next *head, more func(*catalog.Tx) error) error {
	if err := c.history.commitLocked(next, more); err != nil {
		return err
	}
	for _, f := range c.frozen {
		f.Install()
	}
	return nil
}

// checkpoint seals without making a snapshot.
func (c *cut) checkpoint() error {
	if !c.changed() {
		return nil
	}
	var next *head
	err := c.history.library.writing(c.history.key, func(out *cas.Writer) (err error) {
		next, err = c.seal(out)
		return err
	})
	if err != nil {
		return err
	}
	return c.commit(next, nil)
}

func (h *History) seal() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.replica {
		return nil
	}
	cuts, err := cutLocked(h)
	if err != nil {
		return err
	}
	return cuts[h].checkpoint()
}

func (h *History) sealInBackground() error {
	err := h.seal()
	if err != nil {
		h.library.options.Log.Error("cannot seal, and will try again", "history", h.id, "error", err)
	}
	return err
}

// Freeze returns durable states that hold every write made so far, without making a snapshot.
func (h *History) Freeze() (map[string]store.State, error) {
	if err := flush([]*History{h}); err != nil {
		return nil, err
	}
	if err := h.seal(); err != nil {
		return nil, err
	}
	return maps.Clone(h.Info().Volumes), nil
}

// flush collects the stores made through shared mappings.
func flush(histories []*History) (err error) {
	for _, h := range histories {
		for _, v := range *h.volumes.Load() {
			err = errors.Join(err, v.Flush())
		}
	}
	return err
}

// inLockOrder returns a sandbox's history and then the shared ones. The sandbox
// comes first so that waiting for its seal does not hold up those who share the rest.
func (h *History) inLockOrder(with map[string]*History) []*History {
	shared := slices.SortedFunc(maps.Values(with), func(a, b *History) int { return cmp.Compare(a.id, b.id) })
	return slices.Insert(slices.DeleteFunc(slices.Compact(shared), func(other *History) bool { return other == h }), 0, h)
}
