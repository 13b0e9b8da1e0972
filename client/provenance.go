package client

import "time"

// ProvenanceType is the in-toto predicate type of Provenance.
const ProvenanceType = "https://github.com/loamfs/loam/provenance/v1"

// Provenance is how an artifact came about.
type Provenance struct {
	Observed Observed `json:"observed" doc:"What Loam saw for itself."`
	Claimed  Claimed  `json:"claimed" doc:"What the caller said, which Loam cannot check."`
}

// Observed is the part of provenance that Loam vouches for.
type Observed struct {
	ID                 string    `json:"id"`
	Name               string    `json:"name"`
	Version            int       `json:"version"`
	Size               int64     `json:"size"`
	Time               time.Time `json:"time"`
	Producer           Producer  `json:"producer"`
	Snapshot           string    `json:"snapshot,omitempty" doc:"Absent, like the path, for bytes saved through the API."`
	Path               string    `json:"path,omitempty"`
	TranscriptPosition int64     `json:"transcript_position" doc:"How many entries had been appended to the transcript."`
	Inputs             []Input   `json:"inputs,omitempty" doc:"What the inputs held. That they were used is a claim."`
	Policy             Decision  `json:"policy"`
}

// Producer is where an artifact was made.
type Producer struct {
	Tenant    string `json:"tenant"`
	User      string `json:"user,omitempty" doc:"Absent in the tenant's scope, where an artifact outlives its user's erasure."`
	Sandbox   string `json:"sandbox"`
	SandboxID string `json:"sandbox_id" doc:"Opaque, and never given to another sandbox."`
	Via       string `json:"via" enum:"host,sandbox" doc:"The socket that was asked, and so who made the claims."`
}

// Input is something that went into an artifact: by its hashes, or if it is a whole REF by its snapshot.
type Input struct {
	Ref      string `json:"ref"`
	Snapshot string `json:"snapshot,omitempty"`
	Size     int64  `json:"size,omitempty"`
	BLAKE3   string `json:"blake3,omitempty"`
	SHA256   string `json:"sha256,omitempty"`
}

// Decision is the policy's verdict on an artifact.
type Decision struct {
	Decision string   `json:"decision" enum:"allow"`
	SHA256   string   `json:"sha256" doc:"Of the policy file, or of no bytes if there was none."`
	Checks   []string `json:"checks" doc:"Those of size, type, secrets and validator that it passed."`
	Pinned   bool     `json:"pinned,omitempty" doc:"The snapshot stays for as long as the artifact."`
}

// Claimed is the part of provenance that only the caller vouches for.
type Claimed struct {
	Type string `json:"type,omitempty"`
	Claims
}
