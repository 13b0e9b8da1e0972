package artifact

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

const (
	// promotionPatience is how long expiry waits for a sandbox's promotions, whose cost the sandbox chooses.
	promotionPatience = time.Second
	namesPerRecord    = 256
)

// Awaited returns the snapshots from which a sandbox's turns have outputs left to promote.
func (s *Store) Awaited(sandbox snapshot.Info) (ids []snapshot.ID, err error) {
	p := producer{id: sandbox.ID}
	if p.personal, err = s.library.OwnerLedger(sandbox.Name.Tenant, p.id); err != nil {
		return nil, err
	}
	turns, err := s.unfinished(p)
	for _, t := range turns {
		ids = append(ids, t.Snapshot)
	}
	return ids, err
}

// Undisturbed runs work while nothing promotes from a sandbox, and so nothing pins a snapshot of it.
func (s *Store) Undisturbed(ctx context.Context, sandbox snapshot.ID, work func() error) error {
	patient, cancel := context.WithTimeout(ctx, promotionPatience)
	defer cancel()
	release, err := s.busy.Lock(patient, sandbox)
	if err != nil {
		return cmp.Or(ctx.Err(), fault.Conflict.Errorf("it is promoting"))
	}
	defer release()
	return work()
}

// Series is the versions of one artifact, as retention judges them.
type Series struct {
	// Versions are newest first, and have only what names, dates and approves them.
	Versions []client.Artifact
	// Producer is the sandbox that made the newest.
	Producer snapshot.ID
	shelf    shelf
}

// AllSeries returns every artifact of a user's or a tenant's ledger.
func AllSeries(ledger *snapshot.Ledger) ([]*Series, error) {
	byName := map[string]*Series{}
	err := ledger.Scan(recordTable, "", func(decode func(any) error) error {
		var r record
		if err := decode(&r); err != nil {
			return err
		}
		sh, a := shelfOf(ledger, &r), r.Artifact
		series := cmp.Or(byName[sh.versionGroup(a.Name)], &Series{shelf: sh})
		byName[sh.versionGroup(a.Name)] = series
		at, _ := slices.BinarySearchFunc(series.Versions, a.Version, func(other client.Artifact, version int) int { return version - other.Version })
		if at == 0 {
			series.Producer = r.Source.History
		}
		series.Versions = slices.Insert(series.Versions, at,
			client.Artifact{ID: a.ID, Sandbox: a.Sandbox, Name: a.Name, Scope: a.Scope, Version: a.Version, Time: a.Time, Approved: a.Approved})
		return nil
	})
	var all []*Series
	for _, key := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, byName[key])
	}
	return all, err
}

// Expiry is versions of an artifact that are to go, by id.
type Expiry struct {
	*Series
	IDs map[string]bool
}

// Expire removes versions of one ledger's artifacts, and tells which went. It leaves a version that
// has been approved meanwhile, and all of an artifact whose newest version is no longer the same.
func (s *Store) Expire(ctx context.Context, tenant string, expiries []Expiry, went func(*Series, []int)) error {
	for batch := range slices.Chunk(expiries, namesPerRecord) {
		gone := make([][]int, len(batch))
		err := batch[0].shelf.ledger.Update(func(tx *snapshot.LedgerTx) (err error) {
			for i := 0; i < len(batch) && err == nil; i++ {
				gone[i], err = batch[i].drop(tx)
			}
			return cmp.Or(err, ctx.Err())
		})
		if err != nil {
			return err
		}
		emptied := map[string]bool{}
		for i, e := range batch {
			if len(gone[i]) > 0 {
				went(e.Series, gone[i])
			}
			if newest := e.Versions[0]; len(gone[i]) == len(e.Versions) && newest.Scope == client.ScopeSandbox {
				emptied[newest.Sandbox] = true
			}
		}
		for name := range emptied {
			err := s.with(ctx, tenant, name, func(p producer) error { return s.unreserveIfEmpty(p, "", nil) })
			if err != nil && !errors.Is(err, fault.NotFound) {
				return err
			}
		}
	}
	return nil
}

func (e Expiry) drop(tx *snapshot.LedgerTx) ([]int, error) {
	var now series
	newest := e.Versions[0]
	if _, err := tx.Get(seriesTable, e.shelf.group, newest.Name, &now); now.Newest != newest.ID || err != nil {
		return nil, err
	}
	return e.shelf.drop(tx, newest.Name, func(r *record) bool { return e.IDs[r.Artifact.ID] && !r.Artifact.Approved })
}
