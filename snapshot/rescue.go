package snapshot

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

const (
	maxFenced = 1000
	// maxStem leaves room in a name for what a rescue adds.
	maxStem = 100
)

// ErrLost is in the failure of a history that another host has taken over.
var ErrLost = errors.New("what was not sent from here is kept as a fork")

// Fenced tells that another host took a history over, and where the work went that this one had not sent.
// Fork is zero if there was none.
type Fenced struct {
	Name, Fork Name
	By         string
	Time       time.Time
	told       bool
	owner      *keys.Key
}

func (f *Fenced) err() error {
	return fault.Conflict.Errorf("host %q took over %s; %w: %s", f.By, f.Name, ErrLost, f.Fork)
}

func (h *History) errLost(by cluster.Stamp) error {
	return fault.Conflict.Errorf("host %q took over %s; %w, which \"loam status\" will name if there is any", by.Writer.Name, h.Info().Name, ErrLost)
}

// TellFenced returns, once, the news that histories were taken over.
func (l *Library) TellFenced(wanted func(Name) bool) (err error) {
	if l.remote == nil {
		return nil
	}
	l.remote.mu.Lock()
	defer l.remote.mu.Unlock()
	for _, fenced := range l.remote.fenced {
		if !fenced.told && wanted(fenced.Name) {
			fenced.told, err = true, errors.Join(err, fenced.err())
		}
	}
	return err
}

// Lost returns the histories that other hosts have taken over, and whose work is yet to be kept.
func (l *Library) Lost() (ids []ID) {
	for _, h := range l.remote.tendedNow() {
		h.tenure.under(func() {
			if h.tenure.lostTo != nil {
				ids = append(ids, h.id)
			}
		})
	}
	return ids
}

// rescue moves a lost history's unsent work to a fork, once it has no writers, and makes it a
// replica. It needs sending. It returns ErrLost unless nothing was left to send.
func (h *History) rescue() error {
	l, t := h.library, &h.tenure
	var by cluster.Stamp
	var inUse bool
	t.under(func() { by, inUse = *t.lostTo, t.writers > 0 })
	if inUse {
		return h.errLost(by)
	}
	if err := h.seal(); err != nil {
		return err
	}
	facts, unsent, err := h.book.Unsent()
	if unsent && err == nil {
		unsent, err = h.hasWork(facts)
	}
	if err != nil {
		return err
	}
	removed, err := h.isRemoved()
	if err != nil {
		return err
	}
	fenced := &Fenced{Name: h.Info().Name, By: by.Writer.Name, Time: time.Now(), told: !unsent, owner: h.key}
	if unsent {
		if fenced.Fork, err = h.keepAsFork(facts, by, removed); err != nil {
			return fmt.Errorf("host %q has taken over, and the unsent work cannot be kept as a fork yet: %w", fenced.By, err)
		}
	}
	if err := h.revert(removed); err != nil {
		return err
	}
	l.options.Log.Warn("another host took over a history", "history", h.id, "forked", unsent)
	l.remote.mu.Lock()
	defer l.remote.mu.Unlock()
	if l.remote.fenced = append(l.remote.fenced[max(0, len(l.remote.fenced)-maxFenced+1):], fenced); !unsent {
		return nil
	}
	return fenced.err()
}

// hasWork reports false for unsent records that only removed automatic snapshots, or saved what a takeover found.
// A fork of those would have nothing new, and might lack files that this host never read.
func (h *History) hasWork(unsent catalog.Facts) (bool, error) {
	snapshots, err := (&holding{facts: unsent}).snapshots()
	if err != nil || slices.ContainsFunc(snapshots, func(s Snapshot) bool { return s.Reason != reasonTakeover }) {
		return true, err
	}
	sent, err := h.book.Sent()
	if err == nil {
		snapshots, err = (&holding{facts: sent}).snapshots()
	}
	if err != nil || slices.ContainsFunc(snapshots, func(s Snapshot) bool { return s.Name != "" && unsent.Deleted(tableAlias, "", string(s.ID)) }) {
		return true, err
	}
	before, err := h.headIn(sent)
	if errors.Is(err, fault.NotFound) {
		return true, nil
	}
	now := h.Info()
	return !maps.EqualFunc(before.Info.Volumes, now.Volumes, sameTree) || !bytes.Equal(before.Info.Settings, now.Settings), err
}

