package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

const (
	// Segment n repeats the changes of those before it, as many as the highest power of fanOut
	// that divides n. So a reader needs a few for each digit of n, and knows which in advance.
	fanOut = 8
	// MaxChanges is how many bytes of changes are worth putting in one segment.
	MaxChanges = 16 << 20

	streamsPrefix = "streams/"
)

var segmentFormat = disk.Format{Name: "stream segment", Magic: "loamseg", Version: 1}

// Tenure says who may write the next segment of a stream that has one writer.
type Tenure uint8

// The tenures.
const (
	Free    Tenure = iota // any host
	Held                  // the writer of this one, until another takes over
	Removed               // nobody
)

// Stamp says who wrote a segment. Numbers count from 1.
type Stamp struct {
	Number uint64    `cbor:"1,keyasint"`
	Writer Host      `cbor:"2,keyasint"`
	Time   time.Time `cbor:"3,keyasint"`
	Tenure Tenure    `cbor:"4,keyasint"`
	// Bar marks a collector's empty segment, which repeats the holder's stamp. It only makes the holder look at what was collected.
	Bar bool `cbor:"5,keyasint,omitempty"`
}

// Changes has the new values of facts, by key. A nil one deletes.
type Changes map[string][]byte

// Size returns the bytes of the keys and values.
func (c Changes) Size() (size int) {
	for key, value := range c {
		size += len(key) + len(value)
	}
	return size
}

// Segment is one step of a stream.
type Segment struct {
	Stamp Stamp `cbor:"1,keyasint"`
	// Memo is the writer's, by which it knows a segment whose reply it never had.
	Memo []byte `cbor:"2,keyasint,omitempty"`
	// Changes has the joint effect of the segments after From, up to this one.
	From    uint64   `cbor:"3,keyasint"`
	Changes []change `cbor:"4,keyasint"`
}

type change struct {
	_          struct{} `cbor:",toarray"`
	Key, Value []byte
}

// Stream is a run of segments, each written once. Whoever creates the next one has
// the stream, and so no host can write to it without having seen all that came before.
type Stream struct {
	cluster *Cluster
	key     *keys.Key
	prefix  string
}

// Stream names a stream without making a request.
func (c *Cluster) Stream(key *keys.Key, id string) Stream {
	return Stream{c, key, streamsPrefix + id + "/"}
}

// name inverts the number, so that the newest segment is listed first.
func (s Stream) name(number uint64) string { return fmt.Sprintf("%s%016x", s.prefix, ^number) }

// reach returns the From of a segment that repeats all that it should.
func reach(number uint64) uint64 {
	span := uint64(1)
	for number/span%fanOut == 0 {
		span *= fanOut
	}
	return number - span
}

func (s Stream) decode(number uint64, content []byte) (*Segment, error) {
	segment := new(Segment)
	err := s.cluster.unseal(segmentFormat, s.key, s.name(number), content, segment)
	if err == nil && (segment.Stamp.Number != number || segment.From >= number) {
		err = s.damaged(number, "is damaged")
	}
	return segment, err
}

func (s Stream) damaged(number uint64, how string) error {
	return fault.Damaged.Errorf("%s %s", s.cluster.bucket.URL(s.name(number)), how)
}

// fetch returns, newest first, segments that lead from last back towards after, in one round trip.
func (s Stream) fetch(after, last uint64) ([]*Segment, error) {
	var numbers []uint64
	for ; last > after; last = reach(last) {
		numbers = append(numbers, last)
	}
	segments := make([]*Segment, len(numbers))
	var group errgroup.Group
	for i, number := range numbers {
		group.Go(func() error {
			content, err := s.cluster.bucket.Get(s.cluster.ctx, s.name(number))
			if err = s.cluster.Note(err); errors.Is(err, objects.ErrMissing) {
				return s.damaged(number, "is missing")
			} else if err == nil {
				segments[i], err = s.decode(number, content)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if short := slices.IndexFunc(segments, func(each *Segment) bool { return each.From != reach(each.Stamp.Number) }); short >= 0 {
		segments = segments[:short+1]
	}
	return segments, nil
}

// under adds the changes of older segments, newest first, where there are no newer ones.
func (c Changes) under(older []*Segment) {
	for _, segment := range older {
		for _, each := range segment.Changes {
			if _, newer := c[string(each.Key)]; !newer {
				c[string(each.Key)] = each.Value
			}
		}
	}
}

// Read returns the newest stamp and what has changed after a segment, maybe with
// earlier changes that still stand. The stamp is zero if nothing has.
func (s Stream) Read(after uint64) (newest Stamp, changes Changes, err error) {
	listed, err := s.cluster.bucket.List(s.cluster.ctx, s.prefix, "", 1)
	if err := s.cluster.Note(err); err != nil {
		return newest, nil, err
	}
	var last uint64
	for _, object := range listed {
		inverted, _ := strconv.ParseUint(strings.TrimPrefix(object.Name, s.prefix), 16, 64)
		if last = ^inverted; object.Name != s.name(last) {
			return newest, nil, fault.Damaged.Errorf("%s is not Loam's: delete it", s.cluster.bucket.URL(object.Name))
		}
	}
	if last < after {
		return newest, nil, s.damaged(after, "is missing")
	}
	for changes = (Changes{}); last > after; {
		segments, err := s.fetch(after, last)
		if err != nil {
			return Stamp{}, nil, err
		}
		if changes.under(segments); newest.Number == 0 {
			newest = segments[0].Stamp
		}
		last = segments[len(segments)-1].From
	}
	return newest, changes, nil
}

// Append writes the segment that follows after, unless there is one. It returns
// the segment that has that place, and whether it is the one that was given.
func (s Stream) Append(after uint64, tenure Tenure, memo []byte, changes Changes) (there *Segment, won bool, err error) {
	return s.append(Stamp{Number: after + 1, Writer: s.cluster.Self, Time: time.Now(), Tenure: tenure}, memo, changes)
}

// Bar takes the place after a holder's segment, so that nothing that the holder has prepared can land. It reports whether it did.
func (s Stream) Bar(after Stamp) (won bool, err error) {
	_, won, err = s.append(Stamp{Number: after.Number + 1, Writer: after.Writer, Time: after.Time, Tenure: Held, Bar: true}, nil, nil)
	return won, err
}

func (s Stream) append(stamp Stamp, memo []byte, changes Changes) (there *Segment, won bool, err error) {
	if s.key.Erased() {
		return nil, false, keys.ErrErased
	}
	number, after := stamp.Number, stamp.Number-1
	mine := &Segment{Stamp: stamp, Memo: memo, From: after}
	if from := reach(number); from < after {
		older, err := s.fetch(from, after)
		if err != nil {
			return nil, false, err
		}
		joint := Changes{}
		maps.Copy(joint, changes)
		if joint.under(older); older[len(older)-1].From == from && joint.Size() <= MaxChanges {
			mine.From, changes = from, joint
		}
	}
	for key, value := range changes {
		mine.Changes = append(mine.Changes, change{Key: []byte(key), Value: value})
	}
	content := seal(segmentFormat, s.key, s.name(number), mine)
	stored, err := s.cluster.Deposit(s.name(number), content)
	if won = err == nil && slices.Equal(stored, content); won || err != nil {
		return mine, won, err
	}
	there, err = s.decode(number, stored)
	return there, false, err
}
