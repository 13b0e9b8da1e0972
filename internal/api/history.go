package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
)

type logParams struct {
	Ref    string   `query:"ref" required:"true"`
	Labels []string `query:"label,explode" doc:"KEY=VALUE that a snapshot must have."`
	Paths  []string `query:"path,explode" doc:"Only snapshots that changed something at or below one of these."`
}

type diffParams struct {
	From      string   `query:"from" doc:"The older state. The default is the fork point of to, or else the snapshot before it."`
	To        string   `query:"to" required:"true"`
	Paths     []string `query:"path,explode" doc:"Only these, as the sandbox sees them."`
	Exclude   []string `query:"exclude,explode" doc:"Patterns to leave out, written as in .gitignore."`
	Gitignore bool     `query:"gitignore" doc:"Leave out what .gitignore files do."`
	Stat      bool     `query:"stat" doc:"Count lines."`
	Patch     bool     `query:"patch" doc:"Count lines, and give each change's patch."`
}

type treeParams struct {
	User string `query:"user"`
}

func (s *Server) historyRoutes() {
	handleBody(s, route{"snapshot", http.MethodPost, "/snapshots", policy.VerbSnapshot, "Take a snapshot"},
		func(_ context.Context, c *caller, req client.SnapshotRequest) (client.Taken, error) {
			r, err := c.ref(req.Ref)
			if err := cmp.Or(err, s.Sandboxes.CheckWait(req.Wait)); err != nil {
				return client.Taken{}, err
			}
			taken, err := s.Sandboxes.Snapshot(c.tenant, r, req, c.limits)
			if err != nil {
				return taken, err
			}
			return taken, s.Sandboxes.Await(c.tenant, r, taken.ID, req.Wait)
		})
	handle(s, route{"log", http.MethodGet, "/snapshots", policy.VerbLog, "List snapshots, newest first"},
		func(_ context.Context, c *caller, in *logParams) ([]client.Snapshot, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return nil, err
			}
			labels, err := ref.ParsePairs("label", in.Labels)
			if err != nil {
				return nil, err
			}
			return s.Sandboxes.Log(c.tenant, r, client.LogRequest{Labels: labels, Paths: in.Paths})
		})
	handleBody(s, route{"fork", http.MethodPost, "/fork", policy.VerbFork, "Fork a sandbox or a drive"},
		func(_ context.Context, c *caller, req client.ForkRequest) (client.Forked, error) {
			r, err := c.ref(req.Ref)
			if err != nil {
				return client.Forked{}, err
			}
			if err := c.mayFork(req); err != nil {
				return client.Forked{}, err
			}
			return s.Sandboxes.Fork(c.tenant, r, req, c.limits)
		})
	handleBody(s, route{"restore", http.MethodPost, "/restore", policy.VerbRestore, "Rewind to a snapshot in place"},
		func(_ context.Context, c *caller, req client.RestoreRequest) (client.Restored, error) {
			r, err := c.ref(req.Ref)
			if err != nil {
				return client.Restored{}, err
			}
			into, err := c.optionalRef(req.Into)
			if err != nil {
				return client.Restored{}, err
			}
			return s.Sandboxes.Restore(c.tenant, r, into, req, c.limits)
		})
	handle(s, route{"diff", http.MethodGet, "/diff", policy.VerbDiff, "Compare two states"},
		func(_ context.Context, c *caller, in *diffParams) (client.Diff, error) {
			from, fromErr := c.optionalRef(in.From)
			to, err := c.ref(in.To)
			if err = cmp.Or(fromErr, err); err != nil {
				return client.Diff{}, err
			}
			selection := client.Selection{Paths: in.Paths, Exclude: in.Exclude, Gitignore: in.Gitignore}
			return s.Sandboxes.Diff(c.tenant, from, to, client.DiffRequest{Selection: selection, Stat: in.Stat, Patch: in.Patch})
		})
	handleBody(s, route{"merge", http.MethodPost, "/merge", hostOnly, "Merge a state into a live one"},
		func(_ context.Context, c *caller, req client.MergeRequest) (client.Merged, error) {
			source, sourceErr := c.ref(req.Source)
			target, targetErr := c.ref(req.Target)
			base, err := c.optionalRef(req.Base)
			if err = cmp.Or(sourceErr, targetErr, err); err != nil {
				return client.Merged{}, err
			}
			return s.Sandboxes.Merge(c.tenant, source, target, base, req, c.limits)
		})
	handle(s, route{"tree", http.MethodGet, "/tree", hostOnly, "List sandboxes and drives with their lineage"},
		func(_ context.Context, c *caller, in *treeParams) ([]client.Branch, error) {
			return s.Sandboxes.Tree(c.tenant, in.User)
		})
}
