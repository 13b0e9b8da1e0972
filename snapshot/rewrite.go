package snapshot

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
)

// tableDecision has, by the id of a shared history, the undo snapshot of the last rewrite that took effect on it.
const tableDecision = "decision"

// Rewrite describes a change to live volumes that is made all at once: a restore, a merge or an import.
type Rewrite struct {
	// Reason, Limit and With are those of the undo snapshot's Request.
	Reason string
	Limit  int
	With   map[string]*History
	// Routes are what Edit may change: the history's own volumes, and keys of With.
	Routes []string
	// Edit runs while writes to the routes wait. If it fails nothing changes, and there is no undo snapshot.
	Edit func(*Edit) error
	// Once has Outcome's value noted in the record that decides the rewrite.
	Once    Once
	Outcome func(Rewritten) any

	// spareOpen refuses to replace a file that a process holds.
	spareOpen bool
}

// Rewritten is the result of a rewrite.
type Rewritten struct {
	// Undo holds the state just before.
	Undo Snapshot
	// Shared has the routes of With that were edited.
	Shared []string
	// StillOpen has the paths of the replaced files that a process holds.
	StillOpen []string
}

// Rewrite changes live volumes, mounted or not. When it returns, no open or listing sees the earlier state.
func (h *History) Rewrite(rw Rewrite) (result Rewritten, err error) {
	histories := h.inLockOrder(rw.With)
	release, err := claimAll(histories)
	if err != nil {
		return result, err
	}
	defer release()
	if err := flush(histories); err != nil {
		return result, err
	}
	defer h.dropCompanions()
	e := &Edit{owner: h, with: rw.With, volumes: map[string]*editedVolume{}}
	defer func() { err = errors.Join(err, e.end()) }()
	for _, each := range histories {
		if err := e.begin(each, rw.Routes); err != nil {
			return result, err
		}
	}
	for _, each := range histories {
		each.mu.Lock()
		defer each.mu.Unlock()
	}
	if err := h.checkOpenLocked(); err != nil {
		return result, err
	}
	for _, step := range []func() error{e.holdLocked, func() error { return rw.Edit(e) }, e.plan} {
		if err := step(); err != nil {
			return result, err
		}
	}
	if rw.spareOpen {
		if err := e.checkNoneOpen(); err != nil {
			return result, err
		}
	}
	undo := Request{Reason: rw.Reason, Limit: rw.Limit, With: rw.With, Once: rw.Once.part("undo")}
	// A crash may have come between an earlier attempt's undo snapshot and its decision.
	if _, undo.IfChanged, err = Recall[taken](undo.Once, h); err != nil {
		return result, err
	}
	c, linked, err := h.cutWithLocked(histories, undo)
	if err == nil {
		result.Undo, err = c.snapshot(undo, linked)
	}
	if err != nil {
		return result, err
	}
	e.describe(&result)
	return result, e.commitLocked(*result.Undo.link(), func(tx *catalog.Tx) {
		if rw.Once != "" {
			rw.Once.Note(tx, rw.Outcome(result))
		}
	})
}

// begin starts the replacement of those routes that are volumes of one history.
func (e *Edit) begin(h *History, routes []string) error {
	edited := &editedHistory{History: h}
	e.histories = append(e.histories, edited)
	for _, route := range slices.Compact(slices.Sorted(slices.Values(routes))) {
		if cmp.Or(e.with[route], e.owner) != h {
			continue
		}
		v := &editedVolume{history: edited, route: route, name: route}
		if h != e.owner {
			v.name = "/"
		}
		if v.volume = h.Volume(v.name); v.volume == nil || h != e.owner && len(edited.volumes) > 0 {
			return fault.Conflict.Errorf("%q has no volume of its own: check the routes with loam mount", route)
		}
		var err error
		if v.replacement, err = v.volume.Replace(); err != nil {
			return err
		}
		e.volumes[route], edited.volumes = v, append(edited.volumes, v)
	}
	return nil
}

