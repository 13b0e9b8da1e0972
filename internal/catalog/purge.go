package catalog

import (
	"encoding/binary"
	"slices"

	"github.com/loamfs/loam/internal/keys"
)

// Purge deletes an owner's entries, which needs no key, and returns how many there were.
func (c *Catalog) Purge(owner keys.Owner, dryRun bool) (count int, err error) {
	for _, space := range []byte{SpaceBlob, SpacePack, spaceStream, spaceFact} {
		prefix := binary.BigEndian.AppendUint64([]byte{space}, uint64(owner)) // A stream's id starts with its owner's too.
		for from := prefix; from != nil; {
			var page, deletions []Entry
			err := c.using(c.mu.RLocker(), func() (err error) {
				page, err = c.pageLocked(prefix, from)
				return err
			})
			for _, entry := range page {
				if entry.Value != nil {
					deletions = append(deletions, Entry{Key: entry.Key})
				}
			}
			if count += len(deletions); err == nil && !dryRun {
				err = c.Apply(nil, deletions)
			}
			if from = nil; err != nil {
				return count, err
			} else if len(page) == pageEntries {
				from = append(slices.Clip(page[len(page)-1].Key), 0)
			}
		}
	}
	return count, nil
}
