package client

import (
	"context"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"
)

// SnapshotRequest takes a snapshot.
type SnapshotRequest struct {
	Ref       string            `json:"ref"`
	Name      string            `json:"name,omitempty" doc:"Without one the snapshot is automatic."`
	Labels    map[string]string `json:"labels,omitempty"`
	IfChanged bool              `json:"if_changed,omitempty" doc:"Return the latest snapshot if nothing changed since. A name or labels always make a new one."`
	Wait      Wait              `json:"wait,omitempty" enum:"local,remote" doc:"With remote, return once the bucket has the snapshot."`
}

// Snapshot is an immutable state of a sandbox, a drive or a user's memories.
type Snapshot struct {
	ID       string            `json:"id"`
	Name     string            `json:"name" doc:"Empty for an automatic snapshot."`
	Ref      string            `json:"ref"`
	Time     time.Time         `json:"time"`
	Reason   string            `json:"reason" doc:"What took it, such as request, unmount, idle or fork."`
	Labels   map[string]string `json:"labels,omitempty"`
	External []string          `json:"external,omitempty" doc:"Routes that were there and whose content Loam does not hold."`
}

// Taken is a snapshot that was just taken.
type Taken struct {
	Snapshot
	Excluded []string `json:"excluded" doc:"Paths that the policy kept out of it."`
}

// ForkRequest forks a sandbox or a drive, from a snapshot or from the live state.
type ForkRequest struct {
	Ref      string       `json:"ref"`
	Name     string       `json:"name"`
	User     string       `json:"user,omitempty" doc:"Gives the fork to this user, which copies the data."`
	Count    int          `json:"count,omitempty" doc:"Takes the next free names of NAME-1, NAME-2 and so on."`
	Memories MemoriesMode `json:"memories,omitempty" enum:"shared,ro,fork"`
}

// Forked is the result of a fork.
type Forked struct {
	Names    []string `json:"names"`
	From     string   `json:"from" doc:"The ref of the snapshot that the forks start from."`
	Excluded []string `json:"excluded" doc:"Paths that the policy kept out of the forks."`
}

// RestoreRequest rewinds a sandbox, a drive or a user's memories in place.
type RestoreRequest struct {
	Ref  string `json:"ref" doc:"With @SNAPSHOT, unless into is given."`
	Into string `json:"into,omitempty" doc:"The live state that adopts ref's. The default is ref's own."`
	// Paths may be any bytes: Restore moves those that are not UTF-8 to RawPaths.
	Paths          []string `json:"paths,omitempty" doc:"Restore only these, as the sandbox sees them."`
	RawPaths       [][]byte `json:"raw_paths,omitempty" doc:"More paths, which are not UTF-8."`
	Memories       bool     `json:"memories,omitempty" doc:"With into: merge what the fork's memories learned."`
	KeepTranscript bool     `json:"keep_transcript,omitempty" doc:"Leave the transcript as it is."`
}

// Restored is the result of a restore.
type Restored struct {
	Undo         string   `json:"undo" doc:"The ref of the state just before."`
	StillOpen    []string `json:"still_open" doc:"Replaced files that a process still holds."`
	RawStillOpen [][]byte `json:"raw_still_open,omitempty" doc:"The bytes of each, when any is not UTF-8."`
	UndoShared   []string `json:"undo_shared,omitempty" doc:"Shared routes that changed too. Restoring undo rewinds them only if they are among its paths."`
}

// LogRequest lists snapshots.
type LogRequest struct {
	Ref string
	// Labels are what a snapshot must have.
	Labels map[string]string
	// Paths select the snapshots that changed anything at or below one of them.
	Paths []string
}

// TreeRequest asks for the lineage of a tenant's sandboxes and drives.
type TreeRequest struct {
	// User leaves out all but that user's.
	User string
}

// Branch is a sandbox or a drive, with its place in the lineage.
type Branch struct {
	Entry
	Parent    string   `json:"parent,omitempty" doc:"The ref that it was forked from, unless that has been removed."`
	ForkPoint string   `json:"fork_point,omitempty" doc:"The name or id of the parent's snapshot."`
	Includes  []string `json:"includes" doc:"The refs whose work it has merged or adopted since."`
}

// Snapshot takes a snapshot and returns once it would survive a power loss.
func (c *Client) Snapshot(ctx context.Context, req SnapshotRequest) (Taken, error) {
	return call[Taken](ctx, c, http.MethodPost, "/snapshots", nil, req)
}

// Log returns the snapshots that a request selects, newest first.
func (c *Client) Log(ctx context.Context, req LogRequest) ([]Snapshot, error) {
	query := params("ref", req.Ref)
	query["path"] = req.Paths
	for key, value := range req.Labels {
		query.Add("label", key+"="+value)
	}
	return call[[]Snapshot](ctx, c, http.MethodGet, "/snapshots", query, nil)
}

// Tree returns the sandboxes and drives, oldest first.
func (c *Client) Tree(ctx context.Context, req TreeRequest) ([]Branch, error) {
	return call[[]Branch](ctx, c, http.MethodGet, "/tree", params("user", req.User), nil)
}

// Fork makes copy-on-write copies.
func (c *Client) Fork(ctx context.Context, req ForkRequest) (Forked, error) {
	return call[Forked](ctx, c, http.MethodPost, "/fork", nil, req)
}

// Restore rewinds to a snapshot, or adopts a fork's state, mounted or not.
func (c *Client) Restore(ctx context.Context, req RestoreRequest) (Restored, error) {
	req.Paths, req.RawPaths = splitRaw(req.Paths, req.RawPaths)
	return call[Restored](ctx, c, http.MethodPost, "/restore", nil, req)
}

// splitRaw moves the strings that JSON would spoil to a list of bytes.
func splitRaw(all []string, raw [][]byte) (texts []string, _ [][]byte) {
	raw = slices.Clip(raw)
	for _, text := range all {
		if utf8.ValidString(text) {
			texts = append(texts, text)
		} else {
			raw = append(raw, []byte(text))
		}
	}
	return texts, raw
}
