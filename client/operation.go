package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// OpState is what the ledger knows of an external side effect.
type OpState string

// The states.
const (
	OpNew       OpState = "new"     // Only BeginOp gives it, and to only one caller: carry the operation out.
	OpPending   OpState = "pending" // It was begun, and may or may not have happened: find out, and do not repeat it.
	OpCommitted OpState = "committed"
	OpFailed    OpState = "failed"
)

// OpRequest names an operation of a sandbox's lineage.
type OpRequest struct {
	Sandbox string `json:"sandbox"`
	Key     string `json:"key" doc:"The same for every attempt at one side effect, such as invoice-7/email."`
}

// OpOutcome ends an operation.
type OpOutcome struct {
	OpRequest
	Result json.RawMessage `json:"result,omitempty" doc:"Any JSON value, for whoever begins the key again."`
}

// Op is an external side effect.
type Op struct {
	Key     string          `json:"key"`
	State   OpState         `json:"state" enum:"new,pending,committed,failed"`
	Result  json.RawMessage `json:"result,omitempty"`
	Sandbox string          `json:"sandbox" doc:"The one that began it."`
	Begun   time.Time       `json:"begun"`
	Ended   time.Time       `json:"ended,omitzero" required:"false"`
}

// OpFilter selects operations of a sandbox's lineage.
type OpFilter struct {
	Sandbox string
	Key     string // Only this one, which must exist.
	Pending bool   // Only those that have not ended.
}

// BeginOp durably records that an operation is about to be carried out. Among all forks of a
// sandbox, one call for a key gets OpNew. Every other gets the operation as it stands.
func (c *Client) BeginOp(ctx context.Context, req OpRequest) (Op, error) {
	return call[Op](ctx, c, http.MethodPost, "/ops/begin", nil, req)
}

// CommitOp records that an operation happened. An outcome is final: another one fails with Conflict.
func (c *Client) CommitOp(ctx context.Context, outcome OpOutcome) (Op, error) {
	return call[Op](ctx, c, http.MethodPost, "/ops/commit", nil, outcome)
}

// FailOp records that an operation did not happen. Another attempt needs another key.
func (c *Client) FailOp(ctx context.Context, outcome OpOutcome) (Op, error) {
	return call[Op](ctx, c, http.MethodPost, "/ops/fail", nil, outcome)
}

// ListOps returns operations in the order in which they were begun.
func (c *Client) ListOps(ctx context.Context, filter OpFilter) ([]Op, error) {
	query := params("sandbox", filter.Sandbox, "key", filter.Key)
	if filter.Pending {
		query.Set("pending", "true")
	}
	return call[[]Op](ctx, c, http.MethodGet, "/ops", query, nil)
}