// revert forgets a history that has been removed, whose stream may be gone too.
func (h *History) revert(removed bool) error {
	t := &h.tenure
	t.changing.Lock()
	defer t.changing.Unlock()
	if err := h.removeJournals(); err != nil {
		return err
	}
	if removed {
		t.under(func() { t.held, t.lostTo = false, nil })
		return errors.Join(h.become(h.head.Load(), false), h.book.Destroy())
	}
	if err := h.book.Revert(); err != nil {
		return err
	}
	t.under(func() { t.held, t.lostTo = false, nil })
	if err := h.adoptStamp(); !errors.Is(err, fault.NotFound) { // The other host may have removed it.
		return err
	}
	return nil
}

// keepAsFork copies the live state and the unsent snapshots. The same work always gets the same name, so it can be repeated.
func (h *History) keepAsFork(unsent catalog.Facts, takeover cluster.Stamp, removed bool) (Name, error) {
	l, info := h.library, h.Info()
	snapshots, err := (&holding{facts: unsent}).snapshots()
	if err != nil {
		return Name{}, err
	}
	encoded, err := catalog.Marshal([]any{l.remote.Self.ID, info})
	if err != nil {
		return Name{}, err
	}
	digest, name := h.key.Hash(encoded), info.Name
	if l.isBranched(name) {
		name.Kind, name.Name = Drive, "shared"
	}
	name.Name = name.Name[:min(len(name.Name), maxStem)] + ".unsent-" + hex.EncodeToString(digest[:4])

	spec := Spec{Name: name, User: info.User, Lineage: info.Lineage, Settings: info.Settings, Volumes: info.Volumes}
	if !removed {
		spec.rescuedFrom, err = h.recoveredBy(takeover)
	}
	if spec.rescuedFrom == nil && err == nil {
		spec.rescuedFrom, err = h.lastSent(snapshots)
	}
	if err != nil {
		return name, err
	}
	if spec.rescuedFrom != nil {
		spec.Origin = spec.rescuedFrom.link()
	}
	l.Ask() // An earlier attempt may have made it.
	if _, err = l.find(name); errors.Is(err, fault.NotFound) {
		err = l.createRescued(spec)
	}
	if err != nil || len(snapshots) == 0 {
		return name, err
	}
	fork, err := l.Acquire(name)
	if err != nil {
		return name, err
	}
	defer fork.Release()
	fork.tenure.under(func() { fork.tenure.partial = true })
	defer fork.tenure.under(func() { fork.tenure.partial = false })
	return name, cmp.Or(fork.inheritSnapshots(snapshots), fork.send(false))
}

// createRescued does without a fork point that has been collected, if the fork is whole then. Nothing could ever mend that one.
func (l *Library) createRescued(spec Spec) (err error) {
	alone, partial := spec, spec
	alone.Origin, alone.rescuedFrom, partial.partial = nil, nil, true
	for _, each := range []Spec{spec, alone, partial} {
		if err = l.Create(each); !errors.Is(err, errCollected) {
			break
		}
	}
	return err
}

// inheritSnapshots makes another history's snapshots this one's, under their ids and names.
func (h *History) inheritSnapshots(snapshots []Snapshot) error {
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range snapshots {
		if _, err := h.Resolve(string(s.ID)); !errors.Is(err, fault.NotFound) {
			if err != nil {
				return err
			}
			continue
		}
		next := h.nextHead()
		if s.History, s.Parents, s.For = h.id, nil, ""; next.Parent != nil {
			s.Parents = []Link{*next.Parent}
		}
		next.Parent = s.link()
		if err := h.commitLocked(next, func(tx *catalog.Tx) error { next.add(tx, &s); return nil }); err != nil {
			return err
		}
	}
	return nil
}
