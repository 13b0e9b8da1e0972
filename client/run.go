package client

import (
	"bufio"
	"context"
	"encoding/json"
	"net"
	"net/http"
)

// RunStarted is the reply to the start of a run.
type RunStarted struct {
	ID     string   `json:"id"`
	Mount  Mount    `json:"mount"`
	Hidden []string `json:"hidden" doc:"Paths of the host that the command should not see."`
	Remote bool     `json:"remote,omitempty" doc:"The home has a remote. Only an end that succeeds says that the bucket has the work."`
}

// Run holds a sandbox mounted. The hold is a connection, so it ends with this
// process at the latest, and it lasts through restarts of the daemon's worker.
type Run struct {
	RunStarted
	client *Client
	hold   net.Conn
}

// StartRun creates or resumes a sandbox, and keeps it mounted until End.
func (c *Client) StartRun(ctx context.Context, open OpenRequest) (*Run, error) {
	req, err := c.newRequest(ctx, http.MethodPost, "/runs", nil, open)
	if err != nil {
		return nil, err
	}
	hold, err := c.dial(ctx)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	run := &Run{client: c, hold: hold}
	defer context.AfterFunc(ctx, func() { _ = hold.Close() })()
	if err := run.start(ctx, req); err != nil {
		_ = hold.Close()
		return nil, err
	}
	return run, nil
}

func (r *Run) start(ctx context.Context, req *http.Request) error {
	// A refusal may come before the whole request is sent, so the reply is read either way.
	_ = req.Write(r.hold)
	resp, err := http.ReadResponse(bufio.NewReader(r.hold), req)
	if err != nil {
		return r.client.unreachable(ctx, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusBadRequest {
		return errorOf(resp)
	}
	if err := json.NewDecoder(resp.Body).Decode(&r.RunStarted); err != nil {
		return r.client.unreadable(ctx, resp, err)
	}
	return nil
}

// End releases the sandbox. If nothing else holds it, it is unmounted and snapshotted first.
func (r *Run) End(ctx context.Context) (Unmounted, error) {
	defer r.hold.Close()
	return call[Unmounted](ctx, r.client, http.MethodDelete, "/runs/"+r.ID, nil, nil)
}
