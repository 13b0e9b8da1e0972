package mcpserver

import (
	"context"

	"github.com/loamfs/loam/client"
)

// maxPatchBytes bounds the patches of one result together.
const maxPatchBytes = 64 << 10

var diffTool = tool{"diff", reads, "List the files that differ between two snapshots of this sandbox, or between one and the present files."}

type diffInput struct {
	From      string   `json:"from,omitempty" jsonschema:"The older snapshot: a name, an id, latest or latest~N. The default is where this sandbox was forked, or else the snapshot before to."`
	To        string   `json:"to,omitempty" jsonschema:"The newer snapshot. The default is the present files."`
	Paths     []string `json:"paths,omitempty" jsonschema:"Only these files and directories."`
	Gitignore bool     `json:"gitignore,omitempty" jsonschema:"Leave out what .gitignore files do."`
	Patch     bool     `json:"patch,omitempty" jsonschema:"Show the changed lines too."`
}

type change struct {
	Path    string `json:"path"`
	Kind    string `json:"kind" jsonschema:"added, modified, deleted or renamed."`
	From    string `json:"from,omitempty" jsonschema:"The old path of a renamed file."`
	Patch   string `json:"patch,omitempty"`
	Omitted string `json:"omitted,omitempty" jsonschema:"Why it has no patch. With budget, the result had no room for it."`
}

type diffResult struct {
	Changes []change `json:"changes"`
	More    int      `json:"more" jsonschema:"How many changes are not listed. Name paths to see them."`
}

func compare(ctx context.Context, loam *client.Client, in diffInput) (diffResult, error) {
	req := client.DiffRequest{To: at(in.To), Selection: client.Selection{Paths: in.Paths, Gitignore: in.Gitignore}, Patch: in.Patch}
	if in.From != "" {
		req.From = at(in.From)
	}
	diff, err := loam.Diff(ctx, req)
	result, room := diffResult{Changes: []change{}, More: max(0, len(diff.Changes)-maxListed)}, maxPatchBytes
	for _, c := range first(diff.Changes, maxListed) {
		if len(c.Patch) > room {
			c.Patch, c.Omitted = "", "budget"
		}
		room -= len(c.Patch)
		result.Changes = append(result.Changes, change{Path: c.Path, Kind: c.Kind, From: c.From, Patch: c.Patch, Omitted: c.Omitted})
	}
	return result, err
}
