package artifact

import (
	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/catalog"
)

// Describe returns the artifact that a fact of a ledger is the record of, if it is one.
func Describe(fact []byte) (client.Artifact, bool) {
	var r record
	err := catalog.Unmarshal(fact, &r)
	return r.Artifact, err == nil && r.Artifact.ID != ""
}

// describe names the user of a tenant's artifact, which its record does not, to the host and to that user's sandboxes.
func (s *Store) describe(c Caller, r *record) client.Artifact {
	a := r.Artifact
	if a.User != "" {
		return a
	}
	ledger, err := s.library.OwnerLedger(c.Tenant, r.Source.History)
	if err != nil { // The user's key is gone.
		return a
	}
	if c.Self != "" {
		if p, err := s.producerOf(c.Tenant, c.Self); err != nil || p.personal != ledger {
			return a
		}
	}
	a.User = ledger.User()
	return a
}

func (s *Store) describeAll(c Caller, records []*record) []client.Artifact {
	list := make([]client.Artifact, len(records))
	for i, r := range records {
		list[i] = s.describe(c, r)
	}
	return list
}
