package artifact

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// List returns the newest version of each artifact that a sandbox sees, or that a user and the user's sandboxes have.
func (s *Store) List(ctx context.Context, c Caller, filter client.ArtifactFilter) (list []client.Artifact, err error) {
	var records []*record
	switch {
	case (filter.Sandbox == "") == (filter.User == ""):
		err = fault.Usage.Errorf("name either a sandbox or a user whose artifacts to list")
	case filter.User == "":
		records, err = s.newest(ctx, c.Tenant, filter.Sandbox, client.ScopeSandbox, client.ScopeUser, client.ScopeTenant)
	default:
		records, err = s.newestOfUser(ctx, c.Tenant, filter.User)
	}
	list = s.describeAll(c, records)
	sortByName(list)
	return list, err
}

func sortByName(list []client.Artifact) {
	slices.SortFunc(list, func(a, b client.Artifact) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Sandbox, b.Sandbox))
	})
}

func (s *Store) newest(ctx context.Context, tenant, name string, scopes ...client.Scope) (records []*record, err error) {
	err = s.reading(ctx, tenant, name, func(p producer) error {
		for _, scope := range scopes {
			more, err := p.shelf(scope).newest()
			if err != nil {
				return err
			}
			records = append(records, more...)
		}
		return nil
	})
	return records, err
}

func (s *Store) newestOfUser(ctx context.Context, tenant, user string) ([]*record, error) {
	ledger := s.library.FindLedger(tenant, user)
	if err := ref.CheckUser(user); err != nil || ledger == nil {
		return nil, err
	}
	// A sandbox may have its first artifacts in a turn that is not finished, and so no reservation yet.
	living, livingErr := s.library.List(tenant)
	reserved, reservedErr := s.sandboxes.Reservations(tenant, ledger)
	records, err := producer{personal: ledger}.shelf(client.ScopeUser).newest()
	if err := cmp.Or(livingErr, reservedErr, err); err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, info := range living {
		if info.Name.Kind == snapshot.Sandbox && info.User == user {
			names[info.Name.Name] = true
		}
	}
	for _, name := range reserved {
		names[name] = true
	}
	for name := range names {
		more, err := s.newest(ctx, tenant, name, client.ScopeSandbox)
		if err != nil && !errors.Is(err, fault.NotFound) { // It may have been removed meanwhile.
			return nil, err
		}
		records = append(records, more...)
	}
	return records, nil
}

// Versions returns the versions of the artifact that want names, oldest first.
func (s *Store) Versions(ctx context.Context, c Caller, want client.ArtifactRef) ([]client.Artifact, error) {
	sh, r, err := s.locate(ctx, c.Tenant, want)
	if err != nil {
		return nil, err
	}
	records, err := sh.versions(r.Artifact.Name)
	return s.describeAll(c, slices.DeleteFunc(records, func(r *record) bool {
		return want.Approved && !r.Artifact.Approved || want.Version != 0 && r.Artifact.Version != want.Version
	})), err
}

// Unrecorded returns, of each name, the last version that a sandbox made, if the transcript has not grown
// since. A turn saved its artifacts together with the transcript, so those count only once it is undone.
func (s *Store) Unrecorded(ctx context.Context, tenant, name string, at sandbox.Source) (list []client.Artifact, err error) {
	position, err := at.TranscriptPosition()
	if err != nil {
		return nil, err
	}
	recorded := func(r *record) bool {
		return r.Position < position || r.Position == position && r.Turn != "" && at.DescendsFrom(r.Source.Snapshot, r.Number)
	}
	err = s.reading(ctx, tenant, name, func(p producer) error {
		if outage := s.library.Outage(); outage != nil {
			if turns, err := s.unfinished(p); len(turns) > 0 || err != nil {
				return outage
			}
		}
		for _, ledger := range []*snapshot.Ledger{p.personal, p.shared} {
			ids, err := snapshot.Facts[string](ledger, madeTable, string(p.id))
			if err != nil {
				return err
			}
			records, err := loadAll(ledger, ids)
			if err != nil {
				return err
			}
			list = append(list, s.describeAll(Caller{Tenant: tenant}, slices.DeleteFunc(records, recorded))...)
		}
		return nil
	})
	sortByName(list)
	return list, err
}
