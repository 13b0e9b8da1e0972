package snapshot

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
)

const (
	tendInterval = time.Second
	// sendInterval is how often the changes to a history in use are sealed and sent.
	sendInterval = 5 * time.Second
)

// unsentSince returns about when the oldest change that other hosts cannot get was made, or the zero time.
func (h *History) unsentSince(now time.Time) (since time.Time) {
	t, dirty := &h.tenure, h.isDirty()
	t.under(func() {
		unoffered := h.isBranch() && t.exchanged != t.commits && t.unmerged == nil
		if !t.held || !dirty && t.commits == t.sent && !unoffered {
			t.since = time.Time{}
		} else if t.since.IsZero() {
			t.since = now
		}
		since = t.since
	})
	return since
}

// tend has the history looked after, for as long as there is something to send or to let go of.
func (h *History) tend() {
	l := h.library
	l.remote.mu.Lock()
	defer l.remote.mu.Unlock()
	if l.remote.tended[h.id] == nil {
		l.remote.tended[h.id] = h
		l.mu.Lock()
		defer l.mu.Unlock()
		h.references++
	}
}

// untendIfDone needs attending.
func (h *History) untendIfDone() {
	r, t, done := h.library.remote, &h.tenure, false
	if !t.changing.TryLock() {
		return // A claim may be on its way.
	}
	r.mu.Lock()
	t.under(func() {
		settled := t.writers == 0 && t.sent == t.commits && t.exchanged == t.commits && t.unmerged == nil && !t.doubted && !h.isDirty()
		done = r.tended[h.id] == h && (!t.held || h.isBranch() && settled)
	})
	if done {
		delete(r.tended, h.id)
	}
	r.mu.Unlock()
	if t.changing.Unlock(); done {
		h.unreference()
	}
}

// Tend finishes erasures, sends changes, renews leases and lets go of what is not in use, in the background until
// Close. Evict must end whatever writes to a history that another host has taken over.
func (l *Library) Tend(evict func(ID)) {
	var watching sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	watching.Go(func() { l.watchErasures(ctx) })
	l.stopWatching = func() {
		cancel()
		watching.Wait()
	}
	r := l.remote
	if r == nil {
		return
	}
	turns := make(chan struct{}, parallelStreams)
	r.running.Go(func() {
		pulse := cluster.Pulse{Cluster: r.Cluster}
		for tick := time.Tick(tendInterval); r.Context().Err() == nil; {
			select {
			case <-tick:
			case <-r.Context().Done():
			}
			r.Retry()
			l.finishQueuedInBackground()
			now, tended := time.Now(), r.tendedNow()
			lapsed := pulse.Keep(len(tended) > 0)
			for _, h := range tended {
				if lapsed {
					h.doubt()
				}
				if h.isDue(now) && h.tenure.attending.TryLock() {
					r.running.Go(func() {
						defer h.tenure.attending.Unlock()
						turns <- struct{}{}
						defer func() { <-turns }()
						h.attend(evict)
					})
				}
			}
		}
	})
}

func (h *History) isDue(now time.Time) (due bool) {
	t, unsent := &h.tenure, !h.unsentSince(now).IsZero()
	t.under(func() {
		unshared := h.isBranch() && t.exchanged != t.commits
		switch rested := now.Sub(t.attended) >= sendInterval; {
		case t.failing:
			due = rested
		case t.lostTo != nil, t.writers == 0 && t.unmerged == nil:
			due = true
		default:
			// Sooner, the mount that made the claim would wait behind that request.
			unvouched := t.held && !t.vouched && !h.isBranch() && now.Sub(t.stamp.Time) >= sendInterval
			due = (unsent || unshared || t.doubted) && rested || unvouched
		}
	})
	return due && h.library.remote.Failure() == nil
}

// attend needs attending.
func (h *History) attend(evict func(ID)) {
	l, t := h.library, &h.tenure
	if l.remote.Failure() != nil || l.remote.Context().Err() != nil {
		return
	}
	var lost, idle bool
	t.under(func() { t.attended, lost, idle = time.Now(), t.lostTo != nil, t.writers == 0 })
	if lost && !idle {
		l.remote.running.Go(func() { evict(h.id) }) // It may remove the history, which needs attending.
		return
	}
	defer l.Hold()()
	acquired, err := l.AcquireID(h.id)
	if err == nil {
		if err = acquired.send(false); err == nil {
			err = acquired.exchange(idle, "")
		}
		acquired.Release()
	}
	expected := err == nil || slices.Contains([]fault.Kind{fault.NotFound, fault.Conflict, fault.Unreachable}, fault.KindOf(err))
	t.under(func() { t.failing = !expected })
	if err == nil || errors.Is(err, fault.NotFound) {
		h.untendIfDone()
	} else if !expected {
		l.options.Log.Error("cannot send a history, and will try again", "history", h.id, "error", err)
	}
}
