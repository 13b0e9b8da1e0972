package snapshot

import (
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/fault"
)

// Inherited narrows an ancestry of the history to the snapshots that one volume came down from without a
// merge: the history's own, and its origins' for as long as each fork began with that volume as it was.
func (h *History) Inherited(all Ancestry, volume string) (Ancestry, error) {
	line := all.of(h.id)
	for fork := h.head.Load(); fork.Info.Origin != nil && len(line) < maxStrands; {
		link, point := *fork.Info.Origin, fork.Descent.ForkPoint
		origin, from, err := h.library.headAndSnapshot(link)
		if errors.Is(err, fault.NotFound) {
			if fork.Info.ID == h.id && point.Exact { // Base lets the fork point stand in for it.
				line = append(line, Strand{History: link.History, First: point.Number, Last: point.Number})
			}
			break
		} else if err != nil {
			return nil, err
		}
		if files, ok := from.Volumes[volume]; !ok || files.Root.Name != point.Volumes[volume].Root.Name {
			break
		}
		fork, line = origin, append(line, from.Ancestry.of(link.History)...)
	}
	return line, nil
}

func (a Ancestry) of(history ID) Ancestry {
	return slices.DeleteFunc(slices.Clone(a), func(s Strand) bool { return s.History != history })
}

func (l *Library) headAndSnapshot(link Link) (*head, Snapshot, error) {
	h, err := l.reference(link.History)
	if err != nil {
		return nil, Snapshot{}, err
	}
	defer h.unreference()
	s, err := h.Resolve(string(link.Snapshot))
	return h.head.Load(), s, err
}
