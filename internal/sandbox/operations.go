package sandbox

import (
	"context"
	"errors"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/operation"
	"github.com/loamfs/loam/internal/ref"
)

// Operations returns the ledger of a sandbox's lineage.
func (m *Manager) Operations(tenant string, r ref.Ref) (operation.Ledger, error) {
	if r.Snapshot != "" {
		return operation.Ledger{}, fault.Usage.Errorf("operations never rewind, so a snapshot has none of its own; leave out the @")
	}
	info, err := m.library.Stat(nameOf(tenant, r))
	if err != nil {
		return operation.Ledger{}, explainMissing(err, r)
	}
	return operation.Of(m.library, info)
}

// unsettled returns what an agent that resumes must reconcile. A failure to find
// that out is reported, and does not keep the files from being mounted.
func (m *Manager) unsettled(ctx context.Context, st *state) client.Unsettled {
	var pending []client.Op
	ledger, err := operation.Of(m.library, st.info)
	if err == nil {
		pending, err = ledger.List(client.OpFilter{Pending: true})
	}
	unrecorded, artifactsErr := m.unrecordedArtifacts(ctx, st)
	report := client.Unsettled{PendingOps: orEmpty(pending), UnrecordedArtifacts: orEmpty(unrecorded)}
	if err := errors.Join(err, artifactsErr); err != nil {
		report.Incomplete = err.Error()
	}
	return report
}
