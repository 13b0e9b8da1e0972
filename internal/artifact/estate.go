package artifact

import (
	"errors"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// OnLedger returns every version that a ledger has, or with a filter those of some producers. A damaged ledger has none.
func OnLedger(ledger *snapshot.Ledger, madeBy func(snapshot.ID) bool) (versions []client.Artifact, err error) {
	records, err := snapshot.Facts[record](ledger, recordTable, "")
	if errors.Is(err, fault.Damaged) {
		return nil, nil
	}
	for _, r := range records {
		if madeBy == nil || madeBy(r.Source.History) {
			versions = append(versions, r.Artifact)
		}
	}
	return versions, err
}
