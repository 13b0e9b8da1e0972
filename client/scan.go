package client

import (
	"context"
	"net/http"
)

// ScanRequest names the state to scan.
type ScanRequest struct {
	Ref string
	// Temporary holds patterns, as for path.Match, for more names of temporary files and directories.
	Temporary []string
}

// Scanned is the result of a scan. The state is clean if Findings is empty.
type Scanned struct {
	Findings  []Finding `json:"findings" doc:"In the order of their paths."`
	More      bool      `json:"more,omitempty" doc:"There are more findings than are listed."`
	Files     int       `json:"files"`
	Bytes     int64     `json:"bytes" doc:"Of those files, without their holes."`
	Unscanned []string  `json:"unscanned" doc:"The routes whose files Loam does not store."`
}

// FindingKind says why a finding matters.
type FindingKind string

// The kinds of finding.
const (
	FindingSecret    FindingKind = "secret"
	FindingRunsCode  FindingKind = "runs_code"
	FindingTemporary FindingKind = "temporary"
)

// Finding is where something was found. It never holds what is there.
type Finding struct {
	Path string      `json:"path" doc:"As the sandbox sees it, or transcript/STREAM. A name that holds a secret reads [redacted]."`
	Line int         `json:"line,omitempty" doc:"From 1. It is left out when the finding is about the whole file or its name."`
	Kind FindingKind `json:"kind" enum:"secret,runs_code,temporary"`
	Rule string      `json:"rule"`
}

// Scan looks for secrets and risky files in a snapshot or a live state. Findings are no error.
func (c *Client) Scan(ctx context.Context, req ScanRequest) (Scanned, error) {
	query := params("ref", req.Ref)
	query["temporary"] = req.Temporary
	return call[Scanned](ctx, c, http.MethodGet, "/scan", query, nil)
}
