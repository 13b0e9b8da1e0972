package sandbox

import (
	"cmp"
	"errors"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// Tree returns what List does, oldest first, with where each was forked from and what it has merged.
func (m *Manager) Tree(tenant, user string) ([]client.Branch, error) {
	entries, listErr := m.List(tenant, user)
	infos, err := m.library.List(tenant)
	if err = cmp.Or(listErr, err); err != nil {
		return nil, err
	}
	byRef, refs := map[string]snapshot.Info{}, map[snapshot.ID]string{}
	for _, info := range infos {
		if info.Name.Kind != snapshot.Memories {
			byRef[refOf(info.Name).String()], refs[info.ID] = info, refOf(info.Name).String()
		}
	}
	branches := []client.Branch{}
	for _, entry := range entries {
		branch, err := m.describeBranch(entry, byRef[entry.Ref], refs)
		if err == nil {
			branches = append(branches, branch)
		} else if !errors.Is(err, fault.NotFound) { // It was removed just now.
			return nil, err
		}
	}
	slices.SortStableFunc(branches, func(a, b client.Branch) int { return a.Created.Compare(b.Created) })
	return branches, nil
}

func (m *Manager) describeBranch(entry client.Entry, info snapshot.Info, refs map[snapshot.ID]string) (client.Branch, error) {
	branch := client.Branch{Entry: entry, Includes: []string{}}
	gained, err := m.library.Gained(info.ID)
	if err != nil {
		return branch, err
	}
	for _, id := range gained {
		if other, ok := refs[id]; ok {
			branch.Includes = append(branch.Includes, other)
		}
	}
	slices.Sort(branch.Includes)
	if info.Origin == nil {
		return branch, nil
	}
	branch.Parent, branch.ForkPoint = refs[info.Origin.History], string(info.Origin.Snapshot)
	origin, err := m.library.Snapshot(*info.Origin)
	if errors.Is(err, fault.NotFound) {
		return branch, nil
	}
	branch.ForkPoint = cmp.Or(origin.Name, branch.ForkPoint)
	return branch, err
}
