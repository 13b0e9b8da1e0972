package artifact

import (
	"cmp"
	"context"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// errNoSuchID is also the answer for an artifact beyond the caller's reach.
var errNoSuchID = fault.NotFound.Errorf("no artifact has that id; give an id from \"loam artifact list\", or a sandbox and a name")

// locate returns the version that want names, and its shelf. An id that comes with a sandbox must be one that it sees.
func (s *Store) locate(ctx context.Context, tenant string, want client.ArtifactRef) (sh shelf, r *record, err error) {
	switch {
	case want.ID != "" && want.Name == "" && want.Version == 0:
		sh, r, err = s.locateID(tenant, want)
	case want.ID != "" || want.Sandbox == "" || want.Name == "":
		err = fault.Usage.Errorf("name an artifact by its id alone, or by sandbox and name with an optional version")
	default:
		err = s.reading(ctx, tenant, want.Sandbox, func(p producer) (err error) {
			sh = p.shelf(scopeOf(want.Name))
			r, err = sh.find(want)
			return err
		})
	}
	if err == nil && want.Approved && !r.Artifact.Approved {
		err = fault.NotFound.Errorf("version %d of %q is not approved; approve it with \"loam artifact approve %s\"", r.Artifact.Version, r.Artifact.Name, r.Artifact.ID)
	}
	return sh, r, err
}

func (s *Store) locateID(tenant string, want client.ArtifactRef) (shelf, *record, error) {
	ledger, err := s.library.OwnerLedger(tenant, snapshot.ID(want.ID))
	if err != nil {
		return shelf{}, nil, errNoSuchID
	}
	r, err := load(ledger, want.ID)
	if r == nil {
		return shelf{}, nil, cmp.Or(err, errNoSuchID)
	}
	sh := shelfOf(ledger, r)
	if want.Sandbox != "" {
		if p, err := s.producerOf(tenant, want.Sandbox); err != nil || p.shelf(r.Artifact.Scope) != sh {
			return shelf{}, nil, cmp.Or(err, errNoSuchID)
		}
	}
	return sh, r, nil
}

// find returns the version that want asks for: with no number the newest, or the newest that is approved.
func (sh shelf) find(want client.ArtifactRef) (*record, error) {
	newest, err := sh.version(want.Name, 0)
	switch {
	case newest == nil:
		return nil, cmp.Or(err, fault.NotFound.Errorf("there is no artifact %.300q; \"loam artifact list\" shows what a sandbox has", want.Name))
	case want.Version != 0:
		r, err := sh.version(want.Name, want.Version)
		if r == nil {
			err = cmp.Or(err, fault.NotFound.Errorf("artifact %q has no version %d; \"loam artifact versions\" lists them", want.Name, want.Version))
		}
		return r, err
	case !want.Approved || newest.Artifact.Approved:
		return newest, nil
	}
	records, err := sh.versions(want.Name)
	for _, r := range slices.Backward(records) {
		if r.Artifact.Approved {
			return r, nil
		}
	}
	return nil, cmp.Or(err, fault.NotFound.Errorf("no version of %q is approved; approve one with \"loam artifact approve\"", want.Name))
}
