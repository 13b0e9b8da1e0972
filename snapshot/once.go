package snapshot

import "time"

const tableReceipt = "receipt" // by Once: a receipt

// Once names a request that takes effect only once, however often it is sent. The
// zero value names none. The request's one record carries its outcome, so no crash can part the two.
type Once string

type receipt[T any] struct {
	Time    time.Time `cbor:"1,keyasint"`
	Outcome T         `cbor:"2,keyasint"`
}

// Note adds the request's outcome to the record that gives it effect.
func (o Once) Note(tx *LedgerTx, outcome any) {
	if o != "" {
		tx.Put(tableReceipt, "", string(o), receipt[any]{time.Now(), outcome})
	}
}

// Recall reads the outcome that Note left in a history, a ledger or a transaction on one.
func Recall[T any](o Once, from getter) (outcome T, found bool, err error) {
	var noted receipt[T]
	if o != "" {
		found, err = from.Get(tableReceipt, "", string(o), &noted)
	}
	return noted.Outcome, found, err
}

// Get decodes a fact of the history's stream into value and reports whether there is one.
func (h *History) Get(table, group, key string, value any) (bool, error) {
	return h.book.Get(table, group, key, value)
}
