package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Scope says who sees an artifact.
type Scope string

// The scopes. The name of a user's artifact starts with "user:", and a tenant's with "tenant:".
const (
	ScopeSandbox Scope = "sandbox"
	ScopeUser    Scope = "user"
	ScopeTenant  Scope = "tenant"
)

// Claims are what a caller says of how an artifact came about. Loam signs that they were said.
type Claims struct {
	Model  string            `json:"model,omitempty"`
	Tools  map[string]string `json:"tools,omitempty" doc:"Versions, by name."`
	Meta   map[string]string `json:"meta,omitempty"`
	Inputs []string          `json:"inputs,omitempty" doc:"Each an artifact's id, a path in the sandbox, REF:PATH or REF. Loam records their hashes."`
}

// PromoteRequest publishes a file or a directory of a sandbox as the next version of an artifact.
type PromoteRequest struct {
	Sandbox string `json:"sandbox" doc:"SANDBOX or SANDBOX@SNAPSHOT."`
	Path    string `json:"path" doc:"As the sandbox sees it."`
	Name    string `json:"name,omitempty" doc:"The default is the path below /outputs, else the base name."`
	Scope   Scope  `json:"scope,omitempty" enum:"sandbox,user,tenant" doc:"The default follows the name's prefix."`
	Type    string `json:"type,omitempty" doc:"A MIME type. The default follows the name's extension, else the content."`
	Claims
}

// SaveRequest publishes bytes as the next version of an artifact.
type SaveRequest struct {
	Sandbox string
	Name    string
	Scope   Scope
	Type    string
	Claims
	Content io.Reader
}

// Artifact is one immutable version of a named output.
type Artifact struct {
	ID        string            `json:"id"`
	Sandbox   string            `json:"sandbox" doc:"The one that made it."`
	User      string            `json:"user,omitempty" doc:"Whose sandbox that was. A sandbox is told only of its own user."`
	Name      string            `json:"name" doc:"With user: or tenant: before it in those scopes."`
	Scope     Scope             `json:"scope" enum:"sandbox,user,tenant"`
	Version   int               `json:"version"`
	Size      int64             `json:"size"`
	BLAKE3    string            `json:"blake3"`
	SHA256    string            `json:"sha256"`
	Type      string            `json:"type"`
	Directory bool              `json:"directory,omitempty" doc:"Its bytes, size and hashes are those of a tar file."`
	Snapshot  string            `json:"snapshot,omitempty" doc:"The id of the one that it came from."`
	Path      string            `json:"path,omitempty" doc:"Where it was in the sandbox."`
	Meta      map[string]string `json:"meta,omitempty"`
	Time      time.Time         `json:"time"`
	Approved  bool              `json:"approved"`
}

// ArtifactDetail is an artifact with all that is known of it.
type ArtifactDetail struct {
	Artifact
	Provenance Provenance      `json:"provenance"`
	Proof      json.RawMessage `json:"proof" doc:"The provenance as a signed in-toto statement in a DSSE envelope."`
	Files      []ArtifactFile  `json:"files,omitempty" doc:"The manifest of a directory."`
}

// ArtifactFile is a regular file in a directory that was promoted.
type ArtifactFile struct {
	Path    string `json:"path"`
	RawPath []byte `json:"raw_path,omitempty" doc:"The path's bytes, when they are not UTF-8."`
	Size    int64  `json:"size"`
	BLAKE3  string `json:"blake3"`
	SHA256  string `json:"sha256"`
}

// ArtifactRef names a version of an artifact: by ID alone, or by Sandbox and Name.
type ArtifactRef struct {
	ID       string `json:"id,omitempty" doc:"In place of the sandbox, the name and the version."`
	Sandbox  string `json:"sandbox,omitempty"`
	Name     string `json:"name,omitempty"`
	Version  int    `json:"version,omitempty" minimum:"1" doc:"The default is the newest."`
	Approved bool   `json:"approved,omitempty" doc:"Only an approved version."`
}

// ArtifactFilter chooses the artifacts that a sandbox sees, or else those of a user and all that user's sandboxes.
type ArtifactFilter struct {
	Sandbox string
	User    string
}

// PublicKey checks what a tenant signed. It is the same on every host.
type PublicKey struct {
	ID  string `json:"key_id"`
	PEM string `json:"public_key"`
}

