package sandbox

import (
	"cmp"
	"slices"

	"github.com/loamfs/loam/snapshot"
)

// With a remote, each host has its own branch of the memories and of any other shared volume.

// branches returns the shared histories of a live state.
func (st *state) branches() map[string]*snapshot.History {
	if !st.manager.library.HasRemote() || st.snapshot != nil {
		return nil
	}
	with, _ := st.companions() // Whoever needs them meets the failure again.
	return with
}

// glance exchanges them with other hosts, as far as that can be done now.
func (st *state) glance() {
	for _, h := range st.branches() {
		h.Glance()
	}
}

// Glance exchanges a live source's shared volumes with other hosts, and says what kept any from it.
func (s Source) Glance() (unmerged []string) {
	s.st.glance()
	return s.st.unmerged()
}

// unmerged says what keeps them from being exchanged.
func (st *state) unmerged() (problems []string) {
	for _, h := range st.branches() {
		if problem := h.Unmerged(); problem != nil {
			problems = append(problems, problem.Error())
		}
	}
	slices.Sort(problems)
	return problems
}

// moveToBranchWith makes st another host's branch that has a named snapshot, or else returns missing.
func (st *state) moveToBranchWith(selector string, missing error) (snapshot.Snapshot, error) {
	named, err := st.history.NamedElsewhere()
	i := slices.IndexFunc(named, func(s snapshot.Snapshot) bool { return s.Name == selector || string(s.ID) == selector })
	if i < 0 {
		return snapshot.Snapshot{}, cmp.Or(err, missing)
	}
	h, err := st.manager.library.AcquireID(named[i].History)
	if err == nil {
		st.history, st.info, st.acquired = h, h.Info(), append(st.acquired, h)
	}
	return named[i], err
}

// withOtherBranches adds their named snapshots to a log.
func (st *state) withOtherBranches(log []snapshot.Snapshot) ([]snapshot.Snapshot, error) {
	named, err := st.history.NamedElsewhere()
	if len(named) > 0 {
		log = append(log, named...)
		slices.SortStableFunc(log, func(a, b snapshot.Snapshot) int { return b.Time.Compare(a.Time) })
	}
	return log, err
}
