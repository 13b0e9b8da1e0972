package mcpserver

import (
	"cmp"
	"context"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

const defaultHistory = 20

var (
	snapshotTool = tool{"snapshot", adds, "Save the state of this sandbox's files, to compare with or restore later."}
	historyTool  = tool{"history", reads, "List this sandbox's snapshots, newest first."}
	restoreTool  = tool{"restore", replaces, "Rewind this sandbox's files to a snapshot. The state just before is saved, so this can be undone. " +
		"Shared memories, promoted artifacts and the conversation stay as they are."}
)

type snapshotInput struct {
	Name   string            `json:"name,omitempty" jsonschema:"Letters, digits, dots, dashes and underscores. A snapshot with no name may expire."`
	Labels map[string]string `json:"labels,omitempty" jsonschema:"Notes by which history can find it."`
}

type snapshot struct {
	ID     string            `json:"id"`
	Name   string            `json:"name,omitempty"`
	Time   time.Time         `json:"time"`
	Reason string            `json:"reason" jsonschema:"What took it."`
	Labels map[string]string `json:"labels,omitempty"`
}

func describe(s client.Snapshot) snapshot {
	return snapshot{ID: s.ID, Name: s.Name, Time: s.Time, Reason: s.Reason, Labels: s.Labels}
}

type snapshotResult struct {
	snapshot
	Excluded []string `json:"excluded,omitempty" jsonschema:"Paths that the policy keeps out of snapshots."`
}

func takeSnapshot(ctx context.Context, loam *client.Client, in snapshotInput) (snapshotResult, error) {
	taken, err := loam.Snapshot(ctx, client.SnapshotRequest{Ref: client.Self, Name: in.Name, Labels: in.Labels})
	return snapshotResult{describe(taken.Snapshot), first(taken.Excluded, maxListed)}, err
}

type historyInput struct {
	Paths  []string          `json:"paths,omitempty" jsonschema:"Only snapshots that changed something at or below one of these."`
	Labels map[string]string `json:"labels,omitempty" jsonschema:"Only snapshots that have these."`
	Skip   uint              `json:"skip,omitempty" jsonschema:"How many of the newest to leave out."`
	Limit  uint              `json:"limit,omitempty" jsonschema:"The default is 20, and the most is 200."`
}

type historyResult struct {
	Snapshots []snapshot `json:"snapshots"`
	More      int        `json:"more" jsonschema:"How many older ones there are."`
}

func listHistory(ctx context.Context, loam *client.Client, in historyInput) (historyResult, error) {
	log, err := loam.Log(ctx, client.LogRequest{Ref: client.Self, Labels: in.Labels, Paths: in.Paths})
	log = log[min(in.Skip, uint(len(log))):]
	result := historyResult{Snapshots: []snapshot{}}
	for _, s := range first(log, int(min(cmp.Or(in.Limit, defaultHistory), maxListed))) {
		result.Snapshots = append(result.Snapshots, describe(s))
	}
	result.More = len(log) - len(result.Snapshots)
	return result, err
}

type restoreInput struct {
	Snapshot string   `json:"snapshot" jsonschema:"A name, an id, latest, or latest~N for the Nth before that."`
	Paths    []string `json:"paths,omitempty" jsonschema:"Restore only these. The default is everything."`
}

type restoreResult struct {
	Undo      string   `json:"undo" jsonschema:"The snapshot to restore to undo this."`
	StillOpen []string `json:"still_open,omitempty" jsonschema:"Replaced files whose old content a running process still has."`
}

func restore(ctx context.Context, loam *client.Client, in restoreInput) (restoreResult, error) {
	if in.Snapshot == "" {
		return restoreResult{}, fault.Usage.Errorf("the snapshot is empty; give a name or an id that history lists")
	}
	// The caller is in mid-conversation, and would append its next entry to a transcript that lacks this call.
	restored, err := loam.Restore(ctx, client.RestoreRequest{Ref: at(in.Snapshot), Paths: in.Paths, KeepTranscript: true})
	if err != nil {
		return restoreResult{}, err
	}
	undo, err := ref.Parse(restored.Undo)
	return restoreResult{undo.Snapshot, first(restored.StillOpen, maxListed)}, err
}
