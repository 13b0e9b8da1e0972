package client

import (
	"context"
	"net/http"
	"time"
)

// Wait says where a snapshot must be before its request returns.
type Wait string

// The zero Wait is WaitLocal.
const (
	WaitLocal  Wait = "local"
	WaitRemote Wait = "remote"
)

// Prefer settles the conflicts between this host's and other hosts' changes to a shared volume, such as /memories.
type Prefer string

// With the zero Prefer, a conflict changes nothing.
const (
	PreferLocal  Prefer = "local"
	PreferRemote Prefer = "remote"
)

// SyncRequest names what the bucket must have.
type SyncRequest struct {
	Ref    string `json:"ref,omitempty" doc:"The default is everything of the tenant."`
	Prefer Prefer `json:"prefer,omitempty" enum:"local,remote" doc:"The side that wins a conflict in a shared volume."`
}

// RemoteStatus is how a home stands with its bucket.
type RemoteStatus struct {
	URL           string   `json:"url"`
	Host          string   `json:"host" doc:"The name by which other hosts know this one."`
	Failure       string   `json:"failure,omitempty" doc:"Why the bucket cannot be used now."`
	UnsentBytes   int64    `json:"unsent_bytes" doc:"Of every tenant."`
	UnsentSeconds float64  `json:"unsent_seconds" doc:"The age of the oldest change that the bucket lacks."`
	CacheBytes    int64    `json:"cache_bytes"`
	Unsent        []string `json:"unsent" doc:"The refs that have such changes."`
	Unmerged      []string `json:"unmerged" doc:"Why shared volumes cannot be merged with other hosts' changes."`
	Fenced        []Fenced `json:"fenced" doc:"What other hosts took over since this worker started."`
}

// Fenced tells where the work went that a host had not sent when another took over.
type Fenced struct {
	Ref  string    `json:"ref"`
	Host string    `json:"host" doc:"The one that took over."`
	Fork string    `json:"fork" doc:"Empty if nothing was unsent."`
	Time time.Time `json:"time"`
}

// TakenOver tells that a mount took a sandbox or a drive from another host, by force or after its lease had lapsed.
type TakenOver struct {
	Ref  string    `json:"ref"`
	Host string    `json:"host"`
	Sent time.Time `json:"sent" doc:"When that host sent the state that was recovered."`
}

// Sync returns once the bucket has every write that had returned before the call.
func (c *Client) Sync(ctx context.Context, req SyncRequest) (RemoteStatus, error) {
	return call[RemoteStatus](ctx, c, http.MethodPost, "/sync", nil, req)
}
