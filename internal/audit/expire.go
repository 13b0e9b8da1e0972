package audit

import (
	"slices"
	"time"
)

// A segment expires whole, so it takes records for no longer than maxSegmentAge.
const maxSegmentAge = 24 * time.Hour

// expired returns how many of a chain's segments, from its start, have only records that are older than keep.
func expired(spans []span, now time.Time, keep time.Duration) int {
	young := slices.IndexFunc(spans, func(s span) bool { return s.newest >= seconds(now.Add(-keep)) })
	if young < 0 {
		return len(spans)
	}
	return young
}

// expire cuts the home's chain. If there is anything to cut, or with always, it cuts every chain in the bucket too.
func (l *Log) expire(now time.Time, keep time.Duration, always bool) error {
	if !l.cutting.TryLock() {
		return nil
	}
	defer l.cutting.Unlock()
	l.mu.Lock()
	if l.tailLocked().oldest < seconds(now.Add(-min(keep, maxSegmentAge))) {
		l.rollLocked()
	}
	l.mu.Unlock()
	if err := l.Flush(); err != nil {
		return err
	}
	l.mu.Lock()
	old := l.closed[:expired(l.closed, now, keep)]
	l.mu.Unlock()
	if len(old) > 0 || always {
		if err := l.expireInBucket(now, keep, len(old) > 0); err != nil {
			return err
		}
	}
	if len(old) == 0 {
		return nil
	}
	l.mu.Lock()
	l.start, l.closed = old[len(old)-1].last+1, slices.Clone(l.closed[len(old):])
	l.mu.Unlock()
	// The head first, so that a death between the two looks like no removal.
	err := l.Flush()
	for i := 0; i < len(old) && err == nil; i++ {
		err = l.dir.Remove(old[i].String())
	}
	return err
}

// expireInBucket covers the chains of other hosts, which may be gone for good.
func (l *Log) expireInBucket(now time.Time, keep time.Duration, cutsOwn bool) error {
	if cutsOwn {
		// Or the bucket would have a gap where unsent records were cut.
		if err := l.send(); err != nil {
			return err
		}
	}
	listings, err := l.list(bucketPrefix)
	for i := 0; i < len(listings) && err == nil; i++ {
		err = l.cut(listings[i], now, keep)
	}
	return err
}

func (l *Log) cut(o *listing, now time.Time, keep time.Duration) error {
	c := l.chainOf(o)
	if old := expired(c.spans, now, keep); old > 0 {
		c.start = c.spans[old-1].last + 1
		if err := l.deposit(cutObject(c.id, c.start), nil); err != nil {
			return err
		}
	}
	var doomed []string
	for _, name := range o.spans {
		if name.last < c.start {
			doomed = append(doomed, segmentObject(c.id, name))
		}
	}
	for _, start := range o.cuts {
		if start < c.start {
			doomed = append(doomed, cutObject(c.id, start))
		}
	}
	for _, name := range doomed {
		if err := l.delete(name); err != nil {
			return err
		}
	}
	return nil
}
