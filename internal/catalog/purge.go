package catalog

import (
	"encoding/binary"

	"github.com/loamfs/loam/internal/keys"
)

// Purge deletes an owner's entries, which needs no key, and returns how many there were.
func (c *Catalog) Purge(owner keys.Owner, dryRun bool) (count int, err error) {
	for _, space := range []byte{SpaceBlob, SpacePack, spaceStream, spaceFact} {
		prefix := binary.BigEndian.AppendUint64([]byte{space}, uint64(owner)) // A stream's id starts with its owner's too.
		var page []Entry
		for from := prefix; from != nil && err == nil; {
			page, from, err = c.Page(nil, prefix, from)
			for i := range page {
				page[i].Value = nil
			}
			if count += len(page); err == nil && !dryRun {
				err = c.Apply(nil, page)
			}
		}
	}
	return count, err
}
