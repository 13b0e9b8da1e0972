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
