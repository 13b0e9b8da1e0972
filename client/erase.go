package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// ErasureType is the predicate type of an erasure's receipt, whose predicate is an Erasure.
const ErasureType = "https://github.com/loamfs/loam/erasure/v1"

// EraseRequest names a user or the whole tenant, and has either Yes or DryRun.
type EraseRequest struct {
	User        string `json:"user,omitempty"`
	WholeTenant bool   `json:"whole_tenant,omitempty"`
	Yes         bool   `json:"yes,omitempty" doc:"Erase. Nothing can undo it."`
	DryRun      bool   `json:"dry_run,omitempty" doc:"List what would go, and change nothing."`
}

// Erased is the outcome of an erasure, or of a dry run.
type Erased struct {
	Erasure
	Receipt   json.RawMessage `json:"receipt,omitempty" doc:"The other fields, except public_key, as a signed in-toto statement in a DSSE envelope. A dry run has none."`
	PublicKey string          `json:"public_key,omitempty" doc:"The tenant's, in PEM. A tenant that has been erased can no longer export it."`
}

// Erasure says what went, and what was out of reach.
type Erasure struct {
	Tenant    string      `json:"tenant"`
	User      string      `json:"user,omitempty" doc:"Absent for a whole tenant."`
	Owner     string      `json:"owner" doc:"The opaque id by which the audit record still knows the user or the tenant."`
	DryRun    bool        `json:"dry_run"`
	Time      time.Time   `json:"time"`
	Removed   ErasedParts `json:"removed"`
	Unreached []Unreached `json:"unreached"`
}

// ErasedParts is what an erasure removes, as it was just before.
type ErasedParts struct {
	Keys             int              `json:"keys"`
	Mounts           []string         `json:"mounts" doc:"On this host."`
	Refs             []ErasedRef      `json:"refs" doc:"Sandboxes, forks, drives and memories."`
	Artifacts        []ErasedArtifact `json:"artifacts" doc:"The first 10,000 versions."`
	ArtifactVersions int              `json:"artifact_versions"`
	Operations       int              `json:"operations"`
	Packs            int              `json:"packs" doc:"This and the next five are in this host's home."`
	PackBytes        int64            `json:"pack_bytes"`
	CacheBytes       int64            `json:"cache_bytes"`
	Streams          int              `json:"streams"`
	Journals         int              `json:"journals"`
	IndexEntries     int              `json:"index_entries"`
	Objects          int              `json:"objects" doc:"In the bucket, old versions included."`
	ObjectBytes      int64            `json:"object_bytes"`
	Hosts            []string         `json:"hosts" doc:"The other hosts that had a key, and have removed all that they had."`
}

// ErasedRef is a sandbox, a drive or a user's memories.
type ErasedRef struct {
	Ref        string `json:"ref"`
	Snapshots  int    `json:"snapshots"`
	Transcript bool   `json:"transcript"`
}

// ErasedArtifact is one version of an artifact.
type ErasedArtifact struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Version int    `json:"version"`
}

// Unreached is a place that may still hold what was erased.
type Unreached struct {
	Kind   string `json:"kind" doc:"host, container, external_route, export, copy, tenant_drive, tenant_artifact, framework, log or backup."`
	Name   string `json:"name,omitempty" doc:"Absent where Loam can know of no single one."`
	Detail string `json:"detail"`
}

// Erase removes a user, or the whole tenant, from every host and from the bucket. If it fails, asking again finishes it.
func (c *Client) Erase(ctx context.Context, req EraseRequest) (Erased, error) {
	return call[Erased](ctx, c, http.MethodPost, "/erase", nil, req)
}
