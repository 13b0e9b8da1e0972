package client

import (
	"context"
	"net/http"
)

// StepsRequest names the ends of a line of snapshots. A live state gets a snapshot.
type StepsRequest struct {
	Good string `json:"good" doc:"The earlier ref."`
	Bad  string `json:"bad" doc:"A ref that descends from it."`
}

// Step is a snapshot to try a command on, with the option Trial.
type Step struct {
	Ref  string `json:"ref"`
	Name string `json:"name" doc:"Empty for an automatic snapshot."`
	User string `json:"user" doc:"Empty for a drive of the tenant."`
}

// Steps returns the snapshots from one to the other, oldest first and with both ends.
func (c *Client) Steps(ctx context.Context, req StepsRequest) ([]Step, error) {
	return call[[]Step](ctx, c, http.MethodPost, "/steps", nil, req)
}
