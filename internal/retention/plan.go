package retention

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// baseDepth is how far merge bases are followed. A merge that finds several joins them, which takes their own
// bases and no more. Going on would keep every merge of two sandboxes that take turns.
const baseDepth = 2

// A state, live or saved, is reduced to what it needs of other snapshots.
type state struct {
	history  snapshot.ID
	ancestry snapshot.Ancestry
	// bases are needed to merge it, and parts to mount, restore or fork it.
	bases, parts []snapshot.Link
	drives       policy.Routes
}

func newState(history snapshot.ID, ancestry snapshot.Ancestry, picks []snapshot.Pick, reliance sandbox.Reliance) state {
	s := state{history: history, ancestry: ancestry, drives: reliance.Drives}
	for _, pick := range picks {
		s.bases = append(s.bases, pick.From)
	}
	if reliance.Memories != nil {
		s.bases = append(s.bases, *reliance.Memories)
	}
	return s
}

type saved struct {
	state
	id           snapshot.ID
	number       uint64
	name, reason string
	kept         bool
}

func (s *saved) goes() bool { return !s.kept }

type history struct {
	*snapshot.Standing
	live      state
	snapshots []*saved // newest first
	unused    time.Duration
	// lapsed says that a rule's expire_after has passed, and withheld that something is due but another host holds it.
	mounted, named, lapsed, withheld bool
	// forks counts those made of it, and heirs the others whose live state or kept snapshots descend from it.
	forks, heirs int
}

func newHistory(standing *snapshot.Standing, log []snapshot.Snapshot) (*history, error) {
	settings := standing.Settings
	reliance, err := sandbox.RelianceOf(settings)
	h := &history{Standing: standing, live: newState(standing.ID, standing.Ancestry, standing.Picks, reliance)}
	if h.Origin != nil {
		h.live.bases = append(h.live.bases, *h.Origin)
	}
	for _, snap := range log {
		if !bytes.Equal(snap.Settings, settings) && err == nil {
			settings = snap.Settings
			reliance, err = sandbox.RelianceOf(settings)
		}
		s := &saved{state: newState(h.ID, snap.Ancestry, snap.Picks, reliance), id: snap.ID, number: snap.Number, name: snap.Name, reason: snap.Reason}
		for _, link := range snap.Linked {
			s.parts = append(s.parts, link)
		}
		h.snapshots = append(h.snapshots, s)
	}
	return h, err
}

// checkDispensable says why an idle sandbox must stay.
func (h *history) checkDispensable() error {
	switch {
	case h.named:
		return fault.Refused.Errorf("it is idle, but has a named snapshot")
	case len(h.Spared) > 0:
		return fault.Refused.Errorf("it is idle, but a snapshot of it is pinned or mounted")
	case h.forks > 0:
		return fault.Refused.Errorf("it is idle, but has forks")
	case h.heirs > 1:
		return fault.Refused.Errorf("it is idle, but holds a merge base of other sandboxes")
	}
	return nil
}

// A plan is a tenant's histories. Each snapshot that it does not keep may go.
type plan struct {
	histories map[snapshot.ID]*history
	snapshots map[snapshot.ID]*saved
	drives    map[string]*history
	// reach has, by history and first snapshot, the longest strand of any state that is kept.
	reach map[snapshot.ID]map[uint64]uint64
}

func newPlan() plan {
	return plan{map[snapshot.ID]*history{}, map[snapshot.ID]*saved{}, map[string]*history{}, map[snapshot.ID]map[uint64]uint64{}}
}

func (p plan) add(h *history) {
	if p.histories[h.ID] = h; h.Name.Kind == snapshot.Drive {
		p.drives[h.Name.Name] = h
	}
	for _, s := range h.snapshots {
		p.snapshots[s.id] = s
	}
}

