package sandbox

import (
	"context"
	"errors"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/scan"
	"github.com/loamfs/loam/policy"
)

// Scan looks for secrets and risky files in every stored route of what r names. It takes no snapshot.
func (m *Manager) Scan(ctx context.Context, tenant string, r ref.Ref, req client.ScanRequest) (client.Scanned, error) {
	roots, unscanned, err := m.freezeRoutes(tenant, r)
	if err != nil {
		return client.Scanned{}, err
	}
	scanned, err := scan.Volumes(ctx, roots, req)
	scanned.Unscanned = orEmpty(unscanned)
	return scanned, err
}

// freezeRoutes returns views, which outlast what r names, so a long scan holds up no removal.
func (m *Manager) freezeRoutes(tenant string, r ref.Ref) (roots []scan.Root, unstored []string, err error) {
	defer m.library.Hold()()
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, nil, err
	}
	defer st.close()
	for _, route := range st.settings.routes() {
		if !isStored(route) {
			unstored = append(unstored, route.Path)
			continue
		}
		p, err := st.place(route)
		if errors.Is(err, fault.NotFound) && route.Backend == policy.Volume {
			continue // A shared volume is made at its first mount.
		}
		if err != nil {
			return nil, nil, err
		}
		frozen, err := p.freeze()
		if err != nil {
			return nil, nil, err
		}
		roots = append(roots, scan.Root{Path: route.Path, Volume: m.library.View(frozen)})
	}
	return roots, unstored, nil
}
