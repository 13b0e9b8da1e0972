package client

// ExpiredKind says what retention removed.
type ExpiredKind string

// The kinds of what expires.
const (
	ExpiredSnapshots  ExpiredKind = "snapshots"
	ExpiredSandbox    ExpiredKind = "sandbox"
	ExpiredTranscript ExpiredKind = "transcript"
	ExpiredArtifact   ExpiredKind = "artifact"
)

// Expired is something that retention removed, or in a dry run would.
type Expired struct {
	Kind      ExpiredKind `json:"kind" enum:"snapshots,sandbox,transcript,artifact"`
	Tenant    string      `json:"tenant"`
	User      string      `json:"user,omitempty"`
	Ref       string      `json:"ref" doc:"A sandbox, drive or user's memories. For an artifact, the sandbox that made its newest version."`
	Snapshots []string    `json:"snapshots,omitempty" doc:"Their ids, oldest first."`
	Artifact  string      `json:"artifact,omitempty"`
	Versions  []int       `json:"versions,omitempty"`
}

// Postponed is where retention found something due, or could not tell, and removed nothing.
type Postponed struct {
	Tenant string `json:"tenant"`
	Ref    string `json:"ref,omitempty" doc:"A sandbox, drive or user's memories. Left out if it is about the whole tenant."`
	Reason string `json:"reason"`
}
