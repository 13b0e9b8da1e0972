package client

import (
	"context"
	"net/http"
	"strconv"
)

// Coverage says what a search left out.
type Coverage struct {
	Truncated bool     `json:"truncated" doc:"The search stopped early: at its limit, or because its time ran out."`
	TimedOut  bool     `json:"timed_out"`
	Skipped   []string `json:"skipped" doc:"Up to 32 directories that it could not enter: routes that Loam does not store, and paths of over 4,095 bytes."`
}

// GlobRequest asks for the paths that match a pattern.
type GlobRequest struct {
	Ref     string
	Path    string // The directory to search; the root if empty.
	Pattern string // With *, ?, [a-z], {a,b} and **. It matches the path below Path, unless it starts with a slash.
	Limit   int    // Zero is the daemon's default.
}

// FoundFile is a file that a search found.
type FoundFile struct {
	Path    string `json:"path" doc:"From the root."`
	RawPath []byte `json:"raw_path,omitempty" doc:"The path's bytes, when they are not UTF-8."`
	File
}

// Globbed is the result of Glob.
type Globbed struct {
	Files []FoundFile `json:"files"`
	Coverage
}

// Glob finds files and directories by path, with no mount.
func (c *Client) Glob(ctx context.Context, req GlobRequest) (Globbed, error) {
	query := params("ref", req.Ref, "path", req.Path, "pattern", req.Pattern, "limit", strconv.Itoa(req.Limit))
	return call[Globbed](ctx, c, http.MethodGet, "/files/glob", query, nil)
}

// GrepRequest asks for the lines that match a pattern.
type GrepRequest struct {
	Ref        string
	Path       string // The directory or the file to search; the root if empty.
	Pattern    string // A regular expression in the syntax of package regexp.
	Literal    bool   // Pattern is plain text.
	IgnoreCase bool
	Glob       string // Only files that match this. Without a slash it matches their names.
	Limit      int    // Zero is the daemon's default.
}

// Match is a line that a search found.
type Match struct {
	Path    string `json:"path" doc:"From the root."`
	RawPath []byte `json:"raw_path,omitempty" doc:"The path's bytes, when they are not UTF-8."`
	Line    int64  `json:"line" doc:"Counted from 1."`
	Text    string `json:"text" doc:"Without its ending. Bytes that are not UTF-8 become U+FFFD."`
	Cut     bool   `json:"cut,omitempty" doc:"The line is long, and text has only the part around its first match."`
}

// Grepped is the result of Grep.
type Grepped struct {
	Matches []Match `json:"matches"`
	Coverage
}

// Grep finds lines of text files, with no mount.
func (c *Client) Grep(ctx context.Context, req GrepRequest) (Grepped, error) {
	query := params("ref", req.Ref, "path", req.Path, "pattern", req.Pattern, "glob", req.Glob, "limit", strconv.Itoa(req.Limit),
		"literal", strconv.FormatBool(req.Literal), "ignore_case", strconv.FormatBool(req.IgnoreCase))
	return call[Grepped](ctx, c, http.MethodGet, "/files/grep", query, nil)
}
