package api

import (
	"context"
	"net"
	"net/http"

	"github.com/loamfs/loam/client"
)

type listParams struct {
	User string `query:"user" doc:"Only this user's."`
}

type removeParams struct {
	Ref       string `query:"ref" required:"true"`
	Artifacts bool   `query:"artifacts" doc:"Remove a sandbox's artifacts too, which frees its name."`
}

type runParams struct {
	ID string `path:"id"`
}

func (s *Server) sandboxRoutes() {
	handleBody(s, route{"create", http.MethodPost, "/sandboxes", hostOnly, "Make a fresh sandbox and leave it unmounted"},
		func(ctx context.Context, c *caller, req client.OpenRequest) (client.Entry, error) {
			return s.Sandboxes.Create(ctx, c.tenant, req, c.limits.Once)
		})
	handleBody(s, route{"mount", http.MethodPost, "/mount", hostOnly, "Create or resume a sandbox below a directory"},
		func(ctx context.Context, c *caller, req client.MountRequest) (client.Mount, error) {
			return s.Sandboxes.Mount(ctx, c.tenant, req, c.limits.Once)
		})
	handleBody(s, route{"attach", http.MethodPost, "/attach", hostOnly, "Create or resume a sandbox inside a running container"},
		func(ctx context.Context, c *caller, req client.AttachRequest) (client.Mount, error) {
			return s.Sandboxes.Attach(ctx, c.tenant, req, c.limits.Once)
		})
	handleBody(s, route{"unmount", http.MethodPost, "/unmount", hostOnly, "Unmount a sandbox and take its automatic snapshot"},
		func(_ context.Context, c *caller, req client.UnmountRequest) (client.Unmounted, error) {
			r, err := c.sandbox(req.Sandbox)
			if err != nil {
				return client.Unmounted{}, err
			}
			return s.Sandboxes.Unmount(c.tenant, r, c.limits.Once)
		})
	handleBody(s, route{"start-run", http.MethodPost, "/runs", hostOnly, "Create or resume a sandbox, and hold it mounted while this connection stays open"},
		func(ctx context.Context, c *caller, req client.OpenRequest) (client.RunStarted, error) {
			c.lastRequest()
			hold, err := c.conn.(*net.UnixConn).File()
			if err != nil {
				return client.RunStarted{}, err
			}
			defer hold.Close()
			return s.Sandboxes.StartRun(ctx, c.tenant, req, hold)
		})
	handle(s, route{"end-run", http.MethodDelete, "/runs/{id}", hostOnly, "End a run and wait for the unmount, if it was the last holder"},
		func(_ context.Context, c *caller, in *runParams) (client.Unmounted, error) {
			return s.Sandboxes.EndRun(c.tenant, in.ID)
		})
	handleBody(s, route{"create-drive", http.MethodPost, "/drives", hostOnly, "Make a drive"},
		func(_ context.Context, c *caller, req client.DriveRequest) (client.Entry, error) {
			return s.Sandboxes.CreateDrive(c.tenant, req, c.limits.Once)
		})
	handle(s, route{"list", http.MethodGet, "/refs", hostOnly, "List sandboxes and drives"},
		func(_ context.Context, c *caller, in *listParams) ([]client.Entry, error) {
			return s.Sandboxes.List(c.tenant, in.User)
		})
	handle(s, route{"remove", http.MethodDelete, "/refs", hostOnly, "Remove a sandbox, a drive, a user's memories or one snapshot"},
		func(ctx context.Context, c *caller, in *removeParams) (client.Removed, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.Removed{}, err
			}
			versions, err := s.Sandboxes.RemoveWith(ctx, c.tenant, r, in.Artifacts, c.limits.Once)
			return client.Removed{Ref: in.Ref, Artifacts: versions}, err
		})
}
