package audit

import (
	"hash/maphash"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/loamfs/loam/client"
)

// How fast one untrusted source can add records. Failures have a budget of their own, so a flood of them hides no change.
const (
	failureBurst, failureInterval = 100, time.Minute
	changeBurst, changeInterval   = 1000, time.Second
)

// A budget counts what it cannot afford, by action and outcome. Each count is later one record.
type budget struct {
	*rate.Limiter
	tallies []*record
}

// admitLocked reports whether a record may have a place of its own, and counts it if not.
func (l *Log) admitLocked(source string, r *record) bool {
	burst, interval := failureBurst, failureInterval
	if r.outcome == client.Done {
		source, burst, interval = source+"\x00", changeBurst, changeInterval
	}
	id := maphash.String(l.seed, source) // The name itself must not outlast its owner.
	b := l.budgets[id]
	if b == nil {
		b = &budget{Limiter: rate.NewLimiter(rate.Every(interval), burst)}
		l.budgets[id] = b
	}
	if len(b.tallies) == 0 && b.Allow() {
		return true
	}
	at := slices.IndexFunc(b.tallies, func(tally *record) bool { return tally.action == r.action && tally.outcome == r.outcome })
	if at < 0 {
		at, b.tallies = len(b.tallies), append(b.tallies, r)
	}
	b.tallies[at].coalesced++
	return false
}

// settle records the counts that their budgets can afford by now, or all.
func (l *Log) settle(now time.Time, all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, b := range l.budgets {
		for len(b.tallies) > 0 && (b.AllowN(now, 1) || all) {
			l.addLocked(b.tallies[0])
			b.tallies = b.tallies[1:]
		}
		if b.TokensAt(now) >= float64(b.Burst()) {
			delete(l.budgets, id)
		}
	}
	_ = l.writeLocked() // The next flush tries again, and tells.
}
