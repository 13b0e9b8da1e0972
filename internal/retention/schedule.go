package retention

import (
	"context"
	"sync"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

const (
	// Passes are apart by this part of the policy's shortest time, within these bounds.
	passesPerLimit           = 24
	minInterval, maxInterval = time.Second, time.Hour
	// maxTick lets a daemon that seldom runs for long make a pass too.
	maxTick = 10 * time.Minute
	// restFactor keeps passes and their collections to a small part of the daemon's time.
	restFactor = 10
)

// Start applies retention in the background, and collects what that frees, until stop has returned.
func (k *Keeper) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	within, expiry := k.rules.Shortest()
	s := &schedule{Keeper: k, interval: min(max(min(within, expiry)/passesPerLimit, minInterval), maxInterval)}
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(min(s.interval, maxTick)); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				k.config.Sandboxes.NoteMounts()
				s.passIfDue(ctx, time.Now())
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
		select {
		case k.turn <- struct{}{}:
			k.watch.end(k.watch.begin(), false)
			<-k.turn
		default: // The pass of a request is under way, and saves the watch itself.
		}
	}
}

// A schedule leaves an idle daemon idle: with no change, it reads nothing until a rule's time runs out.
type schedule struct {
	*Keeper
	interval    time.Duration
	rested, due time.Time
	commits     uint64 // when the last pass began
	unfreed     bool
}

func (s *schedule) passIfDue(ctx context.Context, now time.Time) (passed bool) {
	commits, began := s.config.Library.Commits(), time.Now()
	if now.Before(s.rested) || commits == s.commits && now.Before(s.due) {
		return false
	}
	report, err := s.Apply(ctx, now, false)
	if len(report.Expired)+len(report.Postponed) > 0 {
		s.config.Log.Info("applied retention", "expired", len(report.Expired), "postponed", len(report.Postponed))
	}
	if s.unfreed = s.unfreed || len(report.Expired) > 0; s.unfreed && err == nil {
		var collected snapshot.Collected
		collected, err = s.free(ctx, snapshot.CollectOptions{Grace: s.config.Library.DefaultGrace()})
		s.unfreed = err != nil || collected.SparedBytes > 0
	}
	if err != nil && ctx.Err() == nil {
		s.config.Log.Warn("cannot free what has expired, and will try again", "code", fault.KindOf(err))
	}
	// Other hosts, removals and artifacts change what is due without a commit here, so the wait is bounded.
	s.commits, s.due = commits, now.Add(min(report.wait, passesPerLimit*s.interval))
	s.rested = now.Add(max(s.interval-s.interval/10, restFactor*time.Since(began)))
	return true
}
