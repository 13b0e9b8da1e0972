package snapshot

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
)

// Send returns once the bucket has every write that had returned before the call. It makes sure that no
// other host has taken the history over, and with no writers here lets it go. A branch is offered to the
// other hosts too. If that meets a conflict, which Unmerged then reports, it is sent all the same.
func (h *History) Send() error {
	_, err := h.exchangeAndSend(false, "")
	return err
}

// Leave is Send, and also merges other hosts' changes into a branch.
func (h *History) Leave() error {
	_, err := h.exchangeAndSend(true, "")
	return err
}

// Sync is Leave, but a conflict that prefer does not settle is a failure.
func (h *History) Sync(prefer merge.Side) error {
	unmerged, err := h.exchangeAndSend(true, prefer)
	return cmp.Or(err, unmerged)
}

func (h *History) exchangeAndSend(mayMerge bool, prefer merge.Side) (unmerged, err error) {
	if h.library.remote == nil {
		return nil, nil
	}
	if unmerged = h.exchange(mayMerge, prefer); errors.Is(unmerged, fault.Unreachable) {
		return nil, unmerged
	}
	if mayMerge && errors.Is(unmerged, errDiverged) {
		if err := h.keepUnmerged(); err != nil {
			return nil, err
		}
	}
	if err := flush([]*History{h}); err != nil {
		return nil, err
	}
	return unmerged, h.send(!h.isBranch())
}

// SendChanges is Send, and makes no request if the bucket has everything.
func (h *History) SendChanges() error {
	if h.library.remote == nil {
		return nil
	}
	return h.send(false)
}

// Revalidate fails with ErrLost if another host has taken over a history that is in use here.
// Unlike Send it waits for no upload while none has, and in an outage it takes none to have.
func (h *History) Revalidate() error {
	r := h.library.remote
	if r == nil || r.Failure() != nil || !h.isHeld() || h.isBranch() {
		return nil
	}
	if overtaken, _ := h.book.Overtaken(); !overtaken {
		return nil
	}
	return h.send(true)
}

// Sync syncs all that this host holds of a tenant.
func (l *Library) Sync(tenant string, prefer merge.Side) error {
	return l.eachHeld(tenant, func(h *History) error { return h.Sync(prefer) })
}

// Leave leaves all that this host holds.
func (l *Library) Leave() error { return l.eachHeld("", (*History).Leave) }

// eachHeld works on the histories of a tenant, or with "" of all.
func (l *Library) eachHeld(tenant string, work func(*History) error) error {
	if l.remote == nil {
		return nil
	}
	defer l.Hold()()
	held := slices.DeleteFunc(l.remote.tendedNow(), func(h *History) bool { return tenant != "" && h.key.Tenant != tenant })
	before := l.remote.Failure()
	return inParallel(held, func(tended *History) error {
		if failure := l.remote.Failure(); failure != nil && failure != before { //nolint:errorlint // Each failure is another value.
			return failure
		}
		if err := l.remote.Lock(&tended.tenure.attending); err != nil {
			return err
		}
		defer tended.tenure.attending.Unlock()
		h, err := l.AcquireID(tended.id)
		if errors.Is(err, fault.NotFound) {
			return nil
		} else if err != nil {
			return err
		}
		defer h.Release()
		return work(h)
	})
}

// send writes a segment if there are changes, or always. The caller has acquired the history.
func (h *History) send(always bool) error {
	r, t := h.library.remote, &h.tenure
	if err := r.Lock(&t.sending); err != nil {
		return err
	}
	defer t.sending.Unlock()
	if !h.isHeld() {
		return nil
	}
	err := h.push(always)
	if errors.Is(err, ErrLost) {
		return h.rescue()
	}
	return err
}

// push needs sending.
func (h *History) push(always bool) error {
	r, t := h.library.remote, &h.tenure
	began := time.Now()
	if err := h.seal(); err != nil {
		return err
	}
	var commits, sent uint64
	var idle bool
	var lostTo *cluster.Stamp
	t.under(func() {
		commits, sent, idle, lostTo = t.commits, t.sent, t.writers == 0, t.lostTo
		always = always || t.doubted
	})
	if lostTo != nil {
		return h.errLost(*lostTo)
	}
	if idle && !h.isBranch() {
		// First, so that the next writer here does not wait for a long upload.
		if err := h.library.flush(); err != nil {
			return err
		}
		if err := r.Lock(&t.changing); err != nil {
			return err
		}
		left, err := h.leave(cluster.Free)
		if t.changing.Unlock(); left || err != nil {
			return err
		}
	}
	if always || commits != sent {
		if err := h.pushBook(cluster.Held); err != nil {
			return err
		}
	} else if !h.isBranch() {
		if err := h.noteLoss(h.vouch()); err != nil {
			return err
		}
	}
	t.under(func() { t.sent, t.since = commits, began })
	return nil
}

func (h *History) pushBook(tenure cluster.Tenure) error {
	err, t := h.book.Push(tenure, h.prelude), &h.tenure
	// A segment that failed may have been written. The next one settles what it said.
	t.under(func() { t.doubted = err != nil })
	return h.noteLoss(err)
}

func (h *History) noteLoss(err error) error {
	t := &h.tenure
	if overtaken, is := errors.AsType[*catalog.Overtaken](err); is {
		t.under(func() { t.lostTo = &overtaken.By })
		return h.errLost(overtaken.By)
	}
	return err
}

// leave sends all, and makes the history a replica, unless it has writers. It needs sending and changing.
func (h *History) leave(tenure cluster.Tenure) (left bool, err error) {
	t := &h.tenure
	t.under(func() { t.leaving = t.writers == 0; left = t.leaving })
	if !left {
		return false, nil
	}
	if err = h.seal(); err == nil {
		err = h.pushBook(tenure)
	}
	if err != nil {
		t.under(func() { t.leaving = false })
		return false, err
	}
	t.under(func() { t.held = false })
	return true, h.adoptStamp()
}

// sendLinked keeps the bucket from having a sandbox's snapshot without those of its drives and memories.
func (h *History) sendLinked(segment catalog.Facts) error {
	snapshots, err := (&holding{facts: segment}).snapshots()
	linked := map[ID]bool{}
	for _, s := range snapshots {
		for _, link := range s.Linked {
			linked[link.History] = true
		}
	}
	for id := range linked {
		if err == nil {
			// Losing a drive must not keep the sandbox's own files here.
			if err = h.library.sendIfHeld(id); errors.Is(err, ErrLost) {
				err = nil
			}
		}
	}
	return err
}

// sendOrigins keeps the bucket from having a fork of a snapshot that may yet be lost, and its number given to another.
func (l *Library) sendOrigins(specs []Spec) error {
	origins := map[ID]bool{}
	for _, spec := range specs {
		if spec.Origin != nil && spec.rescuedFrom == nil {
			origins[spec.Origin.History] = true
		}
	}
	for id := range origins {
		if err := l.sendIfHeld(id); err != nil {
			return err
		}
	}
	return l.flush() // A birth's references are in a box.
}

func (l *Library) sendIfHeld(id ID) error {
	if !l.remote.holds(id) {
		return nil
	}
	h, err := l.AcquireID(id)
	if err != nil {
		return err
	}
	defer h.Release()
	return h.send(false)
}
