package client

import (
	"context"
	"net/http"
)

// Health says whether the daemon can keep its promises. It holds no names.
type Health struct {
	Healthy  bool            `json:"healthy"`
	Problems []HealthProblem `json:"problems"`
}

// HealthProblem is one check that fails.
type HealthProblem struct {
	Check   string `json:"check" doc:"disk, remote or audit."`
	Message string `json:"message"`
}

// Health asks neither the bucket nor any mount, so it is cheap and does not hang.
func (c *Client) Health(ctx context.Context) (Health, error) {
	return call[Health](ctx, c, http.MethodGet, "/health", nil, nil)
}
