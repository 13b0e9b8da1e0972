package audit

import (
	"context"
	"errors"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

const (
	flushInterval = 2 * time.Second
	// sendDelay gathers records into one request, and keeps that apart from the work that they record.
	sendDelay      = 20 * time.Second
	expiryInterval = time.Hour
)

// Tend flushes, sends and expires records in the background until Close. With keep at zero none expires.
func (l *Log) Tend(keep time.Duration) {
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	flush := func(now time.Time) {
		l.settle(now, false)
		_ = l.Flush() // It logs.
	}
	// Apart, since a flush must not wait for the bucket.
	for _, work := range []func(time.Time){flush, (&errands{log: l, keep: keep}).run} {
		l.running.Go(func() {
			for tick := time.Tick(flushInterval); ; {
				select {
				case now := <-tick:
					work(now)
				case <-ctx.Done():
					return
				}
			}
		})
	}
}

// errands is the background work that may need the bucket.
type errands struct {
	log                         *Log
	keep                        time.Duration
	unsentSince, expired, swept time.Time
}

func (e *errands) run(now time.Time) {
	l, sent := e.log, false
	if l.remote != nil && l.remote.Failure() != nil {
		return
	}
	switch {
	case l.remote == nil || l.Last() <= l.lastSent().last:
		e.unsentSince = time.Time{}
	case e.unsentSince.IsZero():
		e.unsentSince = now
	case now.Sub(e.unsentSince) >= sendDelay:
		e.unsentSince, sent = time.Time{}, true
		e.tell(l.send())
	}
	interval := min(e.keep, expiryInterval)
	// An idle host does not look at the chains of others.
	sweep := sent && now.Sub(e.swept) >= interval
	if e.keep == 0 || !sweep && now.Sub(e.expired) < interval {
		return
	}
	if e.expired = now; sweep {
		e.swept = now
	}
	e.tell(l.expire(now, e.keep, sweep))
}

func (e *errands) tell(err error) {
	if err != nil && !errors.Is(err, fault.Unreachable) { // The remote tells of its own failures.
		e.log.log.Warn("cannot send or expire audit records, and will try again", "error", err)
	}
}
