package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/erase"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
)

func (s *Server) upkeepRoutes() {
	handleBody(s, route{"gc", http.MethodPost, "/gc", hostOnly, "Apply retention and free the space that nothing needs, for every tenant"},
		func(ctx context.Context, _ *caller, req client.CollectRequest) (client.Collected, error) {
			grace, err := policy.ParseDuration(cmp.Or(req.Grace, s.Library.DefaultGrace().String()))
			if err != nil {
				return client.Collected{}, err
			}
			ctx.Value(releaseKey{}).(func())() // Or this request would keep what the collection's first seal gives up.
			report, collected, err := s.Retention.Collect(ctx, snapshot.CollectOptions{DryRun: req.DryRun, Grace: grace})
			out := describeCollected(collected, req.DryRun, s.Library.StoredBytes())
			out.Expired, out.Postponed = report.Expired, report.Postponed
			return out, err
		})
	eraser := &erase.Eraser{Library: s.Library, Sandboxes: s.Sandboxes}
	handleBody(s, route{"erase", http.MethodPost, "/erase", hostOnly, "Remove a user or the tenant from every host and from the bucket"},
		func(ctx context.Context, c *caller, req client.EraseRequest) (client.Erased, error) {
			erased, replied, err := eraser.Erase(ctx, c.tenant, req, c.limits.Once)
			whenReplied(ctx, replied)
			return erased, err
		})
	handleBody(s, route{"check", http.MethodPost, "/check", hostOnly, "Verify what every tenant has stored"},
		func(ctx context.Context, _ *caller, req client.CheckRequest) (client.Checked, error) {
			checked, err := s.Library.Check(ctx, snapshot.CheckOptions(req))
			return describeChecked(checked), err
		})
}

func describeCollected(c snapshot.Collected, dryRun bool, stored int64) client.Collected {
	out := client.Collected{DryRun: dryRun, Packs: []client.CollectedPack{}, Skipped: []client.SkippedOwner{}, RecordBytes: c.RecordBytes,
		SparedBytes: c.SparedBytes, LiveBytes: c.LiveBytes, LogicalBytes: c.LogicalBytes, StoredBytes: stored}
	for _, step := range c.Steps {
		out.Packs = append(out.Packs, client.CollectedPack{Name: step.Pack, Bytes: step.Bytes, LiveBytes: step.LiveBytes})
		out.FreedBytes += step.Bytes - step.LiveBytes
		out.MovedBytes += step.LiveBytes
	}
	if out.BucketBytes = c.BucketBytes; !dryRun && c.BucketBytes > 0 {
		out.BucketBytes -= out.FreedBytes
	}
	for _, skipped := range c.Skipped {
		out.Skipped = append(out.Skipped, client.SkippedOwner(skipped))
	}
	return out
}

func describeChecked(c snapshot.Checked) client.Checked {
	out := client.Checked{Problems: describeProblems(c.Problems), Repairs: describeProblems(c.Repairs),
		Affected: []client.Affected{}, Histories: c.Histories, Snapshots: c.Snapshots}
	for _, touched := range c.Touched {
		affected := client.Affected{Tenant: touched.Name.Tenant, User: touched.User, Ref: touched.Name.Name,
			Part: string(touched.Part), Paths: append([]string{}, touched.Paths...), More: touched.More}
		if kind := touched.Name.Kind; kind == snapshot.Drive || kind == snapshot.Memories {
			affected.Ref = string(kind) + "/" + affected.Ref
		}
		if touched.Snapshot != "" {
			affected.Ref += "@" + touched.Snapshot
		}
		if a, ok := artifact.Describe(touched.Fact); ok {
			affected.Part, affected.Ref, affected.Artifact, affected.Version = "artifact", a.Sandbox, a.Name, a.Version
		}
		out.Affected = append(out.Affected, affected)
	}
	return out
}

func describeProblems(problems []snapshot.Problem) []client.Problem {
	out := make([]client.Problem, len(problems))
	for i, problem := range problems {
		out[i] = client.Problem(problem)
	}
	return out
}
