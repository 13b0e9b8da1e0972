package snapshot

import (
	"encoding/hex"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

const (
	tableReceipt = "receipt"         // by key: a receipt
	tableRequest = "receipt request" // by key: the digest of the request that has the receipt
)

// ErrKeyReused refuses a request whose idempotency key another one has used.
var ErrKeyReused = fault.Conflict.Errorf("that idempotency key was used for a different request; give each request a key of its own")

// Once names a request that takes effect only once, however often it is sent. The
// zero value names none. The request's one record carries its outcome, so no crash can part the two.
type Once string

// NewOnce names a request by the digests of its key and of what it asks.
func NewOnce(key, request []byte) Once {
	return Once(hex.EncodeToString(key) + "." + hex.EncodeToString(request))
}

// part names a step of the request that has a record of its own.
func (o Once) part(name string) Once {
	if o == "" {
		return ""
	}
	return Once(name+" ") + o
}

type receipt[T any] struct {
	Time    time.Time `cbor:"1,keyasint"`
	Outcome T         `cbor:"2,keyasint"`
}

// putter is a transaction on a book, or whatever else commits facts together with an effect.
type putter interface {
	Put(table, group, key string, value any)
}

// Note adds the request's outcome to the record that gives it effect.
func (o Once) Note(tx putter, outcome any) {
	if o != "" {
		key, request, _ := strings.Cut(string(o), ".")
		tx.Put(tableRequest, "", key, request)
		tx.Put(tableReceipt, "", key, receipt[any]{time.Now(), outcome})
	}
}

// Recall reads the outcome that Note left in a history, a ledger or a transaction on one.
func Recall[T any](o Once, from getter) (outcome T, found bool, err error) {
	if o == "" {
		return outcome, false, nil
	}
	key, request, _ := strings.Cut(string(o), ".")
	var first string
	if found, err = from.Get(tableRequest, "", key, &first); err != nil || !found {
		return outcome, false, err
	}
	if first != request {
		return outcome, false, ErrKeyReused
	}
	var noted receipt[T]
	found, err = from.Get(tableReceipt, "", key, &noted)
	return noted.Outcome, found, err
}
