package snapshot

import (
	"errors"
	"maps"

	"github.com/loamfs/loam/internal/fault"
)

// Queue has work that an outage stopped done when the bucket is back, if this worker is still running.
// It replaces any of the same name, and must be safe to repeat.
func (l *Library) Queue(name string, work func() error) {
	l.remote.mu.Lock()
	defer l.remote.mu.Unlock()
	l.remote.queued[name] = &work
}

// FinishQueued does the queued work now. What meets another outage stays queued.
func (l *Library) FinishQueued() error {
	r := l.remote
	if err := r.Lock(&r.finishing); err != nil {
		return err
	}
	defer r.finishing.Unlock()
	defer l.Hold()()
	r.mu.Lock()
	queued := maps.Clone(r.queued)
	r.mu.Unlock()
	for name, work := range queued {
		if err := (*work)(); errors.Is(err, fault.Unreachable) {
			return err
		} else if err != nil {
			l.options.Log.Warn("queued work is left to whoever needs it", "code", fault.KindOf(err))
		}
		r.mu.Lock()
		if r.queued[name] == work {
			delete(r.queued, name)
		}
		r.mu.Unlock()
	}
	return nil
}

func (l *Library) finishQueuedInBackground() {
	r := l.remote
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queued) > 0 && r.Failure() == nil && r.finishing.TryLock() {
		r.finishing.Unlock()
		r.running.Go(func() { _ = l.FinishQueued() })
	}
}
