package catalog

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/wire"
)

var errEnough = errors.New("enough records were read")

// Overtaken is the failure of a Push to a stream that another host has written to.
type Overtaken struct{ By cluster.Stamp }

func (o *Overtaken) Error() string { return "host " + o.By.Writer.Name + " has taken it over" }

func (b *Book) lastRecord() (last uint64, err error) {
	err = b.reading(func() error { last = b.progress.Records; return nil })
	return last, err
}

// unsent returns the records after a position, up to a number or to some bytes.
func (b *Book) unsent(at position, through uint64, maxBytes int64) (*tally, error) {
	t := b.newTally(progress{Offset: at.Offset})
	if through <= at.Records {
		t.records = at.Records
		return t, nil
	}
	err := b.logIn(b.catalog.streams).VerifyFrom(at.Offset, func(encoded []byte, next int64) error {
		if err := t.add(encoded, next); err != nil {
			return err
		}
		if t.records <= at.Records {
			clear(t.values)
			at.Offset = next
		} else if t.records == through || next-at.Offset >= maxBytes {
			return errEnough
		}
		return nil
	})
	delete(t.values, string(factKey(b.owner, tablePosition, "", "")))
	if errors.Is(err, errEnough) {
		return t, nil
	} else if err == nil {
		err = t.damaged()
	}
	return nil, err
}

// Unsent returns the facts that the bucket lacks, and whether it lacks any change.
func (b *Book) Unsent() (Facts, bool, error) {
	at, _, err := b.position()
	last, lastErr := b.lastRecord()
	if err := errors.Join(err, lastErr); err != nil {
		return Facts{}, false, err
	}
	t, err := b.unsent(at, last, math.MaxInt64)
	if err != nil {
		return Facts{}, false, err
	}
	return Facts{owner: b.owner, values: t.values}, len(t.values) > 0, nil
}

// Sent returns the facts as they were before the records that the bucket lacks.
func (b *Book) Sent() (Facts, error) {
	at, _, err := b.position()
	if err != nil {
		return Facts{}, err
	}
	t, err := b.unsent(position{}, at.Records, math.MaxInt64)
	if err != nil {
		return Facts{}, err
	}
	return Facts{owner: b.owner, values: t.values}, nil
}

// memo names a run of records by its end and its effect. A copy of a home has the same host and numbers, but not the same effect.
func (b *Book) memo(t *tally) []byte {
	var effect []byte
	for _, key := range slices.Sorted(maps.Keys(t.values)) {
		effect = wire.AppendText(append(effect, key...), string(t.values[key]))
	}
	digest := b.owner.Hash(effect)
	encoded, _ := Marshal(memo{Through: t.records, Digest: digest[:]}) // It is plain data.
	return encoded
}

type memo struct {
	_       struct{} `cbor:",toarray"`
	Through uint64
	Digest  []byte
}

// A Prelude sends and makes sure of what a segment's facts name. Unbroken says that
// the segment follows the one of the last call, or the claim, with none between.
type Prelude func(segment Facts, unbroken bool) error

// Push sends every record so far, and ends with a segment of a tenure even if there is
// none. It fails with Overtaken, and changes nothing, if the book is not the stream's latest.
// First, unless it is nil, precedes each segment.
func (b *Book) Push(tenure cluster.Tenure, first Prelude) error {
	b.replica.moving.Lock()
	defer b.replica.moving.Unlock()
	last, err := b.lastRecord()
	for done := false; !done && err == nil; {
		done, err = b.pushSegment(last, tenure, first)
	}
	if err != nil {
		b.replica.pulled.Store(0)
		b.replica.won = 0
	}
	return err
}

