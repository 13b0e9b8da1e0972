package catalog

import (
	"bytes"
	"fmt"

	"github.com/loamfs/loam/internal/fault"
)

// maxFact is the longest encoded value, in bytes. It keeps a fact within one Badger transaction.
const maxFact = 1 << 20

// Tx gathers the changes of one record.
type Tx struct {
	book    *Book
	changes []Entry
	values  map[string][]byte
	failure error
}

// Get is Book.Get, and sees the changes made so far.
func (tx *Tx) Get(table, group, key string, value any) (found bool, err error) {
	name := factKey(tx.book.owner, table, group, key)
	encoded, changed := tx.values[string(name)]
	if !changed {
		encoded, err = tx.book.value(name)
	}
	if encoded == nil || err != nil {
		return false, err
	}
	return true, Unmarshal(encoded, value)
}

// Put sets a fact. A value that cannot be stored fails the update.
func (tx *Tx) Put(table, group, key string, value any) {
	encoded, err := Marshal(value)
	if err == nil && len(encoded) > maxFact {
		err = fault.Usage.Errorf("%d bytes are over the limit of %d", len(encoded), maxFact)
	}
	if err != nil {
		tx.failure = fmt.Errorf("store %s: %w", table, err)
	}
	tx.set(factKey(tx.book.owner, table, group, key), encoded)
}

// Delete removes a fact.
func (tx *Tx) Delete(table, group, key string) {
	tx.set(factKey(tx.book.owner, table, group, key), nil)
}

// Forget removes a fact that was read from the stream.
func (tx *Tx) Forget(fact Fact) { tx.set([]byte(fact.key), nil) }

// ForgetUnchanged is Forget, unless the fact has had another value since.
func (tx *Tx) ForgetUnchanged(fact Fact) error {
	current, err := tx.book.value([]byte(fact.key))
	if bytes.Equal(current, fact.Value) {
		tx.Forget(fact)
	}
	return err
}

// Changes returns the values that have been put, and those that they replace.
func (tx *Tx) Changes() (put, replaced [][]byte, err error) {
	for key, value := range tx.values {
		old, err := tx.book.value([]byte(key))
		if err != nil {
			return nil, nil, err
		}
		put, replaced = append(put, value), append(replaced, old)
	}
	return put, replaced, nil
}

func (tx *Tx) set(key, value []byte) {
	tx.values[string(key)] = value
	tx.changes = append(tx.changes, Entry{Key: key, Value: value})
}
