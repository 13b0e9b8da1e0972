package snapshot

import (
	"encoding/binary"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/keys"
)

// Ledger is an owner's own stream, for the facts that outlive any one history.
// A tenant's also holds the names of its histories.
type Ledger struct{ book *catalog.Book }

// LedgerTx gathers the changes of one record.
type LedgerTx = catalog.Tx

// Ledger returns the ledger of a user, or of the tenant if user is empty.
func (l *Library) Ledger(tenant, user string) (*Ledger, error) {
	key, err := l.ownerKey(tenant, user)
	if err != nil {
		return nil, err
	}
	return l.ledgerOf(key), nil
}

func (l *Library) ledgerOf(key *keys.Key) *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ledgers[key.Owner] == nil {
		var stream catalog.StreamID
		binary.BigEndian.PutUint64(stream[:], uint64(key.Owner))
		l.ledgers[key.Owner] = &Ledger{l.index.Book(key, stream)}
	}
	return l.ledgers[key.Owner]
}

// Update runs change alone, and makes what it did durable as one record.
func (l *Ledger) Update(change func(*LedgerTx) error) error { return l.book.Update(change) }

// Get decodes a fact into value and reports whether there is one.
func (l *Ledger) Get(table, group, key string, value any) (bool, error) {
	return l.book.Get(table, group, key, value)
}

// Scan visits the facts of a group in no particular order.
func (l *Ledger) Scan(table, group string, visit func(decode func(value any) error) error) error {
	return l.book.Scan(table, group, visit)
}