func (b *Book) pushSegment(last uint64, tenure cluster.Tenure, first Prelude) (done bool, err error) {
	at, _, err := b.position()
	if err != nil {
		return false, err
	}
	through := last
	if at.Released {
		through = at.Records // Collectors bar only what is held, so a claim must come before any data.
	}
	t, err := b.unsent(at, through, cluster.MaxChanges)
	if err == nil && first != nil {
		err = first(Facts{owner: b.owner, values: t.values}, !at.Released && b.replica.won == at.Stamp.Number && at.Stamp.Number > 0)
	}
	if err == nil {
		err = b.catalog.Remote.Flush(t.values)
	}
	if err != nil {
		return false, err
	}
	if done = t.records >= last; !done {
		tenure = cluster.Held
	}
	there, won, err := b.stream().Append(at.Stamp.Number, tenure, b.memo(t), t.values)
	if err != nil {
		return false, err
	}
	next := position{Stamp: there.Stamp, Records: t.records, Offset: t.offset}
	if !won {
		if next, err = b.passOver(at, last, tenure, there); err != nil {
			return false, err
		}
	} else if !at.Released {
		b.replica.won = there.Stamp.Number
	}
	return done && won, b.Update(func(tx *Tx) error {
		tx.Put(tablePosition, "", "", next)
		return nil
	})
}

// passOver returns the position after a segment that was there first, unless that ends this host's tenure.
func (b *Book) passOver(at position, last uint64, wanted cluster.Tenure, there *cluster.Segment) (position, error) {
	stamp := there.Stamp
	if stamp.Bar && stamp.Writer.ID == b.catalog.Remote.Self.ID {
		return position{Stamp: stamp, Records: at.Records, Offset: at.Offset}, nil
	}
	t, err := b.recognise(at, last, there)
	if err != nil {
		return at, err
	}
	next := position{Stamp: stamp, Records: t.records, Offset: t.offset}
	switch {
	case stamp.Tenure == cluster.Removed && wanted != cluster.Removed:
		return at, &Overtaken{stamp}
	case stamp.Tenure == cluster.Free && (at.Stamp.Tenure == cluster.Held || at.Stamp.Number == 0):
		next.Stamp.Tenure, next.Released = cluster.Held, true // The book may have changed since, and must not pass for a mere copy.
	}
	return next, nil
}

// recognise returns the records that a segment holds, if an earlier attempt of this book's wrote it.
func (b *Book) recognise(at position, last uint64, there *cluster.Segment) (*tally, error) {
	var noted memo
	if there.Stamp.Writer.ID == b.catalog.Remote.Self.ID && Unmarshal(there.Memo, &noted) == nil && noted.Through <= last {
		if t, err := b.unsent(at, noted.Through, math.MaxInt64); err != nil || bytes.Equal(b.memo(t), there.Memo) {
			return t, err
		}
	}
	return nil, &Overtaken{there.Stamp}
}

// Overtaken reports whether another host has written the newest segment, and the book lacks it. It changes nothing.
func (b *Book) Overtaken() (bool, error) {
	at, _, err := b.Stamp()
	if err != nil {
		return false, err
	}
	newest, _, err := b.stream().Read(at.Number)
	return newest.Number > 0 && newest.Writer.ID != b.catalog.Remote.Self.ID, err
}

// Unseen returns the facts that other hosts have written after a book that was overtaken, and maybe older ones.
func (b *Book) Unseen() (Facts, error) {
	at, _, err := b.Stamp()
	if err != nil {
		return Facts{}, err
	}
	_, changes, err := b.stream().Read(at.Number)
	return Facts{owner: b.owner, values: changes}, err
}

// Published returns the newest stamp and every fact, as the bucket has them.
func (b *Book) Published() (cluster.Stamp, Facts, error) {
	newest, changes, err := b.stream().Read(0)
	return newest, Facts{owner: b.owner, values: changes}, err
}

// Bar keeps the holder of a stamp from adding what it prepared before now. It reports false if that stamp is not the newest.
func (b *Book) Bar(after cluster.Stamp) (bool, error) { return b.stream().Bar(after) }

// Revert gives up the unsent records of a book that was overtaken, and makes it the stream's latest.
func (b *Book) Revert() error {
	b.replica.moving.Lock()
	defer b.replica.moving.Unlock()
	old, _, err := b.Stamp()
	unsent, _, unsentErr := b.Unsent()
	if err := errors.Join(err, unsentErr); err != nil {
		return err
	}
	newest, changes, err := b.stream().Read(0)
	if err != nil {
		return err
	}
	for key := range unsent.values {
		if _, stands := changes[key]; !stands {
			changes[key] = nil
		}
	}
	return b.receive(old, newest, changes)
}
