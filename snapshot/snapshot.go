package snapshot

import (
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// Request describes a snapshot to make.
type Request struct {
	// Name is empty for an automatic snapshot.
	Name, Reason string
	Labels       map[string]string
	// IfChanged returns the latest snapshot if nothing has changed since. Only a turn with the same labels stands in for a turn.
	IfChanged bool
	// Limit, if above zero, caps the history's snapshots. At the cap a named
	// snapshot is refused, and an automatic one takes the place of the oldest automatic one.
	Limit int
	// With has the shared histories to cut at the same instant, by route path.
	With map[string]*History
	// Once makes a repeated request return the first one's snapshot.
	Once Once
	// Also adds facts to the snapshot's record, even if IfChanged returns an earlier snapshot.
	Also func(*LedgerTx, *Snapshot)

	// linker is the history whose snapshot will link to this one, and capped says that it has a Limit.
	linker ID
	capped bool
}

// Snapshot returns once a snapshot is durable that holds every write that had returned before the call.
func (h *History) Snapshot(request Request) (Snapshot, error) {
	if first, found, err := Recall[taken](request.Once, h); err != nil {
		return Snapshot{}, err
	} else if found {
		s, err := h.Resolve(string(first.ID))
		s.Excluded = first.Excluded
		return s, err
	}
	histories := h.inLockOrder(request.With)
	release, err := claimAll(histories)
	if err != nil {
		return Snapshot{}, err
	}
	defer release()
	if err := flush(histories); err != nil {
		return Snapshot{}, err
	}
	defer h.dropCompanions()
	for _, each := range histories {
		each.mu.Lock()
	}
	defer h.mu.Unlock()
	c, linked, err := h.cutWithLocked(histories, request)
	for _, shared := range histories[1:] {
		shared.mu.Unlock()
	}
	if err != nil {
		return Snapshot{}, err
	}
	return c.snapshot(request, linked)
}

// cutWithLocked cuts the history, and makes the snapshots of the shared ones that it will name.
func (h *History) cutWithLocked(histories []*History, request Request) (*cut, map[string]Snapshot, error) {
	if err := h.admitLocked(request); err != nil {
		return nil, nil, err
	}
	cuts, err := cutLocked(histories...)
	if err != nil {
		return nil, nil, err
	}
	made := map[*History]Snapshot{}
	for _, shared := range histories[1:] {
		companion := Request{Reason: request.Reason, IfChanged: true, linker: h.id, capped: request.Limit > 0}
		if made[shared], err = cuts[shared].snapshot(companion, nil); err != nil {
			return nil, nil, err
		}
	}
	linked := map[string]Snapshot{}
	for route, shared := range request.With {
		linked[route] = made[shared]
	}
	return cuts[h], linked, nil
}

// admitLocked refuses a request before anything is changed.
func (h *History) admitLocked(request Request) error {
	if err := h.checkOpenLocked(); err != nil || request.Name == "" {
		return err
	}
	if request.Name == latest || request.Name == ReasonTurn {
		return fault.Usage.Errorf("%q always means the newest of its kind: choose another name", request.Name)
	}
	if _, err := h.Resolve(request.Name); err == nil {
		return fault.Conflict.Errorf("snapshot %q exists already: choose another name", request.Name)
	} else if !errors.Is(err, fault.NotFound) {
		return err
	}
	if request.Limit > 0 && h.head.Load().Kept >= request.Limit {
		return errAtLimit(request.Limit)
	}
	return nil
}

func (c *cut) snapshot(request Request, linked map[string]Snapshot) (Snapshot, error) {
	h := c.history
	s := Snapshot{
		ID: randomID(), History: h.id, Name: request.Name, Time: c.time, Reason: request.Reason, Labels: request.Labels,
		Volumes: map[string]store.State{}, Linked: map[string]Link{}, Settings: h.Info().Settings,
	}
	h.library.consulted.note(s.ID) // Whatever will link to it has no record yet.
	if request.capped {
		s.For = request.linker
	}
	for route, other := range linked {
		s.Linked[route] = *other.link()
		s.noteExcluded(route, other.Excluded)
	}
	var next *head
	err := h.library.writing(h.key, func(out *cas.Writer) (err error) {
		if next, err = c.seal(out); err != nil {
			return err
		}
		for route, live := range next.Info.Volumes {
			var excluded []string
			if s.Volumes[route], excluded, err = h.library.store.Clean(out, live); err != nil {
				return err
			}
			s.noteExcluded(route, excluded)
		}
		return nil
	})
	if err != nil {
		return Snapshot{}, err
	}
	slices.Sort(s.Excluded)
	if request.IfChanged && !next.Unsaved {
		last, err := h.Resolve(latest)
		if err != nil {
			return last, err
		}
		if last.Excluded = s.Excluded; request.isMetBy(&last) && maps.Equal(last.Linked, s.Linked) {
			return last, h.noteLocked(request, &last)
		}
	}
	if next.Parent != nil {
		s.Parents = []Link{*next.Parent}
	}
	next.Parent, next.Unsaved = s.link(), false
	var evicted *Snapshot
	err = c.commit(next, func(tx *catalog.Tx) (err error) {
		if evicted, err = next.makeRoom(tx, request.Limit, h.spared); err == nil {
			next.add(tx, &s)
			request.note(tx, &s)
		}
		return err
	})
	if err == nil {
		h.auditSnapshot(request, &s, evicted)
	}
	if err == nil && evicted != nil {
		h.evicted = append(h.evicted, evicted)
	}
	return s, err
}

func (r Request) isMetBy(last *Snapshot) bool {
	if r.Reason == ReasonTurn && r.linker == "" {
		return last.Reason == ReasonTurn && maps.Equal(last.Labels, r.Labels)
	}
	return last.For == "" || last.For == r.linker
}

// taken is a snapshot's receipt. It holds no state, so that it keeps no data alive.
type taken struct {
	ID       ID       `cbor:"1,keyasint"`
	Excluded []string `cbor:"2,keyasint,omitempty"`
}

// maxExcludedNoted keeps a receipt within one fact, even with the longest paths.
const maxExcludedNoted = 200

func (r Request) note(tx *LedgerTx, s *Snapshot) {
	r.Once.Note(tx, taken{s.ID, s.Excluded[:min(len(s.Excluded), maxExcludedNoted)]})
	if r.Also != nil {
		r.Also(tx, s)
	}
}

// noteLocked gives a request that an earlier snapshot met a record, if it has anything to note.
func (h *History) noteLocked(request Request, s *Snapshot) error {
	if request.Once == "" && request.Also == nil {
		return nil
	}
	return h.commitLocked(h.nextHead(), func(tx *catalog.Tx) error {
		request.note(tx, s)
		return nil
	})
}

func (s *Snapshot) noteExcluded(route string, paths []string) {
	for _, excluded := range paths {
		s.Excluded = append(s.Excluded, path.Join(route, excluded))
	}
}
