package snapshot

import (
	"cmp"
	"errors"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
)

// claimAttempts is how often a claim loses a race before it gives up.
const claimAttempts = 3

// Claim makes this host the history's one writer, at least until release. With no remote it always is.
// Methods that make a record claim by themselves. Whoever writes to a volume must, and only then ask for it.
func (h *History) Claim() (release func(), err error) {
	release, _, err = h.Seize(false)
	return release, err
}

// Seize is Claim. With force it does not wait for another host's lease to lapse. If it
// took the history from a host, it returns the stamp of the last that was sent from there.
func (h *History) Seize(force bool) (release func(), from *cluster.Stamp, err error) {
	r, t := h.library.remote, &h.tenure
	if r == nil {
		return func() {}, nil, nil
	}
	release = sync.OnceFunc(func() { t.under(func() { t.writers-- }) })
	if entered, err := h.enter(); entered || err != nil {
		return release, nil, err
	}
	if err := r.Lock(&t.changing); err != nil {
		return nil, nil, err
	}
	if from, err = h.take(cluster.Held, force); err == nil {
		_, err = h.enter()
	}
	if t.changing.Unlock(); from != nil && err == nil {
		h.keepRecovered(from.Number + 1)
	}
	return release, from, err
}

func (h *History) enter() (entered bool, err error) {
	t := &h.tenure
	t.under(func() {
		if t.lostTo != nil {
			err = h.errLost(*t.lostTo)
		} else if entered = t.held && !t.leaving; entered {
			t.writers++
		}
	})
	if entered {
		h.tend()
	}
	return entered, err
}

// take writes a segment of a tenure on top of a replica. It needs changing.
func (h *History) take(wanted cluster.Tenure, force bool) (from *cluster.Stamp, err error) {
	for range claimAttempts {
		if err := h.pull(); err != nil || h.isHeld() {
			return nil, err
		}
		stamp := h.tenure.stamp
		if stamp.Tenure == cluster.Removed && wanted == cluster.Removed {
			return nil, nil
		}
		if err := h.checkTakeable(stamp, force); err != nil {
			return nil, err
		}
		if h.isUntold() {
			err = h.recordHead(h.head.Load())
		} else if err = cmp.Or(h.removeJournals(), h.fenceLedgers(stamp)); err == nil {
			h.tend() // A claim that fails may have been written all the same.
			err = h.book.Push(wanted, nil)
		}
		if _, raced := errors.AsType[*catalog.Overtaken](err); raced {
			continue
		} else if err != nil {
			return nil, err
		}
		if stamp.Tenure == cluster.Held {
			from = &stamp
		}
		return from, h.adoptStamp()
	}
	return nil, fault.Conflict.Errorf("other hosts are busy with %s; try again", h.Info().Name)
}

// removeJournals deletes those of an earlier tenure, which are no sequel to what other hosts have done since.
func (h *History) removeJournals() error {
	for path := range h.Info().Volumes {
		if err := journal.Remove(h.library.journals, h.volumeID(path), h.key); err != nil {
			return err
		}
	}
	return h.library.journals.Sync()
}

func (h *History) checkTakeable(stamp cluster.Stamp, force bool) error {
	r, info := h.library.remote, h.Info()
	switch {
	case h.library.isForeign(info):
		return fault.Conflict.Errorf("that snapshot of %s is another host's", info.Name)
	case stamp.Tenure == cluster.Removed:
		return fault.Conflict.Errorf("host %q began to remove %s; finish that with \"loam rm\"", stamp.Writer.Name, info.Name)
	case stamp.Tenure == cluster.Free || force:
		return nil
	}
	if lapsed, err := r.Lapsed(stamp); lapsed || err != nil {
		return err
	}
	return fault.Conflict.Errorf("%s is in use on host %q, which last sent a change %s; unmount it there, or take it over by mounting it with --force",
		info.Name, stamp.Writer.Name, humanize.Time(stamp.Time))
}

// CheckNotElsewhere fails with fault.Conflict if another host may have changes that the bucket lacks.
func (h *History) CheckNotElsewhere() error {
	var stamp cluster.Stamp
	var held bool
	h.tenure.under(func() { stamp, held = h.tenure.stamp, h.tenure.held })
	if held || stamp.Tenure != cluster.Held {
		return nil
	}
	return h.checkTakeable(stamp, false)
}

// Saved returns the latest snapshot of a replica, if that is its live state. Copying it then needs no claim.
func (h *History) Saved() (Snapshot, bool) {
	if h.library.remote == nil || h.isHeld() || h.head.Load().Unsaved || h.CheckNotElsewhere() != nil {
		return Snapshot{}, false
	}
	s, err := h.Resolve(latest)
	return s, err == nil && s.For == ""
}

func claimAll(histories []*History) (release func(), err error) {
	if histories[0].library.remote == nil {
		return func() {}, nil
	}
	var releases []func()
	release = func() {
		for _, each := range releases {
			each()
		}
	}
	for _, h := range histories {
		one, err := h.Claim()
		if err != nil {
			release()
			return nil, err
		}
		releases = append(releases, one)
	}
	return release, nil
}
