package sandbox

import (
	"bytes"
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// configure makes the volumes of a history that was just acquired enforce its
// settings, which it returns. On failure it releases the history.
func configure(h *snapshot.History) (settings, error) {
	s, err := applyRules(h)
	if err != nil {
		h.Release()
	}
	return s, err
}

func applyRules(h *snapshot.History) (settings, error) {
	info := h.Info()
	s, err := decodeSettings(info.Settings)
	if err != nil {
		return s, err
	}
	for _, r := range s.routes() {
		if volume := h.Volume(r.Path); volume != nil && isOwn(r) {
			rules := s.rules(r, info.Name.Kind == snapshot.Sandbox)
			rules.MountPoints = existingDirs(volume, rules.MountPoints) // For a restore to keep.
			if err := volume.Configure(rules); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// reconfigure stores and applies new settings, and adds volumes.
func reconfigure(h *snapshot.History, s settings, add map[string]store.State) error {
	encoded := s.encode()
	if len(add) == 0 && bytes.Equal(encoded, h.Info().Settings) {
		return nil
	}
	if err := h.Configure(encoded, add); err != nil {
		return err
	}
	_, err := applyRules(h)
	return err
}

// missingVolumes returns the first state of each own volume that s needs and
// have lacks: empty, or for forked memories the user's as they are now, which s notes.
func (m *Manager) missingVolumes(tenant, user string, s *settings, have map[string]store.State) (map[string]store.State, error) {
	missing := map[string]store.State{}
	for _, r := range s.routes() {
		if _, ok := have[r.Path]; ok || !isOwn(r) {
			continue
		}
		missing[r.Path] = store.State{}
		if !slices.ContainsFunc(s.Routes, func(raw policy.Route) bool { return raw.Path == r.Path && isMemories(raw) }) {
			continue
		}
		memories, from, err := m.memoriesNow(tenant, user)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return nil, err
		}
		missing[r.Path], s.MemoriesFrom = memories, from
	}
	return missing, nil
}

func (m *Manager) memoriesNow(tenant, user string) (store.State, *snapshot.Link, error) {
	st, err := m.open(tenant, ref.Ref{Kind: ref.Memories, Name: user})
	if err != nil {
		return store.State{}, nil, err
	}
	defer st.close()
	st.history.Glance()
	if err := st.pinNow(0); err != nil {
		return store.State{}, nil, err
	}
	return st.snapshot.Volumes[rootPath], st.link(), nil
}
