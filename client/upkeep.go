package client

import (
	"context"
	"net/http"
)

// CollectRequest asks for the space that nothing needs to be freed, for every tenant.
type CollectRequest struct {
	DryRun bool   `json:"dry_run,omitempty" doc:"Give the plan and change nothing."`
	Grace  string `json:"grace,omitempty" doc:"Spare the packs that were written to this recently, such as 1h or 7d, and the owners that a host heard from this recently holds. The default is 0s, and 24h with a bucket."`
}

// Collected is what a collection did, or in a dry run would do.
type Collected struct {
	DryRun       bool            `json:"dry_run"`
	Expired      []Expired       `json:"expired" doc:"What retention removed first. A dry run lists it, and does not count the space that it would free."`
	Postponed    []Postponed     `json:"postponed" doc:"Where retention found something due and left it."`
	Packs        []CollectedPack `json:"packs" doc:"The packs that are dropped, in order."`
	FreedBytes   int64           `json:"freed_bytes" doc:"What is dead in those packs. Compressing what is moved may free more."`
	MovedBytes   int64           `json:"moved_bytes" doc:"What is alive in those packs."`
	SparedBytes  int64           `json:"spared_bytes" doc:"What seems dead in packs that are within the grace, or that work under way is using."`
	LiveBytes    int64           `json:"live_bytes" doc:"What is alive in all packs."`
	LogicalBytes int64           `json:"logical_bytes" doc:"The files of every sandbox, drive and snapshot, as if they shared nothing."`
	StoredBytes  int64           `json:"stored_bytes" doc:"The size of all packs on this host afterwards; in a dry run, now."`
	BucketBytes  int64           `json:"bucket_bytes" doc:"The same for the bucket. Zero for a home with no remote."`
	RecordBytes  int64           `json:"record_bytes" doc:"What is freed of records, besides freed_bytes."`
	Skipped      []SkippedOwner  `json:"skipped" doc:"The owners whose dead bytes stay in the bucket because another host is using them."`
}

// SkippedOwner is a user, or with none a tenant, that a collection left alone.
type SkippedOwner struct {
	Tenant string `json:"tenant"`
	User   string `json:"user,omitempty"`
	Reason string `json:"reason"`
}

// CollectedPack is one pack that is dropped, after its live bytes have been moved.
type CollectedPack struct {
	Name      string `json:"name"`
	Bytes     int64  `json:"bytes"`
	LiveBytes int64  `json:"live_bytes"`
}

// CheckRequest asks for everything that the home stores to be verified.
type CheckRequest struct {
	ReadData bool `json:"read_data,omitempty" doc:"Also read the content of every file."`
	Repair   bool `json:"repair,omitempty" doc:"First rebuild the index, and mend what can be mended."`
}

// Checked is the result of a check. The home is sound if Problems is empty.
type Checked struct {
	Problems  []Problem  `json:"problems"`
	Affected  []Affected `json:"affected"`
	Repairs   []Problem  `json:"repairs" doc:"What was changed, and whether that lost anything."`
	Histories int        `json:"histories" doc:"How many sandboxes, drives and users' memories were verified."`
	Snapshots int        `json:"snapshots"`
}

// Problem is what is, or was, wrong with a file or a directory of the home.
type Problem struct {
	File   string `json:"file"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Affected is something that damage has reached.
type Affected struct {
	Tenant   string   `json:"tenant"`
	User     string   `json:"user,omitempty"`
	Ref      string   `json:"ref,omitempty" doc:"A sandbox, drive or user's memories, or a snapshot of one."`
	Part     string   `json:"part" doc:"files; unsealed, for recent changes below the paths; fork point, which diff and merge need; artifact; records, for all of the ref or else of the owner; or fact, for anything else of the owner's."`
	Artifact string   `json:"artifact,omitempty"`
	Version  int      `json:"version,omitempty"`
	Paths    []string `json:"paths" doc:"As the sandbox sees them. A directory stands for the names that it has lost."`
	More     bool     `json:"more,omitempty" doc:"There are more paths than are listed."`
}

// Collect applies retention, and frees the space that nothing needs. If it cannot tell what is needed, it frees nothing.
func (c *Client) Collect(ctx context.Context, req CollectRequest) (Collected, error) {
	return call[Collected](ctx, c, http.MethodPost, "/gc", nil, req)
}

// Check verifies the home. Damage is in its result, and is no error.
func (c *Client) Check(ctx context.Context, req CheckRequest) (Checked, error) {
	return call[Checked](ctx, c, http.MethodPost, "/check", nil, req)
}
