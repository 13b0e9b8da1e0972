// Package operation is the ledger of external side effects. A lineage has one user, so its
// operations are facts on that user's stream, where no restore reaches. Each change is decided
// inside the one record that makes it, and holds no lock of its own.
package operation

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

const (
	recordTable  = "operation"         // by lineage and key: a record
	pendingTable = "operation pending" // the same, until it ends: so a mount reads only these
	usageTable   = "operation usage"   // by lineage: a usage
)

const (
	maxKey    = 1024
	maxResult = 64 << 10

	// Of one lineage.
	maxOperations  = 100_000
	maxResultBytes = 64 << 20
)

type record struct {
	Key     string         `cbor:"1,keyasint"`
	Number  int            `cbor:"2,keyasint"`
	State   client.OpState `cbor:"3,keyasint"`
	Sandbox string         `cbor:"4,keyasint"`
	Begun   time.Time      `cbor:"5,keyasint"`
	Ended   time.Time      `cbor:"6,keyasint"`
	Result  []byte         `cbor:"7,keyasint,omitempty"`
}

func (r record) describe() client.Op {
	return client.Op{Key: r.Key, State: r.State, Result: r.Result, Sandbox: r.Sandbox, Begun: r.Begun, Ended: r.Ended}
}

type usage struct {
	Lineage     snapshot.ID `cbor:"1,keyasint"`
	Operations  int         `cbor:"2,keyasint"`
	ResultBytes int         `cbor:"3,keyasint"`
}

// Ledger is a lineage's operations, as one of its sandboxes uses them.
type Ledger struct {
	stream           *snapshot.Ledger
	lineage, sandbox string
}

// Of returns the ledger of a sandbox.
func Of(library *snapshot.Library, sandbox snapshot.Info) (Ledger, error) {
	stream, err := library.OwnerLedger(sandbox.Name.Tenant, sandbox.ID)
	return Ledger{stream, string(sandbox.Lineage), sandbox.Name.Name}, err
}

// CheckKey checks an operation's key.
func CheckKey(key string) error {
	if key == "" || !ref.IsText(key, maxKey) {
		return fault.Usage.Errorf("invalid operation key %.140q; use 1 to %d bytes of printable text", key, maxKey)
	}
	return nil
}

// CheckResult checks an operation's result.
func CheckResult(result []byte) error {
	if len(result) > maxResult {
		return fault.Refused.Errorf("a result may have %d KiB; keep the rest in an artifact, and give its id", maxResult>>10)
	}
	if !utf8.Valid(result) || !json.Valid(result) {
		return fault.Usage.Errorf(`the result is not JSON; give one value, such as '{"id":7}' or '"sent"'`)
	}
	return nil
}

// Begin records an operation as pending and returns it as new, or else returns it as it stands.
func (l Ledger) Begin(key string, once snapshot.Once) (op client.Op, err error) {
	if err := CheckKey(key); err != nil {
		return op, err
	}
	err = l.stream.Update(func(tx *snapshot.LedgerTx) error {
		var r record
		begunIn, repeated, recallErr := snapshot.Recall[string](once, tx)
		found, err := tx.Get(recordTable, l.lineage, key, &r)
		if err := cmp.Or(recallErr, err); err != nil {
			return err
		}
		if !found {
			r = record{Key: key, State: client.OpPending, Sandbox: l.sandbox, Begun: time.Now().UTC()}
			if r.Number, err = l.charge(tx, 1, 0); err != nil {
				return err
			}
			tx.Put(recordTable, l.lineage, key, r)
			tx.Put(pendingTable, l.lineage, key, r)
			once.Note(tx, l.lineage)
		}
		// The winner's retry gets the reply that it lost, unless acting on that would repeat an operation that has ended.
		if op = r.describe(); !found || repeated && begunIn == l.lineage && r.State == client.OpPending {
			op.State = client.OpNew
		}
		return nil
	})
	return op, err
}

// End gives a pending operation its outcome. That is final, and giving it again changes nothing.
func (l Ledger) End(key string, state client.OpState, result []byte, once snapshot.Once) (op client.Op, err error) {
	if err = CheckKey(key); err == nil && result != nil {
		err = CheckResult(result)
	}
	if err != nil {
		return op, err
	}
	err = l.stream.Update(func(tx *snapshot.LedgerTx) error {
		var r record
		_, _, recallErr := snapshot.Recall[string](once, tx) // Only to refuse a key that another request has used.
		found, err := tx.Get(recordTable, l.lineage, key, &r)
		switch err := cmp.Or(recallErr, err); {
		case err != nil:
			return err
		case !found:
			return errNotBegun(key)
		case r.State == client.OpPending:
			if _, err := l.charge(tx, 0, len(result)); err != nil {
				return err
			}
			r.State, r.Result, r.Ended = state, result, time.Now().UTC()
			tx.Put(recordTable, l.lineage, key, r)
			tx.Delete(pendingTable, l.lineage, key)
			once.Note(tx, l.lineage)
		case r.State != state:
			return fault.Conflict.Errorf("operation %.300q is %s already, which is final; begin another key for another attempt", key, r.State)
		case result != nil && !sameJSON(r.Result, result):
			return fault.Conflict.Errorf("operation %.300q is %s already, with another result; \"loam op list\" shows it", key, r.State)
		}
		op = r.describe()
		return nil
	})
	return op, err
}

// charge adds to what the lineage uses, and returns how many operations it has.
func (l Ledger) charge(tx *snapshot.LedgerTx, operations, resultBytes int) (int, error) {
	used := usage{Lineage: snapshot.ID(l.lineage)}
	if _, err := tx.Get(usageTable, "", l.lineage, &used); err != nil {
		return 0, err
	}
	if used.Operations += operations; used.Operations > maxOperations {
		return 0, fault.Refused.Errorf("a sandbox and its forks may have %d operations; go on in a sandbox made with --from", maxOperations)
	}
	if used.ResultBytes += resultBytes; used.ResultBytes > maxResultBytes {
		return 0, fault.Refused.Errorf("a sandbox and its forks may keep %d MiB of results; end the operation without one", maxResultBytes>>20)
	}
	tx.Put(usageTable, "", l.lineage, used)
	return used.Operations, nil
}

// sameJSON ignores spacing and the order of fields, which may differ between two attempts.
func sameJSON(a, b []byte) bool {
	var values [2]any
	for i, text := range [][]byte{a, b} {
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.UseNumber(); decoder.Decode(&values[i]) != nil {
			return false
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}

// List returns the operations that a filter selects, in the order in which they were begun.
func (l Ledger) List(filter client.OpFilter) ([]client.Op, error) {
	records, err := l.find(filter)
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.Number, b.Number) })
	ops := []client.Op{}
	for _, r := range records {
		if !filter.Pending || r.State == client.OpPending {
			ops = append(ops, r.describe())
		}
	}
	return ops, err
}

func (l Ledger) find(filter client.OpFilter) ([]record, error) {
	switch {
	case filter.Key != "":
		var r record
		if found, err := l.stream.Get(recordTable, l.lineage, filter.Key, &r); !found || err != nil {
			return nil, cmp.Or(err, errNotBegun(filter.Key))
		}
		return []record{r}, nil
	case filter.Pending:
		return snapshot.Facts[record](l.stream, pendingTable, l.lineage)
	}
	return snapshot.Facts[record](l.stream, recordTable, l.lineage)
}

func errNotBegun(key string) error {
	return fault.NotFound.Errorf("no operation %.300q has been begun; \"loam op list\" shows those that have", key)
}
