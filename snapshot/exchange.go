package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/merge"
	"github.com/loamfs/loam/store"
)

// An exchange has two halves. A host merges the newest agreement into its branch, and
// offers its own changes as the next. The second half alone disturbs no file here.
const tableOffer = "offer" // by name and host: the last offer that became an agreement

const (
	reasonExchange = "sync"
	// exchangeAttempts is how often other hosts may be quicker.
	exchangeAttempts = 20
	conflictsShown   = 10
)

var (
	errBehind = errors.New("another host's offer came first")
	// errDiverged is in a conflict that also keeps the branch's changes from the other hosts.
	errDiverged = errors.New("cannot be merged with another host's changes")
	// Lines that two hosts added to such a file are all kept.
	notes = []string{".md", ".txt", ".jsonl"}
)

type offer struct {
	Made agreement `cbor:"1,keyasint"`
	// Ours is the branch as it was. Made also has what the branch lacked of the agreement before.
	Ours store.State `cbor:"2,keyasint"`
}

func sameTree(a, b store.State) bool { return a.Root.Name == b.Root.Name }

// Glance exchanges a branch for a caller that goes on whatever comes of it. For any other history it does nothing.
func (h *History) Glance() {
	if r := h.library.remote; r != nil && r.Failure() == nil {
		_ = h.exchange(true, "") // Unmerged and RemoteStatus report it.
	}
}

// Unmerged returns why a branch could not be exchanged, or nil.
func (h *History) Unmerged() (problem error) {
	h.tenure.under(func() { problem = h.tenure.unmerged })
	return problem
}

// exchange leaves the branch as it is unless it may merge. A conflict that prefer does not settle changes nothing.
func (h *History) exchange(mayMerge bool, prefer merge.Side) error {
	r, t := h.library.remote, &h.tenure
	if h.Info().Host != r.Self.ID {
		return nil
	}
	if err := r.Lock(&t.exchanging); err != nil {
		return err
	}
	defer t.exchanging.Unlock()
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	err = errBehind
	for attempt := 0; attempt < exchangeAttempts && errors.Is(err, errBehind); attempt++ {
		err = h.tryExchange(mayMerge, prefer)
	}
	if errors.Is(err, errBehind) {
		return fault.Unreachable.Errorf("other hosts keep changing a shared route; try again")
	}
	if (mayMerge || err != nil) && !errors.Is(err, fault.Unreachable) && !errors.Is(err, ErrLost) {
		t.under(func() { t.unmerged = err })
	}
	return err
}

// standing returns the newest agreement, and the newest state that both it and the branch descend from.
func (h *History) standing() (newest agreement, base store.State, err error) {
	ledger, name := h.library.ledgerOf(h.key), h.Info().Name
	group, key := h.library.filing(name)
	if err := ledger.book.Pull(); err != nil {
		return newest, base, err
	}
	// The offer is read first, so that the agreement is at least as new.
	var last offer
	if _, err = ledger.Get(tableOffer, group, key, &last); err == nil {
		_, err = ledger.Get(tableAgreed, string(name.Kind), name.Name, &newest)
	}
	switch merged := cmp.Or(h.head.Load().Descent.Agreed, &agreement{}); {
	case merged.Version >= last.Made.Version:
		base = merged.State
	case merged.Version+1 == last.Made.Version:
		base = last.Made.State // The branch has both of its parts, even if it took the other while the offer was on its way.
	default:
		base = last.Ours
	}
	return newest, base, err
}

func (h *History) tryExchange(mayMerge bool, prefer merge.Side) error {
	newest, base, err := h.standing()
	if err != nil {
		return err
	}
	var unmerged error
	if mayMerge && !sameTree(newest.State, base) {
		if unmerged = h.mergeAgreement(base, newest, prefer); unmerged == nil {
			base = newest.State
		} else if !errors.Is(unmerged, fault.Conflict) {
			return unmerged
		}
	}
	ours, commits, err := h.cleanState()
	if err == nil {
		err = h.offerChanges(base, newest, ours)
	}
	if err == nil || errors.Is(err, fault.Conflict) {
		h.tenure.under(func() { h.tenure.exchanged = commits })
	}
	return cmp.Or(err, unmerged)
}

// cleanState returns the branch as a snapshot would hold it, and a count of records that it covers.
func (h *History) cleanState() (state store.State, commits uint64, err error) {
	if _, err := h.Freeze(); err != nil {
		return state, 0, err
	}
	h.tenure.under(func() { commits = h.tenure.commits })
	state, err = h.library.Clean(h.Info().Volumes[sharedVolume])
	return state, commits, err
}

