package snapshot

import "github.com/loamfs/loam/internal/keys"

// Lineages returns those of a ledger's owner that have a history. It reads one instant of the
// tenant's ledger, so a fork whose origin is removed meanwhile cannot hide a lineage, as it could from List.
func (l *Library) Lineages(of *Ledger) (map[ID]bool, error) {
	tenant := l.ledgerOf(l.ring.TenantOf(of.key))
	if err := tenant.Refresh(); err != nil {
		return nil, err
	}
	births, err := Facts[birth](tenant, tableBirth, "")
	living := map[ID]bool{}
	for i := 0; i < len(births) && err == nil; i++ {
		var owner keys.Owner
		if _, owner, err = births[i].ID.stream(); err == nil && owner == of.key.Owner {
			var first head
			first, err = births[i].open(of.key)
			living[first.Info.Lineage] = true
		}
	}
	return living, err
}
