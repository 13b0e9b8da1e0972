package client

import (
	"context"
	"net/http"
)

// TurnRequest ends an agent's turn. The claims go with each artifact that it promotes.
type TurnRequest struct {
	Sandbox string            `json:"sandbox"`
	Labels  map[string]string `json:"labels,omitempty" doc:"Of the snapshot."`
	Wait    Wait              `json:"wait,omitempty" enum:"local,remote" doc:"With remote, return once the bucket has the snapshot."`
	Claims
}

// Turn is the end of a turn.
type Turn struct {
	Snapshot           string     `json:"snapshot" doc:"Its id."`
	Ref                string     `json:"ref" doc:"The snapshot as a full REF."`
	TranscriptPosition int64      `json:"transcript_position" doc:"How many entries had been appended to the snapshot's transcript."`
	Artifacts          []Artifact `json:"artifacts" doc:"The outputs that differed from their newest version."`
	Refused            []Refusal  `json:"refused" doc:"The outputs that were not promoted: the first 100."`
	MoreRefused        int        `json:"more_refused,omitempty" doc:"How many more there were."`
	Unmerged           []string   `json:"unmerged,omitempty" doc:"Why shared volumes cannot be merged with other hosts' changes."`
}

// Refusal says why an output was not promoted.
type Refusal struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Turn snapshots files and transcript, and promotes each output that differs from its newest version. A crash leaves all of that or none.
func (c *Client) Turn(ctx context.Context, req TurnRequest) (Turn, error) {
	return call[Turn](ctx, c, http.MethodPost, "/turns", nil, req)
}
