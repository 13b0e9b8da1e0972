package sandbox

import (
	"context"
	"errors"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/scan"
	"github.com/loamfs/loam/internal/transcript"
	"github.com/loamfs/loam/snapshot"
)

// Scan looks for secrets and risky files in the stored routes and the transcript of what r names. It takes no snapshot.
func (m *Manager) Scan(ctx context.Context, tenant string, r ref.Ref, req client.ScanRequest) (client.Scanned, error) {
	frozen, err := m.freezeForScan(tenant, r)
	if err != nil {
		return client.Scanned{}, err
	}
	scanned, err := scan.Volumes(ctx, frozen.routes, frozen.streams, req)
	scanned.Unscanned = orEmpty(frozen.unstored)
	return scanned, err
}

// scannable has views, which outlast what they show, so a long scan holds up no removal.
type scannable struct {
	routes   []scan.Root
	streams  []scan.File
	unstored []string
}

func (m *Manager) freezeForScan(tenant string, r ref.Ref) (all scannable, err error) {
	defer m.library.Hold()()
	st, err := m.open(tenant, r)
	if err != nil {
		return all, err
	}
	defer st.close()
	for _, route := range st.settings.routes() {
		if !isStored(route) {
			all.unstored = append(all.unstored, route.Path)
			continue
		}
		p, err := st.place(route)
		if errors.Is(err, fault.NotFound) && route.Backend == policy.Volume {
			continue // A shared volume is made at its first mount.
		}
		if err != nil {
			return all, err
		}
		frozen, err := p.freeze()
		if err != nil {
			return all, err
		}
		all.routes = append(all.routes, scan.Root{Path: route.Path, Volume: m.library.View(frozen)})
	}
	conversation := place{history: st.history, volume: snapshot.TranscriptVolume}
	if st.snapshot != nil {
		conversation = frozenPlace(st.history, *st.snapshot, snapshot.TranscriptVolume)
	}
	frozen, err := conversation.freeze()
	if err == nil {
		all.streams, err = transcript.Texts(m.library.View(frozen))
	}
	return all, err
}
