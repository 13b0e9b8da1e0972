package sandbox

import (
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
)

// maxNoted bounds each list of paths in a receipt, so that it fits in a record even with the longest paths.
const maxNoted = 32

func noted[T any](list []T) []T { return list[:min(len(list), maxNoted)] }

// rewrite changes a live state from outside its mounts, with a snapshot that undoes it.
func (st *state) rewrite(rw snapshot.Rewrite, limits Limits) (result snapshot.Rewritten, err error) {
	for _, path := range rw.Routes {
		if r, ok := routeAt(st.settings.routes(), path); ok && !isOwn(r) {
			if err := st.checkSharedRewrite(r, limits); err != nil {
				return result, err
			}
		}
	}
	if rw.With, err = st.companions(); err != nil {
		return result, err
	}
	rw.Limit, rw.Once = limits.Snapshots, limits.Once
	return st.history.Rewrite(rw)
}

func (st *state) checkSharedRewrite(r policy.Route, limits Limits) error {
	switch {
	case limits.OwnOnly:
		return fault.Refused.Errorf("%s is shared, so a sandbox may not rewind it; do that from the host", r.Path)
	case r.ReadOnly:
		return fault.Refused.Errorf("%q has %s read-only; name the drive or the memories themselves", st.ref, r.Path)
	}
	p, err := st.place(r)
	if err != nil || r.Backend != policy.Drive {
		return err
	}
	m, drive := st.manager, p.history.Info()
	own := m.mountOf(st.info.Name, "")
	if slices.ContainsFunc(m.connections.Writers(drive.ID, rootPath), func(id string) bool { return own == nil || id != own.ID }) {
		return fault.Conflict.Errorf("another sandbox is writing to drive %q; unmount that one first", drive.Name.Name)
	}
	return nil
}

func (st *state) describeRewrite(done snapshot.Rewritten) client.Restored {
	result := client.Restored{Undo: st.ref.At(string(done.Undo.ID)).String(), StillOpen: orEmpty(done.StillOpen), RawStillOpen: rawList(done.StillOpen)}
	for _, path := range done.Shared {
		if path != policy.Workspace {
			result.UndoShared = append(result.UndoShared, path)
		}
	}
	return result
}

// receiptOfRewrite is describeRewrite, cut to what a record holds.
func (st *state) receiptOfRewrite(done snapshot.Rewritten) client.Restored {
	done.StillOpen = noted(done.StillOpen)
	return st.describeRewrite(done)
}
