package client

import (
	"context"
	"net/http"
	"time"
)

// Status describes a running daemon.
type Status struct {
	Version               string        `json:"version"`
	Home                  string        `json:"home"`
	SupervisorPID         int           `json:"supervisor_pid"`
	WorkerPID             int           `json:"worker_pid"`
	StoredBytes           int64         `json:"stored_bytes" doc:"Of every tenant, after deduplication and compression."`
	Space                 *Space        `json:"space,omitempty" doc:"Of every tenant. Absent until the worker has run gc or measured it."`
	RemoteBytesRead       int64         `json:"remote_bytes_read" doc:"Zero for a home with no remote."`
	RemoteBytesPrefetched int64         `json:"remote_bytes_prefetched" doc:"Zero for a home with no remote."`
	Mounts                []MountStatus `json:"mounts" doc:"Of the caller's tenant."`
	Remote                *RemoteStatus `json:"remote,omitempty"`
}

// MountStatus describes one mounted sandbox or snapshot.
type MountStatus struct {
	Sandbox  string    `json:"sandbox"`
	Snapshot string    `json:"snapshot,omitempty"`
	User     string    `json:"user"`
	Dirs     []string  `json:"dirs" doc:"Where it is mounted on the host."`
	Runs     int       `json:"runs" doc:"How many runs hold it."`
	Since    time.Time `json:"since"`

	Unavailable map[string]string `json:"unavailable,omitempty" doc:"The s3 routes whose last request failed, by path, with the reason."`
}

// Processes identifies the daemon that accepted a stop or a restart.
type Processes struct {
	Home          string `json:"home"`
	SupervisorPID int    `json:"supervisor_pid"`
	WorkerPID     int    `json:"worker_pid"`
}

// Stopped is the reply to a stop.
type Stopped struct {
	Processes
	Unmerged []string `json:"unmerged,omitempty" doc:"Why shared volumes of the caller's tenant cannot be merged with other hosts' changes."`
}

// Status reports the daemon's mounts and space.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, "/status", nil, nil)
}

// Stop unmounts every sandbox cleanly and makes the daemon exit. The home is
// free once the returned supervisor has ended.
func (c *Client) Stop(ctx context.Context) (Stopped, error) {
	return call[Stopped](ctx, c, http.MethodPost, "/daemon/stop", nil, nil)
}

// Restart swaps the worker under live mounts and returns the new worker's status.
func (c *Client) Restart(ctx context.Context) (Status, error) {
	old, err := call[Processes](ctx, c, http.MethodPost, "/daemon/restart", nil, nil)
	if err != nil {
		return Status{}, err
	}
	for {
		status, err := c.Status(ctx)
		if err != nil || status.WorkerPID != old.WorkerPID {
			return status, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}
