package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"
)

// PromoteRequest publishes a file of a sandbox as the next version of an artifact.
type PromoteRequest struct {
	Sandbox string            `json:"sandbox" doc:"SANDBOX or SANDBOX@SNAPSHOT."`
	Path    string            `json:"path" doc:"As the sandbox sees it."`
	Name    string            `json:"name,omitempty" doc:"The default is the path below /outputs, else the base name."`
	Type    string            `json:"type,omitempty" doc:"A MIME type. The default follows the name's extension."`
	Meta    map[string]string `json:"meta,omitempty"`
}

// Artifact is one immutable version of a named output.
type Artifact struct {
	ID      string            `json:"id"`
	Sandbox string            `json:"sandbox"`
	Name    string            `json:"name"`
	Version int               `json:"version"`
	Size    int64             `json:"size"`
	BLAKE3  string            `json:"blake3"`
	SHA256  string            `json:"sha256"`
	Type    string            `json:"type"`
	Path    string            `json:"path" doc:"Where it was in the sandbox."`
	Meta    map[string]string `json:"meta,omitempty"`
	Time    time.Time         `json:"time"`
}

// ArtifactRef names a version of an artifact: by ID alone, or by Sandbox and Name.
type ArtifactRef struct {
	ID      string
	Sandbox string
	Name    string
	Version int // Zero is the newest.
}

// Promote returns once the artifact would survive a power loss.
func (c *Client) Promote(ctx context.Context, req PromoteRequest) (Artifact, error) {
	return call[Artifact](ctx, c, http.MethodPost, "/artifacts", nil, req)
}

// ListArtifacts returns the newest version of each artifact of a sandbox, or of all a user's sandboxes.
func (c *Client) ListArtifacts(ctx context.Context, sandbox, user string) ([]Artifact, error) {
	return call[[]Artifact](ctx, c, http.MethodGet, "/artifacts", params("sandbox", sandbox, "user", user), nil)
}

// ReadArtifact streams an artifact's bytes. The caller closes it.
func (c *Client) ReadArtifact(ctx context.Context, ref ArtifactRef) (io.ReadCloser, error) {
	query := params("id", ref.ID, "sandbox", ref.Sandbox, "name", ref.Name)
	if ref.Version != 0 {
		query.Set("version", strconv.Itoa(ref.Version))
	}
	return c.download(ctx, "/artifacts/content", query)
}
