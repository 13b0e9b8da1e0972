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

// Step is a snapshot, and how to try a command on it.
type Step struct {
	Ref     string  `json:"ref"`
	Name    string  `json:"name" doc:"Empty for an automatic snapshot."`
	Options Options `json:"options" doc:"They start a throwaway copy. For a user's memories, which no sandbox starts from, they have no from."`
}

// Steps returns the snapshots from one to the other, oldest first and with both ends.
func (c *Client) Steps(ctx context.Context, req StepsRequest) ([]Step, error) {
	return call[[]Step](ctx, c, http.MethodPost, "/steps", nil, req)
}
