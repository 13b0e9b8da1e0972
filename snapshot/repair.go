package snapshot

import (
	"context"
	"errors"
	"fmt"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
)

// damagedDir has the copies of journals that a repair has cut short.
const damagedDir = "damaged"

// repair mends streams and journals, and then rebuilds the index. What it cannot mend, the check after it reports.
func (l *Library) repair(ctx context.Context) (repairs []Problem, err error) {
	// A tenant's histories are seen only once its ledger is sound, so each repair calls for another look.
	for again, rewritten := true, map[string]bool{}; again; {
		streamsSound := true
		again = false
		_, err = l.survey(ctx, func(held *holding) error {
			if file := l.index.Path(held.stream); held.failure != nil && held.book != nil {
				if rewritten[file] || held.book.Rewrite() != nil {
					streamsSound = false
					return nil
				}
				again, rewritten[file] = true, true
				repairs = append(repairs, Problem{File: file, Detail: "it was damaged, and has been written again from the index with nothing lost"})
			}
			for route, named := range held.journals {
				if errors.Is(named.failure, fault.Damaged) {
					outcome, err := held.history.repairJournal(route)
					if err != nil {
						return err
					}
					detail := fmt.Sprintf("%v; %s of %s %q %s", named.failure, route, held.name.Kind, held.name.Name, outcome)
					repairs = append(repairs, Problem{File: l.journals.Path(""), Detail: detail})
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		// Otherwise the index may have the only copy of some facts.
		if !again && streamsSound {
			l.index.Reset()
			repairs = append(repairs, Problem{File: l.home.Path("index"), Detail: "it has been rebuilt"})
		}
	}
	return repairs, nil
}

func (h *History) repairJournal(route string) (outcome string, err error) {
	if h.Volume(route) != nil {
		return "has been sealed from memory with nothing lost", h.seal()
	}
	copies, err := h.library.home.Sub(damagedDir)
	if err != nil {
		return "", err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	err = journal.Salvage(h.library.journals, copies, h.volumeID(route), h.key, h.head.Load().Journals[route])
	return "has LOST its changes from that point on, whose files are now in " + copies.Path(""), err
}

func refiledIn(audit *cas.Audit) (repairs []Problem) {
	for file, flaw := range audit.Flaws {
		if flaw.Misfiled > 0 {
			repairs = append(repairs, Problem{File: file, Detail: fmt.Sprintf("%d of its blobs have been stored again with nothing lost", flaw.Misfiled)})
		}
	}
	return repairs
}
