package snapshot

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

// A use that changes nothing leaves no record on the history's stream, and any host may make one
// without being its writer. So it is noted on the owner's ledger.
const tableUse = "use" // by history id: a use

const (
	// MaxUseSlack bounds how long a use may go unnoted.
	MaxUseSlack = 6 * time.Hour
	// shownLife is how long the mounts of a host that has fallen silent are believed.
	shownLife = 4 * MaxUseSlack
)

type use struct {
	History ID        `cbor:"1,keyasint"`
	Time    time.Time `cbor:"2,keyasint"`
	// Shown has, by host id, the snapshots that are mounted there.
	Shown map[string]shown `cbor:"3,keyasint,omitempty"`
}

type shown struct {
	Time      time.Time `cbor:"1,keyasint"`
	Snapshots []ID      `cbor:"2,keyasint"`
}

func (h *History) use(from getter) (u use, err error) {
	_, err = from.Get(tableUse, "", string(h.id), &u)
	return u, err
}

// NoteUse records that the history is being used, and tells other hosts which of its snapshots are
// in Use here. It writes nothing if that is known to within slack, or while the bucket cannot be asked.
func (h *History) NoteUse(slack time.Duration) error {
	l, now := h.library, time.Now()
	var host string
	var mounted []ID
	if r := l.remote; r != nil {
		if r.Failure() != nil || r.takingOver.Load() {
			return nil
		}
		host, mounted = r.Self.ID, slices.Compact(slices.Sorted(slices.Values(h.inUseNow())))
	}
	fresh := func(t time.Time) bool { return now.Sub(t).Abs() < slack }
	ledger := l.ledgerOf(h.key)
	known, err := h.use(ledger)
	told := slices.Equal(known.Shown[host].Snapshots, mounted) && (len(mounted) == 0 || fresh(known.Shown[host].Time))
	if err != nil || told && (fresh(known.Time) || fresh(h.Info().Changed)) {
		return err
	}
	return ledger.Update(func(tx *LedgerTx) error {
		before, err := h.use(tx)
		u := use{History: h.id, Time: now, Shown: before.shownBesides(host)}
		if !now.After(before.Time) { // One of the two clocks is wrong. The later time is the safe one, and it must still change.
			u.Time = before.Time.Add(time.Nanosecond)
		}
		if len(mounted) > 0 {
			u.Shown[host] = shown{now, mounted}
		}
		tx.Put(tableUse, "", string(h.id), u)
		return err
	})
}

// shownBesides returns the mounts of the other hosts that are still believed.
func (u use) shownBesides(host string) map[string]shown {
	others := map[string]shown{}
	for other, mounts := range u.Shown {
		if other != host && time.Since(mounts.Time) < shownLife {
			others[other] = mounts
		}
	}
	return others
}

// CheckNotShown refuses a snapshot that another host has mounted, or with no id any snapshot.
func (h *History) CheckNotShown(id ID) error {
	l := h.library
	if l.remote == nil {
		return nil
	}
	u, err := h.use(l.current(h.key))
	for _, mounts := range u.shownBesides(l.remote.Self.ID) {
		if id == "" || slices.Contains(mounts.Snapshots, id) {
			return fault.Conflict.Errorf("another host has mounted the snapshot %s of %s; unmount it there, or if that host is lost wait until %s",
				cmp.Or(id, mounts.Snapshots[0]), h.Info().Name, mounts.Time.Add(shownLife).UTC().Format(time.RFC3339))
		}
	}
	return err
}

// ForgetUses drops what a ledger notes of the histories that have been removed.
func (l *Library) ForgetUses(ledger *Ledger) error {
	uses, err := Facts[use](ledger, tableUse, "")
	var removed []ID
	for i := 0; i < len(uses) && err == nil; i++ {
		if _, err = l.firstHead(ledger.key, uses[i].History); errors.Is(err, fault.NotFound) {
			removed, err = append(removed, uses[i].History), l.Outage()
		}
	}
	if len(removed) == 0 || err != nil {
		return err
	}
	return ledger.Update(func(tx *LedgerTx) error {
		for _, id := range removed[:min(len(removed), expiriesPerRecord)] {
			tx.Delete(tableUse, "", string(id))
		}
		return nil
	})
}
