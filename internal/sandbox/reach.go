package sandbox

import (
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
)

// reachTable, on a user's ledger, outlasts the sandboxes and the routes that it came from, so that an erasure can name them.
const reachTable = "reached"

// A reach is a place that a user's sandbox can write to, and that is not the user's.
type reach struct {
	Name     string `cbor:"1,keyasint"` // a source, or the ref of a volume of the tenant's
	External bool   `cbor:"2,keyasint,omitempty"`
}

func isTenants(of snapshot.Info, r policy.Route) bool {
	_, user := sharedName(of.Name.Tenant, of.User, r)
	return isStored(r) && !isOwn(r) && !r.ReadOnly && user == ""
}

// reachOf leaves out a user's own drives, which a route does not tell from the tenant's.
func (m *Manager) reachOf(info snapshot.Info) (all []reach) {
	s, _ := decodeSettings(info.Settings) // What cannot be read reaches nothing.
	for _, r := range s.routes() {
		if r.Backend == policy.Host || r.Backend == policy.S3 {
			all = append(all, reach{r.Source, true})
		} else if name, _ := sharedName(info.Name.Tenant, info.User, r); isTenants(info, r) && m.library.LastSeenID(name).Owner() != info.ID.Owner() {
			all = append(all, reach{Name: RefOf(name)})
		}
	}
	return all
}

// noteReach makes a record only of what is new for the user, and none in an outage.
func (m *Manager) noteReach(st *state) error {
	all := m.reachOf(st.history.Info())
	if len(all) == 0 || st.snapshot != nil || m.library.Outage() != nil {
		return nil
	}
	ledger, err := m.library.OwnerLedger(st.tenant, st.info.ID)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(r reach) bool {
		noted, _ := ledger.Get(reachTable, "", r.Name, new(reach))
		return noted
	})
	if len(all) == 0 {
		return nil
	}
	return ledger.Update(func(tx *snapshot.LedgerTx) error {
		for _, r := range all {
			tx.Put(reachTable, "", r.Name, r)
		}
		return nil
	})
}

// Reach returns what an estate's sandboxes have, or had when they were mounted, beyond it: the sources of
// external routes, and the tenant's drives and shared volumes that they could write to. Names may repeat.
func (m *Manager) Reach(estate *snapshot.Estate) (external, shared []string, err error) {
	var all []reach
	for _, h := range estate.Histories {
		all = append(all, m.reachOf(h.Info)...)
	}
	for _, ledger := range estate.Ledgers {
		noted, err := snapshot.Facts[reach](ledger, reachTable, "")
		if all = append(all, noted...); err != nil && !errors.Is(err, fault.Damaged) {
			return nil, nil, err
		}
	}
	for _, r := range all {
		if r.External {
			external = append(external, r.Name)
		} else if estate.User != "" {
			shared = append(shared, r.Name)
		}
	}
	return external, shared, nil
}