func (r ArtifactRef) query() url.Values {
	query := params("id", r.ID, "sandbox", r.Sandbox, "name", r.Name)
	if r.Version != 0 {
		query.Set("version", strconv.Itoa(r.Version))
	}
	if r.Approved {
		query.Set("approved", "true")
	}
	return query
}

// Promote returns once the artifact would survive a power loss.
func (c *Client) Promote(ctx context.Context, req PromoteRequest) (Artifact, error) {
	return call[Artifact](ctx, c, http.MethodPost, "/artifacts", nil, req)
}

// SaveArtifact is Promote for bytes that are in no sandbox's files.
func (c *Client) SaveArtifact(ctx context.Context, req SaveRequest) (Artifact, error) {
	query := params("sandbox", req.Sandbox, "name", req.Name, "scope", string(req.Scope), "type", req.Type, "model", req.Model)
	query["input"] = req.Inputs
	for param, pairs := range map[string]map[string]string{"meta": req.Meta, "tool": req.Tools} {
		for _, key := range slices.Sorted(maps.Keys(pairs)) {
			if strings.Contains(key, "=") {
				return Artifact{}, &Error{Code: Usage, Message: fmt.Sprintf("the key %.140q holds \"=\"; choose another", key)}
			}
			query.Add(param, key+"="+pairs[key])
		}
	}
	return post[Artifact](ctx, c, "/artifacts/content", query, req.Content)
}

// ListArtifacts returns the newest version of each artifact.
func (c *Client) ListArtifacts(ctx context.Context, filter ArtifactFilter) ([]Artifact, error) {
	return call[[]Artifact](ctx, c, http.MethodGet, "/artifacts", params("sandbox", filter.Sandbox, "user", filter.User), nil)
}

// ArtifactVersions returns the versions of an artifact, oldest first.
func (c *Client) ArtifactVersions(ctx context.Context, ref ArtifactRef) ([]Artifact, error) {
	return call[[]Artifact](ctx, c, http.MethodGet, "/artifacts/versions", ref.query(), nil)
}

// ShowArtifact returns a version with its provenance.
func (c *Client) ShowArtifact(ctx context.Context, ref ArtifactRef) (ArtifactDetail, error) {
	return call[ArtifactDetail](ctx, c, http.MethodGet, "/artifacts/detail", ref.query(), nil)
}

// ReadArtifact streams an artifact's bytes. The caller closes it.
func (c *Client) ReadArtifact(ctx context.Context, ref ArtifactRef) (io.ReadCloser, error) {
	return c.download(ctx, "/artifacts/content", ref.query())
}

// ReadBundle streams a tar file with an artifact's bytes and its proof. The caller closes it.
func (c *Client) ReadBundle(ctx context.Context, ref ArtifactRef) (io.ReadCloser, error) {
	return c.download(ctx, "/artifacts/bundle", ref.query())
}

// VerifyArtifact has the daemon check a version's signature and hash its bytes again. A mismatch is Damaged.
func (c *Client) VerifyArtifact(ctx context.Context, ref ArtifactRef) (Artifact, error) {
	return call[Artifact](ctx, c, http.MethodGet, "/artifacts/verification", ref.query(), nil)
}

// ApproveArtifact marks a version as approved.
func (c *Client) ApproveArtifact(ctx context.Context, ref ArtifactRef) (Artifact, error) {
	return call[Artifact](ctx, c, http.MethodPost, "/artifacts/approval", nil, ref)
}

// RemovedArtifact says which versions of an artifact went.
type RemovedArtifact struct {
	Name     string `json:"name"`
	Versions []int  `json:"versions"`
}

// RemoveArtifact removes the version that ref gives by number or id, or else all. No number is used again.
func (c *Client) RemoveArtifact(ctx context.Context, ref ArtifactRef) (RemovedArtifact, error) {
	return call[RemovedArtifact](ctx, c, http.MethodDelete, "/artifacts", ref.query(), nil)
}

// PublicKey returns the key that checks the tenant's proofs.
func (c *Client) PublicKey(ctx context.Context) (PublicKey, error) {
	return call[PublicKey](ctx, c, http.MethodGet, "/key", nil, nil)
}
