package mcpserver

import (
	"context"

	"github.com/loamfs/loam/client"
)

var promoteTool = tool{"promote", adds, "Publish a file or a directory as the next version of an artifact, which is hashed, immutable, and outlives restores and the sandbox."}

type promoteInput struct {
	Path string            `json:"path" jsonschema:"Such as /outputs/report.pdf. A relative path starts at /workspace."`
	Name string            `json:"name,omitempty" jsonschema:"The default is the path below /outputs, else the base name."`
	Type string            `json:"type,omitempty" jsonschema:"A MIME type. The default follows the name."`
	Meta map[string]string `json:"meta,omitempty" jsonschema:"Notes to keep with it."`
}

type promoteResult struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Version int    `json:"version"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256"`
}

func promote(ctx context.Context, loam *client.Client, in promoteInput) (promoteResult, error) {
	a, err := loam.Promote(ctx, client.PromoteRequest{Sandbox: client.Self, Path: in.Path, Name: in.Name, Type: in.Type, Claims: client.Claims{Meta: in.Meta}})
	return promoteResult{ID: a.ID, Name: a.Name, Version: a.Version, Size: a.Size, SHA256: a.SHA256}, err
}
