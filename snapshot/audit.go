package snapshot

import (
	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/audit"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/ref"
)

func (l *Library) openAudit() (err error) {
	var remote *cluster.Cluster
	if l.remote != nil {
		remote = l.remote.Cluster
	}
	if l.audit, err = audit.Open(l.home, l.ring, remote, l.options.Log); err == nil {
		l.closers = append(l.closers, l.audit.Close)
	}
	return err
}

// Audit returns the record of who did what.
func (l *Library) Audit() *audit.Log { return l.audit }

// auditSnapshot records a snapshot that came of other work, and the one whose place it took. The API records the rest.
func (h *History) auditSnapshot(request Request, made, evicted *Snapshot) {
	name, log := h.Info().Name, h.library.audit
	record := func(action, reason string, s *Snapshot) {
		entry := audit.Entry{Action: action, Outcome: client.Done, Via: client.ViaDaemon, Tenant: log.Owner(name.Tenant, ""), Reason: reason,
			About: audit.Subject{Owner: h.key.Owner, Ref: ref.Ref{Kind: ref.Kind(name.Kind), Name: name.Name}.String(), Snapshot: string(s.ID), Name: s.Name}}
		if request.Limit > 0 { // The sandbox itself caused it.
			entry.Budget = string(h.id)
		}
		log.Record(entry)
	}
	if request.linker == "" && request.Reason != ReasonRequest && request.Reason != ReasonTurn {
		record("snapshot", request.Reason, made)
	}
	if evicted != nil {
		record("remove", "max_snapshots", evicted)
	}
}
