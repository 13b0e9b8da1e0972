package artifact

import (
	"context"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/store"
)

// Fill puts the artifact of a manifest's entry into a volume: a file as it is, and a directory unpacked.
func (s *Store) Fill(ctx context.Context, tenant, user string, entry policy.Entry, volume *store.Volume, at string) error {
	r, err := s.locateEntry(ctx, tenant, user, entry)
	if err != nil {
		return err
	}
	files := s.library.View(r.Content)
	attr, err := files.Resolve(contentPath, false)
	switch {
	case err != nil:
		return err
	case r.Artifact.Directory:
		return fill.Tar(volume, at, files.Reader(attr))
	}
	return fill.File(volume, at, files.Reader(attr), attr.Mode&0o777)
}

// locateEntry reads an id, SANDBOX/NAME, or a name in the scope of the new sandbox's user or tenant.
func (s *Store) locateEntry(ctx context.Context, tenant, user string, entry policy.Entry) (*record, error) {
	want := client.ArtifactRef{Name: entry.Artifact, Version: entry.Version}
	if scope := scopeOf(want.Name); scope != client.ScopeSandbox {
		p := producer{personal: s.library.FindLedger(tenant, user), shared: s.library.FindLedger(tenant, "")}
		if p.shelf(scope).ledger == nil {
			return nil, fault.NotFound.Errorf("the %s has no artifacts; check the name", scope)
		}
		return p.shelf(scope).find(want)
	}
	if end := strings.IndexAny(want.Name, "/:"); end >= 0 {
		want.Sandbox, want.Name = want.Name[:end], want.Name[end+1:]
	} else {
		want.ID, want.Name = want.Name, ""
	}
	_, r, err := s.locate(ctx, tenant, want)
	return r, err
}
