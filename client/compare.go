package client

import (
	"context"
	"net/http"
	"strconv"
)

// Selection narrows a diff or a merge. Its strings may be any bytes.
type Selection struct {
	Paths      []string `json:"paths,omitempty" doc:"Only these, as the sandbox sees them. A shared route counts only if one lies in it."`
	Exclude    []string `json:"exclude,omitempty" doc:"Patterns to leave out, written as in .gitignore."`
	Gitignore  bool     `json:"gitignore,omitempty" doc:"Leave out what .gitignore files do."`
	RawPaths   [][]byte `json:"raw_paths,omitempty" doc:"More paths, which are not UTF-8."`
	RawExclude [][]byte `json:"raw_exclude,omitempty" doc:"More patterns, which are not UTF-8."`
}

func (s Selection) forJSON() Selection {
	s.Paths, s.RawPaths = splitRaw(s.Paths, s.RawPaths)
	s.Exclude, s.RawExclude = splitRaw(s.Exclude, s.RawExclude)
	return s
}

// DiffRequest compares two states, live ones too.
type DiffRequest struct {
	// From is the older state. Empty means To's fork point, or else the snapshot before it.
	From, To string
	Selection
	// Stat counts lines, and Patch gives each change's patch too.
	Stat, Patch bool
}

// Change is a path that differs.
type Change struct {
	Path     string `json:"path"`
	RawPath  []byte `json:"raw_path,omitempty" doc:"The path's bytes, when they are not UTF-8."`
	Kind     string `json:"kind" enum:"added,modified,deleted,renamed"`
	From     string `json:"from,omitempty" doc:"The old path of a renamed file."`
	RawFrom  []byte `json:"raw_from,omitempty"`
	Added    int    `json:"lines_added,omitempty"`
	Removed  int    `json:"lines_removed,omitempty"`
	Patch    string `json:"patch,omitempty" doc:"For git apply."`
	RawPatch []byte `json:"raw_patch,omitempty"`
	Omitted  string `json:"omitted,omitempty" enum:"binary,large,special,git" doc:"Why it has no patch and no line counts."`
}

// Diff is the result of a comparison.
type Diff struct {
	Changes []Change `json:"changes" doc:"In order of path."`
}

// MergeRequest brings what one state changed into a live one.
type MergeRequest struct {
	Source string `json:"source"`
	Target string `json:"target"`
	Base   string `json:"base,omitempty" doc:"Takes the place of the nearest common snapshot."`
	Selection
	DryRun   bool   `json:"dry_run,omitempty"`
	Prefer   string `json:"prefer,omitempty" enum:"source,target" doc:"The side that wins a conflict."`
	Markers  bool   `json:"markers,omitempty" doc:"Keep both sides of a conflict in text, between markers."`
	Memories bool   `json:"memories,omitempty" doc:"Merge the source's forked memories too."`
}

// MergeConflict is a path that both sides changed.
type MergeConflict struct {
	Path      string `json:"path"`
	RawPath   []byte `json:"raw_path,omitempty" doc:"The path's bytes, when they are not UTF-8."`
	Reason    string `json:"reason" enum:"text,content,deleted,renamed,type,attributes,unit"`
	SettledBy string `json:"settled_by,omitempty" enum:"source,target,markers"`
}

// Merged is the result of a merge. Undo is empty after a dry run, and if a conflict stands.
type Merged struct {
	Restored
	Changes   []Change        `json:"changes" doc:"What it did to the target, or would do. A unit is one path."`
	Conflicts []string        `json:"conflicts" doc:"The paths whose conflicts stand. With any, nothing was changed."`
	Details   []MergeConflict `json:"conflict_details" doc:"Every conflict, settled or not."`
	Partial   bool            `json:"partial,omitempty" doc:"Changes of the source were left out, which a later merge can bring."`
}

// Diff lists what differs between two states.
func (c *Client) Diff(ctx context.Context, req DiffRequest) (Diff, error) {
	query := params("from", req.From, "to", req.To,
		"gitignore", strconv.FormatBool(req.Gitignore), "stat", strconv.FormatBool(req.Stat), "patch", strconv.FormatBool(req.Patch))
	add := func(key string, texts []string, raw [][]byte) {
		for _, text := range texts {
			query.Add(key, text)
		}
		for _, bytes := range raw {
			query.Add(key, string(bytes))
		}
	}
	add("path", req.Paths, req.RawPaths)
	add("exclude", req.Exclude, req.RawExclude)
	return call[Diff](ctx, c, http.MethodGet, "/diff", query, nil)
}

// Merge merges three ways, all at once. Conflicts are no error: look at Conflicts.
func (c *Client) Merge(ctx context.Context, req MergeRequest) (Merged, error) {
	req.Selection = req.forJSON()
	return call[Merged](ctx, c, http.MethodPost, "/merge", nil, req)
}
