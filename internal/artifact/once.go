package artifact

import (
	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/snapshot"
)

// receipt is enough of a record to describe it. It keeps no data alive.
func (r *record) receipt() record { return record{Artifact: r.Artifact, Source: r.Source} }

// recall looks for a request's outcome on the ledger that has, or had, the artifact that it names.
func recall[T any](s *Store, c Caller, want client.ArtifactRef, scope client.Scope) (outcome T, found bool, err error) {
	if c.Limits.Once == "" {
		return outcome, false, nil
	}
	if ledger, err := s.library.OwnerLedger(c.Tenant, snapshot.ID(want.ID)); err == nil {
		return snapshot.Recall[T](c.Limits.Once, ledger)
	}
	if p, err := s.producerOf(c.Tenant, want.Sandbox); err == nil {
		return snapshot.Recall[T](c.Limits.Once, p.shelf(scope).ledger)
	}
	// Removing the last artifact of a removed sandbox frees its name, and notes the outcome there too.
	if ledger := s.library.FindLedger(c.Tenant, ""); ledger != nil {
		return snapshot.Recall[T](c.Limits.Once, ledger)
	}
	return outcome, false, nil
}
