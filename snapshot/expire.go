package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
)

const expiriesPerRecord = 5000

// ErrUsed refuses to expire what has been used since it was found unused.
var ErrUsed = fault.Conflict.Errorf("it has just been used")

// Standing is a history at one instant, with all that decides what of it may expire.
type Standing struct {
	Info
	// Ancestry and Picks are the live state's, and Saved says that it equals the latest snapshot.
	Ancestry Ancestry
	Picks    []Pick
	Saved    bool
	// Used is the last change, snapshot or noted use, on any host.
	Used time.Time
	// Spared has the snapshots that are pinned or mounted.
	Spared map[ID]bool
	// Elsewhere names the other host that holds it, if one does.
	Elsewhere string

	made  uint64
	noted time.Time
}

// Spell names the history together with its last use. It differs after any other, whatever the clocks say.
func (s *Standing) Spell() string {
	return fmt.Sprint(s.ID, " ", s.made, s.Changed.UnixNano(), s.noted.UnixNano())
}

// BeginExpiry is Hold for a caller of Standings and then of Expire. It learns of the owners that other hosts have made.
func (l *Library) BeginExpiry() (end func(), err error) {
	if l.remote != nil {
		l.Ask()
		if err := l.ring.FetchAll(); err != nil {
			return nil, err
		}
	}
	blobs, snapshots := l.blobs.Hold(), l.consulted.holdAll()
	return func() {
		blobs()
		snapshots()
	}, nil
}

// Standings visits a tenant's histories, other hosts' branches too, one at a time, with their snapshots, newest first.
// It fails if any cannot be read as the bucket has it now, since that one may need any other's snapshots.
func (l *Library) Standings(ctx context.Context, tenant string, visit func(*Standing, []Snapshot) error) error {
	ledger := l.FindLedger(tenant, "")
	if ledger == nil {
		return nil
	}
	births, err := Facts[birth](ledger, tableBirth, "")
	if err != nil {
		return err
	}
	var visiting sync.Mutex
	one := func(b birth) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		standing, log, err := l.standingOf(b.ID)
		if errors.Is(err, fault.NotFound) {
			return nil
		} else if err != nil {
			return err
		}
		visiting.Lock()
		defer visiting.Unlock()
		return visit(standing, log)
	}
	if l.remote != nil {
		err = inParallel(births, one)
		return cmp.Or(err, l.Outage())
	}
	for i := 0; i < len(births) && err == nil; i++ {
		err = one(births[i])
	}
	return err
}

func (l *Library) standingOf(id ID) (*Standing, []Snapshot, error) {
	h, err := l.reference(id)
	if err != nil {
		return nil, nil, err
	}
	defer h.unreference()
	if err := h.checkNotOvertaken(); err != nil {
		return nil, nil, err
	}
	current := h.head.Load() // Before the log, which then has every snapshot that it names.
	log, logErr := h.Log()
	spared, sparedErr := h.spared()
	u, useErr := h.use(l.ledgerOf(h.key))
	times := []time.Time{current.Info.Changed, u.Time}
	if len(log) > 0 {
		times = append(times, log[0].Time)
	}
	return &Standing{
		Info: current.Info, Ancestry: current.Descent.Ancestry, Picks: current.Descent.Picks, Saved: !current.Unsaved,
		Used: slices.MaxFunc(times, time.Time.Compare), Spared: spared, Elsewhere: h.holder(), made: current.Made, noted: u.Time,
	}, log, cmp.Or(logErr, sparedErr, useErr)
}

// checkNotOvertaken is for a holder that has had nothing to send, and so may not have heard of a takeover for days.
func (h *History) checkNotOvertaken() error {
	if !h.isHeld() {
		return nil
	}
	overtaken, err := h.book.Overtaken()
	if overtaken {
		h.doubt()
		return fault.Conflict.Errorf("another host has taken over %s", h.Info().Name)
	}
	return err
}

// holder names the other host that holds the history, even if its lease has lapsed, or is empty.
func (h *History) holder() (name string) {
	t := &h.tenure
	t.under(func() {
		if !t.held && t.stamp.Number > 0 && t.stamp.Tenure == cluster.Held {
			name = cmp.Or(t.stamp.Writer.Name, t.stamp.Writer.ID)
		}
	})
	return name
}

// claimFree is Claim, but takes nothing over: that would end the mounts of a host that is only asleep.
func (h *History) claimFree() (release func(), err error) {
	if holder := h.holder(); holder != "" {
		return nil, fault.Conflict.Errorf("host %q holds it", holder)
	}
	return h.Claim()
}

