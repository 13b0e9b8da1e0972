package artifact

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// Remove removes the version that want gives by number or id, or else all of a name.
func (s *Store) Remove(ctx context.Context, c Caller, want client.ArtifactRef) (client.RemovedArtifact, error) {
	if first, found, err := recall[client.RemovedArtifact](s, c, want, scopeOf(want.Name)); found || err != nil {
		return first, err
	}
	if want.Approved {
		return client.RemovedArtifact{}, fault.Usage.Errorf("approval does not choose what to remove; give a version or an id")
	}
	sh, named, err := s.locate(ctx, c.Tenant, want)
	if err != nil {
		return client.RemovedArtifact{}, err
	}
	removed, all := client.RemovedArtifact{Name: named.Artifact.Name}, want.ID == "" && want.Version == 0
	drop := func(tx *snapshot.LedgerTx) (err error) {
		removed.Versions, err = sh.drop(tx, removed.Name, func(r *record) bool { return all || r.Artifact.ID == named.Artifact.ID })
		if len(removed.Versions) == 0 {
			return cmp.Or(err, errNoSuchID)
		}
		c.Limits.Once.Note(tx, removed)
		return nil
	}
	if named.Artifact.Scope != client.ScopeSandbox {
		err = sh.ledger.Update(drop)
		return removed, err
	}
	err = s.with(ctx, c.Tenant, named.Artifact.Sandbox, func(p producer) error {
		if err := sh.ledger.Update(drop); err != nil {
			return err
		}
		return s.unreserveIfEmpty(p, c.Limits.Once, removed)
	})
	return removed, err
}

// unreserveIfEmpty follows the removal of versions of a sandbox, which the caller holds.
func (s *Store) unreserveIfEmpty(p producer, once snapshot.Once, outcome any) error {
	if empty, err := p.shelf(client.ScopeSandbox).isEmpty(); !empty || err != nil {
		return err
	}
	if _, err := s.library.Find(snapshot.Name{Tenant: p.tenant, Kind: snapshot.Sandbox, Name: p.name}); errors.Is(err, fault.NotFound) {
		if _, err := p.forget(); err != nil {
			return err
		}
	}
	return s.sandboxes.Unreserve(p.tenant, p.name, once, outcome)
}

// Removing calls remove unless an artifact pins what would go. A sandbox's name is freed last, so that a removal that fails midway can be repeated.
func (s *Store) Removing(ctx context.Context, what sandbox.Removal, remove func() error) (versions int, err error) {
	hold := s.with
	if what.WithArtifacts {
		hold = s.holding // What an unfinished turn would publish goes anyway, and may need hours, or room that the disk lacks.
	}
	err = hold(ctx, what.Tenant, what.Sandbox, func(p producer) error {
		if err := p.checkUnpinned(what); err != nil {
			return err
		}
		if what.WithArtifacts {
			if err := s.reserve(p); err != nil {
				return err
			}
		}
		if err := remove(); what.Snapshot != "" || err != nil && (!what.WithArtifacts || !errors.Is(err, fault.NotFound)) {
			return err
		}
		if empty, err := p.shelf(client.ScopeSandbox).isEmpty(); err != nil || !empty && !what.WithArtifacts {
			return err
		}
		if versions, err = p.forget(); err != nil {
			return err
		}
		return s.sandboxes.Unreserve(p.tenant, p.name, what.Once, versions)
	})
	return versions, err
}

func (p producer) checkUnpinned(what sandbox.Removal) error {
	for _, ledger := range []*snapshot.Ledger{p.personal, p.shared} {
		pins, err := ledger.Pins(p.id)
		if err != nil {
			return err
		}
		for _, pin := range slices.DeleteFunc(pins, func(pin snapshot.Pin) bool { return what.Snapshot != "" && pin.Snapshot != what.Snapshot }) {
			r, err := load(ledger, pin.Holder)
			if err != nil {
				return err
			}
			if r != nil && (!what.WithArtifacts || r.Artifact.Scope != client.ScopeSandbox) {
				return fault.Refused.Errorf("the policy pins snapshot %s of %q for version %d of %q; remove that first with \"loam artifact rm %s\"",
					pin.Snapshot, p.name, r.Artifact.Version, r.Artifact.Name, r.Artifact.ID)
			}
		}
	}
	return nil
}

// forget removes what a user's ledger has of a removed sandbox, and returns how many versions that was.
func (p producer) forget() (versions int, err error) {
	sh := p.shelf(client.ScopeSandbox)
	err = sh.ledger.Update(func(tx *snapshot.LedgerTx) error {
		versions = 0 // The update may run again.
		all, err := sh.series()
		if err != nil {
			return err
		}
		for _, each := range all {
			gone, err := sh.drop(tx, each.Name, func(*record) bool { return true })
			if err != nil {
				return err
			}
			versions += len(gone)
			tx.Delete(seriesTable, sh.group, each.Name)
		}
		for _, table := range []string{insideTable, finishedTable} {
			// Most sandboxes have neither, and then there is no record to write.
			if found, err := tx.Get(table, "", string(p.id), new(any)); err != nil {
				return err
			} else if found {
				tx.Delete(table, "", string(p.id))
			}
		}
		return nil
	})
	return versions, err
}
