package snapshot

import (
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Box holds a value under the key of a history's owner. A tenant's ledger keeps what is a
// user's in one, since its old records outlast the user's erasure.
type Box struct {
	ID     ID     `cbor:"1,keyasint"`
	Sealed []byte `cbor:"2,keyasint"`
}

func box(key *keys.Key, id ID, value any) (Box, error) {
	encoded, err := catalog.Marshal(value)
	return Box{id, key.Seal(encoded, []byte(id))}, err
}

func (b Box) unbox(key *keys.Key, value any) error {
	encoded, ok := key.Unseal(b.Sealed, []byte(b.ID))
	if !ok {
		return fault.Damaged.Errorf("a record of %s is damaged", b.ID)
	}
	return catalog.Unmarshal(encoded, value)
}

func (l *Library) keyOf(id ID) (*keys.Key, error) {
	_, owner, err := id.stream()
	if err != nil {
		return nil, err
	}
	return l.ring.Of(owner)
}

// Box seals a value for a history, which may have been removed.
func (l *Library) Box(id ID, value any) (Box, error) {
	key, err := l.keyOf(id)
	if err != nil {
		return Box{}, err
	}
	return box(key, id, value)
}

// Unbox reverses Box.
func (l *Library) Unbox(b Box, value any) error {
	key, err := l.keyOf(b.ID)
	if err != nil {
		return err
	}
	return b.unbox(key, value)
}