func (h *History) checkUnusedLocked(since *Standing) error {
	u, err := h.use(h.library.current(h.key))
	now := h.head.Load()
	if err == nil && (now.Made != since.made || !now.Info.Changed.Equal(since.Changed) || !u.Time.Equal(since.noted) || h.isDirty()) {
		return ErrUsed
	}
	return err
}

// tidy runs work as the history's writer, and lets other hosts have it again at once.
func (l *Library) tidy(id ID, work func(*History) error) error {
	h, err := l.AcquireID(id)
	if err != nil {
		return err
	}
	defer h.Release()
	release, err := h.claimFree()
	if err != nil {
		return err
	}
	// Other hosts note their uses and pins without a claim, and the pass may have read those long ago.
	if err = cmp.Or(l.ledgerOf(h.key).Refresh(), l.ledgerOf(l.ring.TenantOf(h.key)).Refresh()); err == nil {
		err = work(h)
	}
	release()
	return cmp.Or(err, h.SendChanges())
}

// Expire removes snapshots, given oldest first, and returns those that went, also after a failure. It leaves any that
// has been pinned, mounted or looked up by a request that outlasted BeginExpiry, and with ifUnused all once the history has been used.
func (l *Library) Expire(of *Standing, ids []ID, ifUnused bool) (gone []ID, err error) {
	err = l.tidy(of.ID, func(h *History) error {
		for batch := range slices.Chunk(ids, expiriesPerRecord) {
			went, err := h.expire(of, batch, ifUnused)
			if gone = append(gone, went...); err != nil {
				return err
			}
		}
		return nil
	})
	return gone, err
}

func (h *History) expire(of *Standing, ids []ID, ifUnused bool) (gone []ID, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	spared, err := h.spared()
	if ifUnused && err == nil {
		err = h.checkUnusedLocked(of)
	}
	if err != nil {
		return nil, err
	}
	var going []Snapshot
	for _, id := range ids {
		s, found, err := aliased(h.book, string(id))
		if err != nil {
			return nil, err
		}
		if found && !spared[id] && h.library.consulted.condemn(id) {
			defer h.library.consulted.pardon(id)
			going, gone = append(going, s), append(gone, id)
		}
	}
	if len(going) == 0 {
		return nil, nil
	}
	next := h.nextHead()
	err = h.commitLocked(next, func(tx *catalog.Tx) (err error) {
		for i := 0; i < len(going) && err == nil; i++ {
			err = next.remove(tx, &going[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return gone, nil
}

// ExpireVolume has empty delete from one live volume of a history that is still unused. That does not count as a use,
// as long as isEmpty finds that nobody has written there since.
func (l *Library) ExpireVolume(of *Standing, volume string, empty func(*History) error, isEmpty func(*History) bool) error {
	return l.tidy(of.ID, func(h *History) error {
		h.mu.Lock()
		err := h.checkUnusedLocked(of)
		if h.mu.Unlock(); err != nil {
			return err
		}
		if err := cmp.Or(empty(h), h.seal()); err != nil {
			return err
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		next, expected := h.nextHead(), maps.Clone(of.Volumes)
		if expected[volume] = next.Info.Volumes[volume]; !maps.EqualFunc(next.Info.Volumes, expected, sameTree) || !isEmpty(h) {
			return nil
		}
		next.Info.Changed = of.Changed
		if err := h.commitLocked(next, nil); err != nil {
			l.options.Log.Warn("an expiry counts as a use", "history", h.id, "error", err)
		}
		return nil
	})
}

// RemoveUnused is Remove for a history that is still unused.
func (l *Library) RemoveUnused(of *Standing) error {
	h, err := l.reference(of.ID)
	if err != nil {
		return err
	}
	defer h.unreference()
	release, err := h.claimFree()
	if err != nil {
		return err
	}
	if err = l.ledgerOf(h.key).Refresh(); err == nil { // For the uses on other hosts.
		err = h.markExpiring(of)
	}
	if release(); err != nil {
		return err
	}
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.expiring = false
	}()
	return l.Remove(of.Name)
}

func (h *History) markExpiring(of *Standing) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.acquired.Load() > 0 {
		return ErrUsed
	}
	err := cmp.Or(h.checkOpenLocked(), h.checkUnusedLocked(of))
	h.expiring = err == nil
	return err
}