// keepNeeded adds what the live states, the kept snapshots and the policy's own routes need.
func (p plan) keepNeeded(routes policy.Routes) {
	wanted := []*state{{drives: routes}}
	for _, h := range p.histories {
		wanted = append(wanted, &h.live)
		p.countDependents(h)
		for _, s := range h.snapshots {
			if s.goes() && h.Elsewhere != "" {
				s.kept, h.withheld = true, true
			}
			if s.kept {
				wanted = append(wanted, &s.state)
			}
		}
	}
	p.keepFor(wanted)
}

func (p plan) countDependents(h *history) {
	if h.Origin != nil && p.histories[h.Origin.History] != nil {
		p.histories[h.Origin.History].forks++
	}
	others := map[snapshot.ID]bool{}
	note := func(ancestry snapshot.Ancestry) {
		for _, strand := range ancestry {
			others[strand.History] = true
		}
	}
	note(h.Ancestry)
	for _, s := range h.snapshots {
		if s.kept {
			note(s.ancestry)
		}
	}
	for id := range others {
		if other := p.histories[id]; other != nil && other != h {
			other.heirs++
		}
	}
}

// reprieve keeps the snapshots of a history that were to go and did not, with what they need.
func (p plan) reprieve(h *history, gone []snapshot.ID) {
	var stayed []*state
	for _, id := range gone {
		delete(p.snapshots, id)
	}
	for _, s := range h.snapshots {
		stayed = keep(stayed, p.snapshots[s.id])
	}
	p.keepFor(stayed)
}

func (p plan) keepFor(states []*state) {
	states = p.withParts(states)
	for _, s := range states {
		for _, strand := range s.ancestry {
			if p.reach[strand.History] == nil {
				p.reach[strand.History] = map[uint64]uint64{}
			}
			p.reach[strand.History][strand.First] = max(p.reach[strand.History][strand.First], strand.Last)
		}
	}
	for range baseDepth {
		var bases []*state
		for _, s := range states {
			bases = p.keepBases(bases, s)
		}
		states = p.withParts(bases)
	}
}

// keep adds a snapshot to a list, unless it is gone or kept already.
func keep(list []*state, s *saved) []*state {
	if s == nil || s.kept {
		return list
	}
	s.kept = true
	return append(list, &s.state)
}

func (p plan) withParts(states []*state) []*state {
	for i := 0; i < len(states); i++ {
		s := states[i]
		for _, link := range s.parts {
			states = keep(states, p.snapshots[link.Snapshot])
		}
		for _, route := range s.drives {
			if name, selector := route.Drive(); route.Backend == policy.Drive && selector != "" && p.drives[name] != nil {
				for _, selected := range p.drives[name].selectedBy(selector) {
					states = keep(states, selected)
				}
			}
		}
	}
	return states
}

// selectedBy returns the snapshots that must stay for a selector to mean what it does.
// Only the policy can give one that counts back, since a request's is stored as an id.
func (h *history) selectedBy(selector string) (selected []*saved) {
	from, count, _ := strings.Cut(selector, "~")
	steps, _ := strconv.Atoi(count)
	for _, s := range h.snapshots {
		if string(s.id) == selector || s.name == selector || from == "latest" || from == snapshot.ReasonTurn && s.reason == from {
			if selected = append(selected, s); len(selected) > steps {
				break
			}
		}
	}
	return selected
}

// keepBases keeps what a merge with a state could start from: the end of each strand of its ancestry.
// Within its own history that is where a restore went back to, which matters only while some state goes on from there.
func (p plan) keepBases(list []*state, s *state) []*state {
	for _, link := range s.bases {
		list = keep(list, p.snapshots[link.Snapshot])
	}
	for _, strand := range s.ancestry {
		if h := p.histories[strand.History]; h != nil && (h.ID != s.history || p.goesOn(strand)) {
			if i, found := slices.BinarySearchFunc(h.snapshots, strand.Last, func(s *saved, number uint64) int { return cmp.Compare(number, s.number) }); found {
				list = keep(list, h.snapshots[i])
			}
		}
	}
	return list
}

func (p plan) goesOn(strand snapshot.Strand) bool {
	for first, last := range p.reach[strand.History] {
		if first <= strand.Last && strand.Last < last {
			return true
		}
	}
	return false
}
