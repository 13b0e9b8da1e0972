package operation

import (
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/snapshot"
)

// Collect forgets the operations of each lineage whose last sandbox has been removed.
func Collect(library *snapshot.Library) error {
	for _, stream := range library.Ledgers() {
		// In this order: a lineage that had operations, and later has no sandbox, can never get one again.
		all, err := snapshot.Facts[usage](stream, usageTable, "")
		var living map[snapshot.ID]bool
		if len(all) > 0 && err == nil {
			living, err = library.Lineages(stream)
		}
		for i := 0; i < len(all) && err == nil; i++ {
			if !living[all[i].Lineage] {
				err = Ledger{stream: stream, lineage: string(all[i].Lineage)}.forget()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forget drops the usage last, so that the next collection finishes what a crash left.
func (l Ledger) forget() error {
	const perRecord = 10_000
	records, err := l.find(client.OpFilter{})
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(records, perRecord) {
		err := l.stream.Update(func(tx *snapshot.LedgerTx) error {
			for _, r := range batch {
				if tx.Delete(recordTable, l.lineage, r.Key); r.State == client.OpPending {
					tx.Delete(pendingTable, l.lineage, r.Key)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return l.stream.Update(func(tx *snapshot.LedgerTx) error {
		tx.Delete(usageTable, "", l.lineage)
		return nil
	})
}

// Count returns how many operations a user's ledger has.
func Count(ledger *snapshot.Ledger) (count int, err error) {
	all, err := snapshot.Facts[usage](ledger, usageTable, "")
	for _, each := range all {
		count += each.Operations
	}
	return count, err
}