// holdLocked stops all changes until the switch, so that none falls between it and the undo snapshot.
func (e *Edit) holdLocked() error {
	for _, v := range e.volumes {
		v.replacement.Hold()
	}
	for _, h := range e.histories {
		if len(h.volumes) == 0 {
			continue
		}
		cuts, err := cutLocked(h.History)
		if err == nil {
			err = cuts[h.History].checkpoint()
		}
		h.out = h.library.blobs.NewWriter(h.key)
		for i := 0; err == nil && i < len(h.volumes); i++ {
			v := h.volumes[i]
			if v.live = h.Info().Volumes[v.name]; !v.replacement.Exact {
				v.live, _, err = h.library.store.Clean(h.out, v.live)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plan makes the new states durable, and leaves out the volumes that were not edited.
func (e *Edit) plan() error {
	for _, h := range e.histories {
		if h.out == nil {
			continue
		}
		if err := h.finishWithinQuota(); err != nil {
			return err
		}
		for _, v := range h.changed() {
			var err error
			if *v.next, err = v.replacement.Plan(h.out, *v.next); err != nil {
				return err
			}
		}
		if err := h.out.Commit(); err != nil {
			return err
		}
	}
	return nil
}

func (e *Edit) describe(result *Rewritten) {
	for _, h := range e.histories {
		for _, v := range h.changed() {
			if h.History != e.owner {
				result.Shared = append(result.Shared, v.route)
			}
			for _, open := range v.replacement.StillOpen {
				result.StillOpen = append(result.StillOpen, path.Join(v.route, open))
			}
		}
	}
	slices.Sort(result.StillOpen)
}

// commitLocked has each shared history prepare its part, and then decides for all in the owner's one record.
func (e *Edit) commitLocked(undo Link, note func(*catalog.Tx)) error {
	own := e.histories[0]
	shared := slices.DeleteFunc(slices.Clone(e.histories[1:]), func(h *editedHistory) bool { return len(h.changed()) == 0 })
	for _, h := range shared {
		next := h.nextHead()
		after := h.headAfter()
		next.Descent.Prepared = &prepared{undo, after.Info.Volumes["/"], after.Parent, after.Descent.Merged, after.Descent.Ancestry, after.Descent.Picks}
		if err := h.commitLocked(next, nil); err != nil {
			return err
		}
	}
	err := own.commitLocked(own.headAfter(), func(tx *catalog.Tx) error {
		for _, h := range shared {
			tx.Put(tableDecision, "", string(h.id), undo.Snapshot)
		}
		note(tx)
		return nil
	})
	if err != nil {
		return err
	}
	own.install()
	for _, h := range shared {
		// It is decided, so it holds even if this record fails. The history's next one will carry it.
		next := h.settled(true)
		if err := h.commitLocked(next, nil); err != nil {
			h.library.options.Log.Warn("a rewrite is recorded only with its sandbox", "history", h.id, "error", err)
			h.head.Store(next)
		}
		h.install()
	}
	return nil
}

// settleLocked finishes or forgets a shared history's part in a rewrite that a crash interrupted.
func (h *History) settleLocked() error {
	part := h.head.Load().Descent.Prepared
	if part == nil || h.replica {
		return nil
	}
	var decision ID
	sandbox, err := h.library.reference(part.Undo.History)
	if err == nil {
		_, err = sandbox.Get(tableDecision, "", string(h.id), &decision)
		sandbox.unreference()
	}
	if err != nil && !errors.Is(err, fault.NotFound) {
		return err
	}
	return h.commitLocked(h.settled(decision == part.Undo.Snapshot), nil)
}

// settled returns the head without its prepared part, which has taken effect if it was decided.
func (h *History) settled(decided bool) *head {
	next := h.nextHead()
	part := next.Descent.Prepared
	if next.Descent.Prepared = nil; decided {
		next.Info.Volumes["/"], next.Info.Changed, next.Unsaved = part.State, time.Now(), true
		next.Parent, next.Descent.Merged, next.Descent.Ancestry, next.Descent.Picks = part.Parent, part.Merged, part.Ancestry, part.Picks
	}
	return next
}

func (e *Edit) end() (err error) {
	for _, h := range e.histories {
		if h.out != nil {
			h.out.Abandon()
		}
		for _, v := range h.volumes {
			err = errors.Join(err, v.replacement.End())
		}
	}
	return err
}
