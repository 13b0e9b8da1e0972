package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Source says where the state of a mounted sandbox came from.
type Source string

// The sources, in the order in which a mount tries them.
const (
	SourceLive     Source = "live"     // It was mounted already.
	SourceResumed  Source = "resumed"  // It existed, and goes on where it stopped.
	SourceSnapshot Source = "snapshot" // A snapshot was named, or From gave one to start with.
	SourceFresh    Source = "fresh"    // It was made for this mount.
)

// MemoriesMode says how a sandbox sees its user's memories.
type MemoriesMode string

// The modes.
const (
	MemoriesShared   MemoriesMode = "shared"
	MemoriesReadOnly MemoriesMode = "ro"
	MemoriesFork     MemoriesMode = "fork"
)

// Owner is who the files of a volume's owner appear to belong to.
type Owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// Drive attaches a drive to a sandbox.
type Drive struct {
	Name     string `json:"name"`
	Snapshot string `json:"snapshot,omitempty" doc:"Pins this snapshot, read-only."`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Options are shared by Create, Mount, Attach and StartRun. A sandbox remembers
// its user, owner, memories mode, drives and routes, and never its secrets or credentials.
type Options struct {
	User      string            `json:"user,omitempty"`
	Existing  bool              `json:"existing,omitempty" doc:"Fail instead of making a fresh sandbox."`
	Owner     *Owner            `json:"owner,omitempty"`
	From      string            `json:"from,omitempty" doc:"The ref that a fresh sandbox starts from. A drive fills /workspace."`
	Manifest  json.RawMessage   `json:"manifest,omitempty" doc:"What a fresh sandbox starts with: a manifest as a JSON object, its host paths absolute."`
	SetupEnv  []string          `json:"setup_env,omitempty" doc:"NAME=VALUE: the environment of the manifest's setup. The default is the daemon's."`
	Drives    []Drive           `json:"drives,omitempty"`
	Secrets   map[string][]byte `json:"secrets,omitempty" doc:"Files of /secrets, by name."`
	AWS       AWS               `json:"aws,omitzero" required:"false" doc:"The credentials of this mount's s3 routes. They are never stored."`
	Memories  MemoriesMode      `json:"memories,omitempty" enum:"shared,ro,fork"`
	Ephemeral bool              `json:"ephemeral,omitempty" doc:"Remove the fresh sandbox when it is unmounted."`
	Force     bool              `json:"force,omitempty" doc:"Take the sandbox and its drives over from another host."`
	Trial     bool              `json:"trial,omitempty" doc:"With ephemeral and from: start as a fork does, with private copies of the shared volumes, as bisect does."`
}

// OpenRequest names a sandbox to create or resume.
type OpenRequest struct {
	Sandbox string `json:"sandbox" doc:"SANDBOX, or to mount a snapshot read-only SANDBOX@SNAPSHOT."`
	Options
}

// MountRequest mounts a sandbox's routes below a directory of the host.
type MountRequest struct {
	OpenRequest
	Dir string `json:"dir" doc:"An absolute path: an empty directory, or one to make."`
}

// AttachRequest puts a sandbox's routes into a running container.
type AttachRequest struct {
	OpenRequest
	PID int `json:"pid" minimum:"1" doc:"Any process of the container."`
}

// Route is a path in a mounted sandbox and what to bind there.
type Route struct {
	Path     string `json:"path"`
	Source   string `json:"source" doc:"The directory of the host to bind at the path."`
	Backend  string `json:"backend"`
	ReadOnly bool   `json:"read_only"`
}

// Mount describes a mounted sandbox.
type Mount struct {
	Sandbox   string            `json:"sandbox"`
	Snapshot  string            `json:"snapshot,omitempty"`
	User      string            `json:"user"`
	Source    Source            `json:"source" enum:"live,resumed,snapshot,fresh"`
	Dir       string            `json:"dir,omitempty"`
	Owner     Owner             `json:"owner"`
	Routes    []Route           `json:"routes" doc:"Parents come before the routes nested in them."`
	Control   string            `json:"control" doc:"The directory with the sandbox's own socket and the loam binary, to bind at /run/loam."`
	Flags     []string          `json:"flags" doc:"Arguments for docker or podman that bind the routes and the control directory."`
	Env       map[string]string `json:"env"`
	Image     string            `json:"image,omitempty"`
	TakenOver []TakenOver       `json:"taken_over,omitempty"`
	Unmerged  []string          `json:"unmerged,omitempty" doc:"Why shared volumes cannot be merged with other hosts' changes."`
	Unsettled

	Unavailable map[string]string `json:"unavailable,omitempty" doc:"The optional s3 routes that cannot be read, by path, with the reason."`
}

// Unsettled is what an agent that resumes should reconcile before it goes on.
type Unsettled struct {
	PendingOps          []Op       `json:"pending_ops" doc:"The operations of the sandbox and its forks that were begun and have no outcome."`
	UnrecordedArtifacts []Artifact `json:"unrecorded_artifacts" doc:"Of each name, the last version that the sandbox made, if the transcript's position is not past that version's. A turn's count only once it is undone."`
	Incomplete          string     `json:"incomplete,omitempty" doc:"Why those two lists may lack something."`
}

// UnmountRequest names what to unmount.
type UnmountRequest struct {
	Sandbox string `json:"sandbox" doc:"SANDBOX, or SANDBOX@SNAPSHOT for a mounted snapshot."`
}

// Unmounted is the result of an unmount, or of the end of a run.
type Unmounted struct {
	Snapshot    string   `json:"snapshot" doc:"The id of the automatic snapshot. Empty if the sandbox stays mounted, is ephemeral or is a snapshot."`
	StillShared []string `json:"still_shared" doc:"Shared routes that a container of this sandbox still has bound, and can use until it ends."`
	Unmerged    []string `json:"unmerged,omitempty" doc:"Why shared volumes cannot be merged with other hosts' changes."`
}

// ListRequest asks for a tenant's sandboxes and drives.
type ListRequest struct {
	User string // Only this user's.
}

// Entry is a sandbox or a drive.
type Entry struct {
	Ref     string    `json:"ref"`
	Kind    string    `json:"kind" enum:"sandbox,drive"`
	Name    string    `json:"name"`
	User    string    `json:"user" doc:"Empty for a drive of the tenant."`
	Mounted bool      `json:"mounted"`
	Bytes   int64     `json:"bytes" doc:"Of its files, before deduplication."`
	Size    int64     `json:"size,omitempty" doc:"A drive's limit in bytes."`
	Created time.Time `json:"created"`
	Changed time.Time `json:"changed"`
	Space   *Space    `json:"space,omitempty" doc:"Only in a listing, and only if the last measurement met it."`
}

// DriveRequest makes a drive.
type DriveRequest struct {
	Name string `json:"name"`
	Size int64  `json:"size,omitempty" doc:"In bytes: 1 TiB by default, 16 TiB at most."`
	From string `json:"from,omitempty" doc:"REF:PATH of a directory to start with."`
	User string `json:"user,omitempty" doc:"Without one the drive is the tenant's."`
}

// RemoveRequest names what to remove.
type RemoveRequest struct {
	Ref       string
	Artifacts bool // A sandbox's artifacts go too.
}

// Removed is the result of a removal.
type Removed struct {
	Ref       string `json:"ref"`
	Artifacts int    `json:"artifacts" doc:"How many artifact versions went with it."`
}

// Create makes a fresh sandbox and leaves it unmounted.
func (c *Client) Create(ctx context.Context, req OpenRequest) (Entry, error) {
	return call[Entry](ctx, c, http.MethodPost, "/sandboxes", nil, req)
}

// Mount creates or resumes a sandbox and returns when its routes are usable.
func (c *Client) Mount(ctx context.Context, req MountRequest) (Mount, error) {
	return call[Mount](ctx, c, http.MethodPost, "/mount", nil, req)
}

// Attach creates or resumes a sandbox inside a running container. It lasts until Unmount.
func (c *Client) Attach(ctx context.Context, req AttachRequest) (Mount, error) {
	return call[Mount](ctx, c, http.MethodPost, "/attach", nil, req)
}

// Unmount takes a sandbox away from everything that uses it, and snapshots it.
func (c *Client) Unmount(ctx context.Context, req UnmountRequest) (Unmounted, error) {
	return call[Unmounted](ctx, c, http.MethodPost, "/unmount", nil, req)
}

// CreateDrive makes a drive.
func (c *Client) CreateDrive(ctx context.Context, req DriveRequest) (Entry, error) {
	return call[Entry](ctx, c, http.MethodPost, "/drives", nil, req)
}

// List returns the tenant's sandboxes and drives.
func (c *Client) List(ctx context.Context, req ListRequest) ([]Entry, error) {
	return call[[]Entry](ctx, c, http.MethodGet, "/refs", params("user", req.User), nil)
}

// Remove removes a sandbox, a drive, a user's memories or one snapshot.
func (c *Client) Remove(ctx context.Context, req RemoveRequest) (Removed, error) {
	query := params("ref", req.Ref)
	if req.Artifacts {
		query.Set("artifacts", "true")
	}
	return call[Removed](ctx, c, http.MethodDelete, "/refs", query, nil)
}
