package snapshot

import (
	"crypto/ed25519"
	"encoding/binary"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Ledger is an owner's own stream, for the facts that outlive any one history.
// A tenant's also holds the names of its histories.
type Ledger struct {
	library *Library
	book    *catalog.Book
	key     *keys.Key
}

// LedgerTx gathers the changes of one record.
type LedgerTx = catalog.Tx

// Ledger returns the ledger of a user, or of the tenant if user is empty.
func (l *Library) Ledger(tenant, user string) (*Ledger, error) {
	key, err := l.ring.Ensure(tenant, user)
	if err != nil {
		return nil, err
	}
	return l.current(key), nil
}

// FindLedger is Ledger, but makes no key for an owner who has none: it returns nil.
func (l *Library) FindLedger(tenant, user string) *Ledger {
	if key := l.ring.Find(tenant, user); key != nil {
		return l.current(key)
	}
	return nil
}

// OwnerLedger returns the ledger of a tenant or of one of its users by an id that starts with
// the owner's, as a history's does. For any other id it fails with fault.NotFound.
func (l *Library) OwnerLedger(tenant string, id ID) (*Ledger, error) {
	if _, owner, err := id.stream(); err == nil {
		if key, err := l.ring.Of(owner); err == nil && key.Tenant == tenant {
			return l.current(key), nil
		}
	}
	return nil, fault.NotFound.Errorf("nothing has that id")
}

// User returns whose the ledger is. It is empty for a tenant's.
func (l *Ledger) User() string { return l.key.User }

// Owns reports whether an id leads to the ledger through OwnerLedger.
func (l *Ledger) Owns(id ID) bool { return id.Owner() == l.key.Owner }

// NewID returns an id that leads back to the ledger through OwnerLedger.
func (l *Ledger) NewID() ID { return newHistoryID(l.key.Owner) }

// SigningKey returns the key that a tenant signs with.
func (l *Library) SigningKey(tenant string) (ed25519.PrivateKey, error) {
	key, err := l.ring.Ensure(tenant, "")
	if err != nil {
		return nil, err
	}
	return key.SigningKey(), nil
}

func (l *Library) ledgerOf(key *keys.Key) *Ledger {
	ledger, known := l.ledgers.Load(key.Owner)
	if !known {
		var stream catalog.StreamID
		binary.BigEndian.PutUint64(stream[:], uint64(key.Owner))
		ledger, _ = l.ledgers.LoadOrStore(key.Owner, &Ledger{l, l.index.Book(key, stream), key})
	}
	return ledger.(*Ledger)
}

// Update runs change alone, and makes what it did durable as one record. With a remote it waits
// for the bucket, and runs change again if another host was quicker, so change must start afresh.
func (l *Ledger) Update(change func(*LedgerTx) error) error { return l.library.publish(l, nil, change) }

// Refresh takes in what other hosts have added since the request began.
func (l *Ledger) Refresh() error { return l.book.Refresh() }

// Get decodes a fact into value and reports whether there is one.
func (l *Ledger) Get(table, group, key string, value any) (bool, error) {
	return l.book.Get(table, group, key, value)
}

// Scan visits the facts of a group in no particular order.
func (l *Ledger) Scan(table, group string, visit func(decode func(value any) error) error) error {
	return l.book.Scan(table, group, visit)
}

// Facts returns the facts of a group in no particular order.
func Facts[T any](l *Ledger, table, group string) (all []T, err error) {
	err = l.Scan(table, group, func(decode func(any) error) error {
		all = append(all, *new(T))
		return decode(&all[len(all)-1])
	})
	return all, err
}

// Fact reads the one fact of a table on a history's stream, without opening its volumes.
func (l *Library) Fact(history ID, table string, value any) (bool, error) {
	h, err := l.reference(history)
	if err != nil {
		return false, err
	}
	defer h.unreference()
	return h.Get(table, "", "", value)
}

// LastSeen returns a tenant's ledger without asking the bucket, or nil.
func (l *Library) LastSeen(tenant string) *Ledger {
	if key := l.ring.Known(tenant, ""); key != nil {
		return l.ledgerOf(key)
	}
	return nil
}

// Ledgers returns the ledger of every user and every tenant.
func (l *Library) Ledgers() (all []*Ledger) {
	for _, key := range l.ring.All() {
		all = append(all, l.ledgerOf(key))
	}
	return all
}

// LedgersOf returns the ledgers of a tenant and of its users.
func (l *Library) LedgersOf(tenant string) (ledgers []*Ledger) {
	for _, key := range l.ring.All() {
		if key.Tenant == tenant {
			ledgers = append(ledgers, l.current(key))
		}
	}
	return ledgers
}
