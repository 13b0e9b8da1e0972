package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

// Visitor takes a record. Its error ends the reading.
type Visitor = func(*client.AuditRecord) error

// A cursor is a place in a chain. It holds a segment only from that one's time on, so
// a listing has in memory one segment for each host that was at work at the same time.
type cursor struct {
	chain
	segment *segment
	links   []link
}

func (c *cursor) time() time.Time {
	if len(c.links) > 0 {
		return c.links[0].time
	}
	return time.Unix(int64(c.spans[0].oldest), 0)
}

// advance loads the next segment.
func (c *cursor) advance(since time.Time) (err error) {
	name := c.spans[0]
	if c.spans = c.spans[1:]; name.newest < seconds(since) {
		return nil
	}
	if c.segment, err = c.load(name); c.segment != nil {
		c.links = c.segment.links
	}
	return err
}

// List visits a tenant's records from every host: each host's in their order, and those of different
// hosts by time. It goes on past what is damaged or out of reach, and then returns the first such failure.
func (l *Log) List(ctx context.Context, tenant string, filter client.AuditFilter, visit Visitor) error {
	l.settle(time.Now(), true)
	listings, failure := l.list(bucketPrefix)
	own, _ := l.own(0)
	var queue []*cursor // The latest first.
	enqueue := func(c *cursor) {
		if len(c.links) > 0 || len(c.spans) > 0 {
			at, _ := slices.BinarySearchFunc(queue, c.time(), func(other *cursor, t time.Time) int { return t.Compare(other.time()) })
			queue = slices.Insert(queue, at, c)
		}
	}
	enqueue(&cursor{chain: own})
	for _, o := range listings {
		if o.id != l.chain {
			enqueue(&cursor{chain: l.chainOf(o)})
		}
	}
	for r := l.newReader(tenant, filter); len(queue) > 0 && ctx.Err() == nil; {
		c := queue[len(queue)-1]
		queue = slices.Delete(queue, len(queue)-1, len(queue))
		if len(c.links) > 0 {
			record, err := r.read(c.segment, &c.links[0])
			if c.links, failure = c.links[1:], cmp.Or(failure, err); record != nil {
				if err := visit(record); err != nil {
					return err
				}
			}
		} else if err := c.advance(filter.Since); !errors.Is(err, errMissing) { // Retention may have taken it.
			failure = cmp.Or(failure, err)
		}
		enqueue(c)
	}
	return cmp.Or(ctx.Err(), failure)
}

// CheckPlace refuses a number that Follow cannot go on from.
func (l *Log) CheckPlace(after uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch last := l.tailLocked().last; {
	case after > last:
		return fault.NotFound.Errorf("there is no event %d on this host, whose last is %d; begin again with no number", after, last)
	case after > 0 && after+1 < l.start:
		return fault.NotFound.Errorf("the events after %d have expired, up to %d; go on from there", after, l.start-1)
	}
	return nil
}

// Follow visits a tenant's records on this host that come after a number, and then each new one, until ctx ends.
// Before each wait it calls idle with the number that it has reached. It holds nothing that recording waits for.
func (l *Log) Follow(ctx context.Context, tenant string, filter client.AuditFilter, after uint64, visit Visitor, idle func(reached uint64) error) error {
	for ctx.Err() == nil {
		changed, r := l.nextChange(), l.newReader(tenant, filter)
		own, end := l.own(after + 1)
		for i := 0; i < len(own.spans) && ctx.Err() == nil; i++ {
			s, err := own.load(own.spans[i])
			if err == nil {
				err = r.readAfter(s, after, visit)
			}
			if err != nil {
				return err
			}
		}
		if after = end.last; ctx.Err() != nil {
			break
		}
		if err := idle(after); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (r *reader) readAfter(s *segment, after uint64, visit Visitor) error {
	for i := max(after+1, s.first) - s.first; i < uint64(len(s.links)); i++ {
		record, err := r.read(s, &s.links[i])
		if record != nil && err == nil {
			err = visit(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) nextChange() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed
}
