package artifact

import (
	"cmp"
	"context"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/snapshot"
)

// Approve marks a version as approved.
func (s *Store) Approve(ctx context.Context, c Caller, want client.ArtifactRef) (client.Artifact, error) {
	if first, found, err := recall[record](s, c, want, scopeOf(want.Name)); found || err != nil {
		return s.describe(c, &first), err
	}
	sh, r, err := s.locate(ctx, c.Tenant, want)
	if err != nil {
		return client.Artifact{}, err
	}
	err = sh.ledger.Update(func(tx *snapshot.LedgerTx) error {
		if found, err := tx.Get(recordTable, "", r.Artifact.ID, r); !found || err != nil {
			return cmp.Or(err, errNoSuchID)
		}
		r.Artifact.Approved = true
		tx.Put(recordTable, "", r.Artifact.ID, r)
		c.Limits.Once.Note(tx, r.receipt())
		return nil
	})
	return s.describe(c, r), err
}
