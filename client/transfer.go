package client

import (
	"context"
	"io"
)

// ImportRequest unpacks an archive into a live state, mounted or not.
type ImportRequest struct {
	Ref string
	// Path is a directory as the sandbox sees it. It is made if it is missing.
	Path string
	// Archive is a tar stream: plain, or compressed with gzip or zstd.
	Archive io.Reader
}

// Imported is the result of an import.
type Imported struct {
	Restored
	Entries int      `json:"entries" doc:"How many the archive had."`
	Changed int      `json:"changed" doc:"How many of them differed from what was there."`
	Bytes   int64    `json:"bytes" doc:"The size of its files."`
	Kept    []string `json:"kept" doc:"Files that were not replaced, because the policy excludes them and so no undo could bring them back."`
	RawKept [][]byte `json:"raw_kept,omitempty" doc:"The bytes of each, when any is not UTF-8."`
}

// ExportRequest reads a tree of any state.
type ExportRequest struct {
	Ref string
	// Path is as the sandbox sees it. The default is the root, with every stored route.
	Path string
	// Sockets includes them, in a form that only Import understands.
	Sockets bool
}

// Import applies the whole archive or none of it. Names that it does not have stay as they are.
func (c *Client) Import(ctx context.Context, req ImportRequest) (Imported, error) {
	return post[Imported](ctx, c, "/import", params("ref", req.Ref, "path", req.Path), req.Archive)
}

// Export streams a tree, as it is at one instant, as a plain tar archive. The caller closes it.
func (c *Client) Export(ctx context.Context, req ExportRequest) (io.ReadCloser, error) {
	query := params("ref", req.Ref, "path", req.Path)
	if req.Sockets {
		query.Set("sockets", "true")
	}
	return c.download(ctx, "/export", query)
}
