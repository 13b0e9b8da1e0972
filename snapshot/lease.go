package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/keys"
)

// A collector leases an owner's blobs by a fact on the owner's ledger, and gives notice on each
// other ledger that can name them. Those records make every write that was prepared earlier lose
// its race. Whoever then publishes ends the lease first, so a collector that can still commit has
// seen all that others published. Only what has been committed is deleted, so it may stall anywhere.
const (
	tableLease   = "collection" // by owner: a lease, or on another owner's ledger only its number
	tableDropped = "dropped"    // by the lease's number and a count: dropped
)

const (
	// droppedLife is how long a deleted pack's name is shunned, in case a host that crashed uploads it again.
	droppedLife  = 24 * time.Hour
	packsPerFact = 10_000
)

var errInterrupted = errors.New("another host used it during the collection")

type lease struct {
	Number uint64 `cbor:"1,keyasint"`
	// Collector is random, and empty once the lease has ended.
	Collector ID `cbor:"2,keyasint,omitempty"`
	// Drops counts the leases that ended in a commit.
	Drops uint64 `cbor:"3,keyasint,omitempty"`
}

type dropped struct {
	Key   string    `cbor:"1,keyasint"`
	Time  time.Time `cbor:"2,keyasint"`
	Packs []byte    `cbor:"3,keyasint"`
}

func leaseOn(ledger getter, key *keys.Key) (found lease, err error) {
	_, err = ledger.Get(tableLease, "", key.Owner.String(), &found)
	return found, err
}

// drops is cas.Drops, as this host last saw the ledgers.
type drops struct{ library *Library }

func (d drops) Count(key *keys.Key) (uint64, error) {
	own, err := leaseOn(d.library.ledgerOf(key), key)
	return own.Drops, err
}

func (d drops) Packs(key *keys.Key) (list []byte, err error) {
	all, err := Facts[dropped](d.library.ledgerOf(key), tableDropped, "")
	for _, each := range all {
		list = append(list, each.Packs...)
	}
	return list, err
}

// changeLease makes a record only if change alters the lease.
func (l *Library) changeLease(key *keys.Key, change func(*LedgerTx, *lease) error) error {
	return l.ledgerOf(key).book.Share(func(tx *LedgerTx) error {
		before, err := leaseOn(tx, key)
		after := before
		if err == nil {
			err = change(tx, &after)
		}
		if after != before {
			tx.Put(tableLease, "", key.Owner.String(), after)
		}
		return err
	})
}

// takeLease ends any other collector's.
func (l *Library) takeLease(key *keys.Key, collector ID) (number uint64, err error) {
	err = l.changeLease(key, func(_ *LedgerTx, own *lease) error {
		own.Number, own.Collector = own.Number+1, collector
		number = own.Number
		return nil
	})
	return number, err
}

// giveNotice tells a ledger of the leases on other owners. It always makes a record.
func (l *Library) giveNotice(to *keys.Key, numbers map[*keys.Key]uint64) error {
	return l.ledgerOf(to).book.Share(func(tx *LedgerTx) error {
		for key, number := range numbers {
			known, err := leaseOn(tx, key)
			if err != nil {
				return err
			}
			tx.Put(tableLease, "", key.Owner.String(), lease{Number: max(number, known.Number)})
		}
		return nil
	})
}

// endLease ends a collector's lease, if it still has it, with nothing dropped.
func (l *Library) endLease(key *keys.Key, collector ID) error {
	return l.changeLease(key, func(_ *LedgerTx, own *lease) error {
		if own.Collector == collector {
			own.Collector = ""
		}
		return nil
	})
}

// commitLease decides that packs go. It fails with errInterrupted if the lease has been ended.
func (l *Library) commitLease(key *keys.Key, collector ID, steps []cas.Step) error {
	earlier, err := Facts[dropped](l.ledgerOf(key), tableDropped, "")
	if err != nil {
		return err
	}
	return l.changeLease(key, func(tx *LedgerTx, own *lease) error {
		if own.Collector != collector {
			return errInterrupted
		}
		own.Collector, own.Drops = "", own.Drops+1
		for _, old := range earlier {
			if time.Since(old.Time) > droppedLife { // Any of its packs that remain are among the steps.
				tx.Delete(tableDropped, "", old.Key)
			}
		}
		for i, part := range slices.Collect(slices.Chunk(steps, packsPerFact)) {
			name := fmt.Sprint(own.Number, ".", i)
			tx.Put(tableDropped, "", name, dropped{name, time.Now(), cas.PackList(part)})
		}
		return nil
	})
}

// isLeased reports whether, going by a ledger, a collection other than this worker's may be under way on an owner.
func (l *Library) isLeased(ledger getter, key *keys.Key) (bool, error) {
	notice, noticeErr := leaseOn(ledger, key)
	own, err := leaseOn(l.ledgerOf(key), key)
	return own.Number < notice.Number || l.isOthers(own), cmp.Or(noticeErr, err)
}

func (l *Library) isOthers(own lease) bool {
	mine := l.remote.collector.Load()
	return own.Collector != "" && (mine == nil || own.Collector != *mine)
}

func (l *Library) isCollecting() bool { return l.remote.collector.Load() != nil }

// interrupt ends another collector's lease, or learns what it has committed.
func (l *Library) interrupt(key *keys.Key) error {
	if err := l.ledgerOf(key).Refresh(); err != nil {
		return err
	}
	return l.changeLease(key, func(_ *LedgerTx, own *lease) error {
		if l.isOthers(*own) {
			own.Collector = ""
		}
		return nil
	})
}

func (l *Library) leaseAll(owners []*keys.Key, collector ID) (map[*keys.Key]uint64, error) {
	var adding sync.Mutex
	leased := map[*keys.Key]uint64{}
	err := inParallel(owners, func(key *keys.Key) error {
		number, err := l.takeLease(key, collector)
		adding.Lock()
		defer adding.Unlock()
		leased[key] = number
		return err
	})
	// A user who comes later has no history until a birth, which meets the lease.
	if err := cmp.Or(err, l.ring.FetchAll()); err != nil {
		return nil, err
	}
	notices := map[*keys.Key]map[*keys.Key]uint64{}
	for _, user := range l.ring.All() {
		tenant := l.ring.TenantOf(user)
		for to, of := range map[*keys.Key]*keys.Key{user: tenant, tenant: user} {
			if to != of && leased[of] > 0 {
				if notices[to] == nil {
					notices[to] = map[*keys.Key]uint64{}
				}
				notices[to][of] = leased[of]
			}
		}
	}
	return leased, inParallel(slices.Collect(maps.Keys(notices)), func(to *keys.Key) error { return l.giveNotice(to, notices[to]) })
}
