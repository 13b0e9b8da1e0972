package catalog

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
)

// With a remote, a book's file is a replica of a stream in the bucket. A book that all hosts write
// goes through Share, which writes to the bucket first. A book with one writer takes Update
// as ever, and Push sends its records later; on the other hosts Pull brings them.

const (
	tablePosition = "remote position" // The one fact that never leaves the home.
	// contention is how long Share goes on losing races.
	contention = 30 * time.Second
)

// Remote is the bucket that a catalog's books are replicas of.
type Remote struct {
	*cluster.Cluster
	// Flush makes the blobs that changes may name reach the bucket.
	Flush func(cluster.Changes) error
}

// position is how far a book and its stream in the bucket agree.
type position struct {
	Stamp cluster.Stamp `cbor:"1,keyasint"`
	// Records is the last record that need not be sent. The next lies at Offset or later.
	Records uint64 `cbor:"2,keyasint"`
	Offset  int64  `cbor:"3,keyasint"`
	// Released says that the bucket has that segment as free, though the book goes on as its holder.
	Released bool `cbor:"4,keyasint,omitempty"`
}

// replica is the part of a Book that only a remote needs.
type replica struct {
	// sharing serialises Share, and moving guards the position. Take them in this order, and before updating.
	sharing, moving sync.Mutex
	// pulled is the cluster's Asked as of the start of the last Pull.
	pulled atomic.Uint64
	// won is the last segment that a Push wrote, and heard so. Moving guards it.
	won uint64
}

func (b *Book) stream() cluster.Stream { return b.catalog.Remote.Stream(b.owner, b.id.String()) }

func (b *Book) position() (at position, found bool, err error) {
	found, err = b.Get(tablePosition, "", "", &at)
	return at, found, err
}

// Stamp returns that of the last segment that the book has. It reports false if the book has never met the bucket.
func (b *Book) Stamp() (cluster.Stamp, bool, error) {
	at, found, err := b.position()
	return at.Stamp, found, err
}

// Pull brings what other hosts have written, unless it has since the last caller asked. The book must have nothing unsent.
func (b *Book) Pull() error {
	wanted := b.catalog.Remote.Asked()
	if b.replica.pulled.Load() >= wanted {
		return nil
	}
	if err := b.catalog.Remote.Lock(&b.replica.moving); err != nil {
		return err
	}
	defer b.replica.moving.Unlock()
	if b.replica.pulled.Load() >= wanted {
		return nil
	}
	asked := b.catalog.Remote.Asked()
	at, _, err := b.position()
	if err != nil {
		return err
	}
	newest, changes, err := b.stream().Read(at.Stamp.Number)
	if err == nil && newest.Number > 0 {
		err = b.receive(at.Stamp, newest, changes)
	}
	if err == nil {
		b.replica.pulled.Store(asked)
	}
	return err
}

// Refresh is Pull, however recent the last one was. With no remote it does nothing.
func (b *Book) Refresh() error {
	if b.catalog.Remote == nil {
		return nil
	}
	b.outdate()
	return b.Pull()
}

// outdate makes the next Pull look again.
func (b *Book) outdate() {
	b.replica.moving.Lock()
	defer b.replica.moving.Unlock()
	b.replica.pulled.Store(0)
}

// receive records changes that the bucket has. Deletions go first and the new stamp last, so that it can be repeated after a crash.
func (b *Book) receive(old, newest cluster.Stamp, changes cluster.Changes) error {
	keys := slices.SortedFunc(maps.Keys(changes), func(x, y string) int { return len(changes[x]) - len(changes[y]) })
	for done := false; !done; {
		err := b.Update(func(tx *Tx) error {
			for size := 0; len(keys) > 0 && size < cluster.MaxChanges; keys = keys[1:] {
				if len(keys[0]) != factKeySize {
					return fault.Damaged.Errorf("the remote's copy of %s is damaged", b.catalog.Path(b.id))
				}
				tx.set([]byte(keys[0]), changes[keys[0]])
				size += factKeySize + len(changes[keys[0]])
			}
			at := position{Stamp: old}
			if done = len(keys) == 0; done {
				at.Stamp = newest
			}
			err := b.reading(func() error { at.Records, at.Offset = b.progress.Records+1, b.progress.Offset; return nil })
			tx.Put(tablePosition, "", "", at)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Share is Update for a book that all hosts write. After a lost race it runs change again, on the newer
// facts. If it fails as fault.Unreachable, the change may have taken effect.
func (b *Book) Share(change func(*Tx) error) error {
	if b.catalog.Remote == nil {
		return b.Update(change)
	}
	if err := b.catalog.Remote.Lock(&b.replica.sharing); err != nil {
		return err
	}
	defer b.replica.sharing.Unlock()
	for began := time.Now(); time.Since(began) < contention; {
		attempt := time.Now()
		done, err := b.tryToShare(change)
		if done || err != nil {
			return err
		}
		time.Sleep(rand.N(min(time.Since(attempt), time.Second) + 1)) // Or the same hosts would race again.
	}
	return fault.Unreachable.Errorf("other hosts have kept %s busy for %v; try again", b.catalog.Remote.URL(), contention)
}

func (b *Book) tryToShare(change func(*Tx) error) (done bool, err error) {
	if err := b.Pull(); err != nil {
		return false, err
	}
	before, _, err := b.Stamp()
	if err != nil {
		return false, err
	}
	tx := Tx{book: b, values: map[string][]byte{}}
	if err := errors.Join(change(&tx), tx.failure); err != nil || len(tx.values) == 0 {
		// What it read may be of two moments, if a Pull came between.
		after, _, _ := b.Stamp()
		if after.Number != before.Number {
			return false, nil
		}
		return true, err
	}
	if err := b.catalog.Remote.Flush(tx.values); err != nil {
		return false, err
	}
	there, won, err := b.stream().Append(before.Number, cluster.Free, nil, tx.values)
	if !won {
		b.outdate()
		return false, err
	}
	b.replica.moving.Lock()
	defer b.replica.moving.Unlock()
	if now, _, err := b.Stamp(); err != nil || now.Number > before.Number {
		return true, err
	}
	return true, b.receive(before, there.Stamp, tx.values)
}
