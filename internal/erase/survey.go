package erase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/operation"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// maxListed bounds the artifacts in a receipt, and the unreached names of each kind.
const maxListed = 10_000

// The actions of the audit record that hand out a whole tree or an artifact, and those that may copy one without any descent to show it.
var (
	exportActions = []string{"export", "get-artifact", "get-bundle"}
	copyActions   = []string{"create-drive", "restore", "merge"}
)

// survey lists an estate.
func (e *Eraser) survey(ctx context.Context, tenant, user string, estate *snapshot.Estate) (plan, error) {
	p := plan{Owners: estate.Owners, Key: estate.SigningKey, Erasure: client.Erasure{Tenant: tenant, User: user, Owner: estate.Owners[0].String()}}
	holders, err := e.Library.Holders(estate.Owners)
	for _, holder := range holders {
		p.Holders = append(p.Holders, holder.Host)
	}
	if err == nil {
		p.Erasure.Removed, err = e.parts(ctx, tenant, user, estate)
	}
	if err == nil {
		p.Erasure.Unreached, err = e.unreached(ctx, tenant, user, estate)
	}
	return p, err
}

func (e *Eraser) parts(ctx context.Context, tenant, user string, estate *snapshot.Estate) (client.ErasedParts, error) {
	f, err := e.Library.FootprintOf(ctx, estate.Owners)
	parts := client.ErasedParts{
		Keys: len(estate.Owners), Mounts: []string{}, Refs: []client.ErasedRef{}, Artifacts: []client.ErasedArtifact{},
		Packs: f.Packs, PackBytes: f.PackBytes, CacheBytes: f.CacheBytes, Streams: f.Streams, Journals: f.Journals,
		IndexEntries: f.IndexEntries, Objects: f.Objects, ObjectBytes: f.ObjectBytes,
	}
	for _, mount := range e.Sandboxes.Mounts(tenant) {
		if name := mount.Sandbox; user == "" || mount.User == user {
			if mount.Snapshot != "" {
				name += "@" + mount.Snapshot
			}
			parts.Mounts = append(parts.Mounts, name)
		}
	}
	for _, h := range estate.Histories {
		_, transcript := h.Volumes[snapshot.TranscriptVolume]
		parts.Refs = append(parts.Refs, client.ErasedRef{Ref: sandbox.RefOf(h.Name), Snapshots: h.Snapshots, Transcript: transcript})
	}
	slices.SortFunc(parts.Refs, func(a, b client.ErasedRef) int { return cmp.Compare(a.Ref, b.Ref) })
	for _, ledger := range estate.Ledgers {
		versions, artifactErr := artifact.OnLedger(ledger, nil)
		operations, operationErr := operation.Count(ledger)
		if !errors.Is(operationErr, fault.Damaged) {
			err = cmp.Or(err, artifactErr, operationErr)
		}
		parts.ArtifactVersions, parts.Operations = parts.ArtifactVersions+len(versions), parts.Operations+operations
		for _, a := range versions[:min(len(versions), maxListed-len(parts.Artifacts))] {
			parts.Artifacts = append(parts.Artifacts, client.ErasedArtifact{ID: a.ID, Name: a.Name, Version: a.Version})
		}
	}
	slices.SortFunc(parts.Artifacts, func(a, b client.ErasedArtifact) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version), cmp.Compare(a.ID, b.ID))
	})
	return parts, err
}

// unreached lists all but the hosts.
func (e *Eraser) unreached(ctx context.Context, tenant, user string, estate *snapshot.Estate) (all []client.Unreached, err error) {
	add := func(kind, detail string, names ...string) {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		for _, name := range names[:min(len(names), maxListed)] {
			all = append(all, client.Unreached{Kind: kind, Name: name, Detail: detail})
		}
		if len(names) > maxListed {
			all = append(all, client.Unreached{Kind: kind, Detail: fmt.Sprintf("and %d more", len(names)-maxListed)})
		}
	}
	external, shared, err := e.Sandboxes.Reach(estate)
	if err != nil {
		return nil, err
	}
	exports, heirs, err := e.audited(ctx, tenant, user)
	if err != nil {
		return nil, err
	}
	add("container", "a process of that sandbox still has this shared route, and can write to it until it is stopped", e.Sandboxes.Lingering(estate)...)
	add("external_route", "Loam does not own what a sandbox read or wrote there", external...)
	var promoted []string
	for _, heir := range estate.Heirs {
		heirs = append(heirs, sandbox.RefOf(heir.Name))
	}
	add("copy", "it was forked, merged or restored from what is erased, and is another owner's", heirs...)
	add("tenant_drive", "the user's sandboxes could write to it, and it is the tenant's", shared...)
	if user != "" && !estate.Erased {
		versions, err := artifact.OnLedger(e.Library.FindLedger(tenant, ""), estate.Has)
		if err != nil {
			return nil, err
		}
		for _, a := range versions {
			promoted = append(promoted, fmt.Sprintf("%s version %d (%s)", a.Name, a.Version, a.ID))
		}
	}
	add("tenant_artifact", "the user's sandbox promoted it to the tenant; \"loam artifact rm\" removes it", promoted...)
	add("export", "the audit record shows that it left Loam", exports...)
	add("export", "whatever was read through a mount, ls, cat or the file API, and exports that the audit record no longer has", "")
	add("framework", "an agent framework may keep its own copy of a transcript", "")
	add("log", "a log that the daemon does not keep itself, such as the journal, may name a damaged file, a directory or a key of an s3 route", "")
	add("backup", "a backup of a home or of the bucket from before this has the wrapped key, and can be read with the master key", "")
	return all, err
}

// audited returns what left Loam, and the other owners' refs that were filled from the user's. It makes do with the part of the record that can be read.
func (e *Eraser) audited(ctx context.Context, tenant, user string) (exports, copies []string, err error) {
	err = e.Library.Audit().List(ctx, tenant, client.AuditFilter{User: user, Actions: slices.Concat(exportActions, copyActions)}, func(r *client.AuditRecord) error {
		switch {
		case r.Outcome != client.Done && r.Outcome != client.Interrupted || r.Erased:
		case slices.Contains(exportActions, r.Action):
			exports = append(exports, fmt.Sprintf("%s at %s", cmp.Or(r.Name, r.Ref), r.Time.UTC().Format(time.RFC3339)))
		case user != "" && r.User != user && r.Ref != "":
			copies = append(copies, r.Ref)
		}
		return nil
	})
	if errors.Is(err, fault.Damaged) {
		err = nil
	}
	return exports, copies, err
}
