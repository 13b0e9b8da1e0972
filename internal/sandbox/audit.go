package sandbox

import (
	"cmp"
	"errors"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/audit"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// OwnerOf returns whose r is, or was if its artifacts reserve its name; or zero. It does not ask the bucket.
func (m *Manager) OwnerOf(tenant string, r ref.Ref) keys.Owner {
	if log := m.library.Audit(); r.Kind == ref.Memories {
		if whole := log.Owner(tenant, r.WholeUser().Name); whole != 0 && r.Snapshot != "" {
			return whole
		}
		return log.Owner(tenant, r.Name)
	}
	reserved := snapshot.Box{ID: m.library.LastSeenID(nameOf(tenant, r))}
	if ledger := m.library.LastSeen(tenant); ledger != nil && reserved.ID == "" && r.Kind == ref.Sandbox {
		_, _ = ledger.Get(reservations, "", r.Name, &reserved) // Whoever needs it meets any failure again.
	}
	return reserved.ID.Owner()
}

// CatchUp makes OwnerOf know a name that another host gave, before a removal makes that impossible.
func (m *Manager) CatchUp(tenant string, r ref.Ref) {
	_, _ = m.library.Find(nameOf(tenant, r)) // The removal meets any failure again.
}

// SandboxOfRun returns what a run holds, or "".
func (m *Manager) SandboxOfRun(tenant, id string) string {
	if r := m.findRun(id); r != nil && r.mount.Name.Tenant == tenant {
		return r.mount.ref().String()
	}
	return ""
}

// Recorder precedes an act on a sandbox that does not come through the API. What it returns records the outcome.
func (m *Manager) Recorder(via client.Via, action, tenant, name, reason string) func(error) {
	log, r := m.library.Audit(), ref.Ref{Kind: ref.Sandbox, Name: name}
	before := m.OwnerOf(tenant, r) // The act may remove the name.
	return func(err error) {
		entry := audit.Entry{Action: action, Outcome: client.Done, Via: via, Tenant: log.Owner(tenant, ""), Reason: reason,
			About: audit.Subject{Owner: cmp.Or(m.OwnerOf(tenant, r), before), Ref: name}}
		if err != nil {
			entry.Outcome = string(fault.KindOf(err))
		}
		if errors.Is(err, fault.Refused) {
			entry.Reason = err.Error()
		}
		log.Record(entry)
	}
}
