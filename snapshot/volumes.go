package snapshot

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

func (h *History) volumeID(path string) string {
	token := h.key.Blind("volume", string(h.id), path)
	return h.key.Owner.String() + hex.EncodeToString(token[:])
}

func (h *History) openVolumesLocked() error {
	if err := h.checkOpenLocked(); err != nil {
		return err
	}
	current, volumes := h.head.Load(), maps.Clone(*h.volumes.Load())
	defer h.volumes.Store(&volumes)
	if h.replica && len(volumes) == 0 {
		// Each may need nodes from the bucket, which it then finds in memory.
		_ = inParallel(slices.Collect(maps.Values(current.Info.Volumes)), func(state store.State) error {
			h.library.store.Inspect(state)
			return nil
		})
	}
	for path := range current.Info.Volumes {
		if volumes[path] != nil {
			continue
		}
		v, err := h.openVolumeLocked(path)
		if errors.Is(err, fault.Damaged) {
			return fmt.Errorf("%s cannot be opened: %w; \"loam check\" says what to do", path, err)
		} else if err != nil {
			return err
		}
		volumes[path] = v
	}
	return nil
}

func (h *History) openVolumeLocked(path string) (*store.Volume, error) {
	current := h.head.Load()
	if h.replica {
		return h.library.store.Inspect(current.Info.Volumes[path]), nil
	}
	return h.library.store.Open(store.Options{
		State: current.Info.Volumes[path], Position: current.Journals[path], Journals: h.library.journals,
		ID: h.volumeID(path), Key: h.key, Accounts: h.accounts, Seal: h.sealInBackground,
	})
}

// Volume returns the live volume of a route path, or nil.
func (h *History) Volume(path string) *store.Volume { return (*h.volumes.Load())[path] }

// LastWrite returns when a volume last changed.
func (h *History) LastWrite() time.Time {
	var last time.Time
	for _, v := range *h.volumes.Load() {
		if changed := v.LastChange(); changed.After(last) {
			last = changed
		}
	}
	if last.IsZero() {
		return h.Info().Changed
	}
	return last
}

// Unsaved reports whether the live state may differ from the latest snapshot.
func (h *History) Unsaved() bool {
	for _, v := range *h.volumes.Load() {
		if v.Dirty() {
			return true
		}
	}
	return h.head.Load().Unsaved
}

func (h *History) isDirty() bool {
	for _, v := range *h.volumes.Load() {
		if v.Durable() && v.Dirty() {
			return true
		}
	}
	return false
}

// Configure durably replaces the settings, and adds the volumes that the history lacks.
func (h *History) Configure(settings []byte, add map[string]store.State) error {
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.configureLocked(settings, add)
}

// EnsureVolume returns a live volume, which it adds, empty, if the history lacks it.
func (h *History) EnsureVolume(path string) (v *store.Volume, err error) {
	if v := h.Volume(path); v != nil {
		return v, nil
	}
	release, err := h.Claim()
	if err != nil {
		return nil, err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Volume(path) == nil {
		err = h.configureLocked(h.Info().Settings, map[string]store.State{path: {}})
	}
	return h.Volume(path), err
}

func (h *History) configureLocked(settings []byte, add map[string]store.State) error {
	next := h.nextHead()
	next.Info.Settings = settings
	var added int64
	err := h.library.writing(h.key, func(out *cas.Writer) (err error) {
		for path, state := range add {
			if _, exists := next.Info.Volumes[path]; !exists {
				if next.Info.Volumes[path], err = h.library.adopt(out, h.key, state); err != nil {
					return err
				}
				next.Unsaved, added = true, added+state.Bytes
			}
		}
		return nil
	})
	if err == nil {
		err = h.commitLocked(next, nil)
	}
	if err != nil {
		return err
	}
	charge(h.accounts, added)
	return h.openVolumesLocked()
}