func (h *History) offerChanges(base store.State, newest agreement, ours store.State) (err error) {
	l, info := h.library, h.Info()
	if newest.Version > 0 {
		if changed, err := diff.Compare(l.View(base), l.View(ours)).AnyChange(""); !changed || err != nil {
			return err
		}
	}
	mine := offer{agreement{newest.Version + 1, ours, info.Settings}, ours}
	if !sameTree(newest.State, base) {
		if mine.Made.State, err = h.mergeAside(base, newest.State, ours); err != nil {
			return err
		}
	}
	// A copy of this home would take the offer for its own. Whichever of the two sends second is fenced.
	if err := h.send(true); err != nil {
		return err
	}
	group, key := l.filing(info.Name)
	return l.ledgerOf(h.key).Update(func(tx *LedgerTx) error {
		var now agreement
		if _, err := tx.Get(tableAgreed, string(info.Name.Kind), info.Name.Name, &now); err != nil || now.Version != newest.Version {
			return cmp.Or(err, errBehind)
		}
		tx.Put(tableAgreed, string(info.Name.Kind), info.Name.Name, mine.Made)
		tx.Put(tableOffer, group, key, mine)
		return nil
	})
}

func (h *History) planMerge(base, theirs, ours store.State, prefer merge.Side) (*merge.Plan, error) {
	l, options := h.library, merge.Options{Scope: diff.Scope{Root: sharedVolume, Tops: []string{""}}, Prefer: prefer, KeepAdded: notes}
	p, err := merge.New(l.View(base), l.View(theirs), l.View(ours), options)
	if err == nil && slices.ContainsFunc(p.Conflicts, func(c merge.Conflict) bool { return c.SettledBy == "" }) {
		err = errUnmerged(h.Info().Name, p.Conflicts)
	}
	return p, err
}

// mergeAside returns the result as a state that no history holds.
func (h *History) mergeAside(base, theirs, ours store.State) (merged store.State, err error) {
	p, err := h.planMerge(base, theirs, ours, "")
	if err != nil {
		return merged, err
	}
	err = h.library.writing(h.key, func(out *cas.Writer) error {
		draft, err := h.library.store.Draft(out, ours)
		if err == nil {
			err = p.Apply(draft, theirs, ours)
		}
		if err == nil {
			merged, err = draft.Finish()
		}
		return err
	})
	return merged, err
}

func (h *History) mergeAgreement(base store.State, newest agreement, prefer merge.Side) error {
	// Planned once before writers are held, since it may wait for the bucket.
	ours, _, err := h.cleanState()
	if err != nil {
		return err
	}
	if p, err := h.planMerge(base, newest.State, ours, prefer); err != nil {
		return err
	} else if p.Empty() {
		h.mu.Lock()
		defer h.mu.Unlock()
		next := h.nextHead()
		next.Descent.Agreed = &newest
		return h.commitLocked(next, nil)
	}
	_, err = h.Rewrite(Rewrite{Reason: reasonExchange, Routes: []string{sharedVolume}, spareOpen: true, Edit: func(e *Edit) error {
		p, err := h.planMerge(base, newest.State, e.Live(sharedVolume), prefer)
		if err != nil {
			return err
		}
		draft, err := e.Draft(sharedVolume)
		if err != nil {
			return err
		}
		e.histories[0].agreed = &newest
		return p.Apply(draft, newest.State, e.Live(sharedVolume))
	}})
	return err
}

func errUnmerged(name Name, conflicts []merge.Conflict) error {
	var paths []string
	for _, conflict := range conflicts {
		paths = append(paths, conflict.Path)
	}
	return fault.Conflict.Errorf("%s %w to %s; keep one side with \"loam sync --prefer local\" or \"--prefer remote\"",
		name, errDiverged, somePaths(paths))
}

// keepUnmerged names the state of a branch that cannot be offered, since only so can other hosts reach it once this one is gone.
func (h *History) keepUnmerged() error {
	_, err := h.Snapshot(Request{Name: fmt.Sprintf("unmerged-%.8s", h.Info().Volumes[sharedVolume].Root.Name), Reason: reasonExchange})
	if errors.Is(err, fault.Conflict) {
		return nil // This state has its name already.
	}
	return err
}

// checkNoneOpen follows plan.
func (e *Edit) checkNoneOpen() error {
	var planned Rewritten
	if e.describe(&planned); len(planned.StillOpen) == 0 {
		return nil
	}
	return fault.Conflict.Errorf("%s cannot take another host's changes to %s, which a process has open; close that, and run \"loam sync\"",
		e.owner.Info().Name, somePaths(planned.StillOpen))
}

func somePaths(paths []string) string {
	var shown []string
	for _, path := range paths[:min(len(paths), conflictsShown)] {
		shown = append(shown, fmt.Sprintf("%.200q", path))
	}
	if len(paths) > len(shown) {
		shown = append(shown, fmt.Sprintf("and %d more", len(paths)-len(shown)))
	}
	return strings.Join(shown, ", ")
}
