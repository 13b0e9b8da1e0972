package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/operation"
	"github.com/loamfs/loam/internal/policy"
)

type opsParams struct {
	Sandbox string `query:"sandbox" required:"true"`
	Key     string `query:"key" doc:"Only this one, which must exist."`
	Pending bool   `query:"pending" doc:"Only those that have not ended."`
}

func (s *Server) operationRoutes() {
	handleBody(s, route{"begin-op", http.MethodPost, "/ops/begin", policy.VerbOp, "Record that a side effect is about to happen, unless any fork has begun it"},
		func(_ context.Context, c *caller, req client.OpRequest) (client.Op, error) {
			ledger, err := s.operationsOf(c, req.Sandbox)
			if err != nil {
				return client.Op{}, err
			}
			return ledger.Begin(req.Key, c.limits.Once)
		})
	handleBody(s, route{"commit-op", http.MethodPost, "/ops/commit", policy.VerbOp, "Record that a side effect happened"}, s.endOp(client.OpCommitted))
	handleBody(s, route{"fail-op", http.MethodPost, "/ops/fail", policy.VerbOp, "Record that a side effect did not happen"}, s.endOp(client.OpFailed))
	handle(s, route{"list-ops", http.MethodGet, "/ops", policy.VerbOp, "List the operations of a sandbox and its forks, oldest first"},
		func(_ context.Context, c *caller, in *opsParams) ([]client.Op, error) {
			ledger, err := s.operationsOf(c, in.Sandbox)
			if err != nil {
				return nil, err
			}
			return ledger.List(client.OpFilter(*in))
		})
}

func (s *Server) endOp(state client.OpState) func(context.Context, *caller, client.OpOutcome) (client.Op, error) {
	return func(_ context.Context, c *caller, req client.OpOutcome) (client.Op, error) {
		ledger, err := s.operationsOf(c, req.Sandbox)
		if err != nil {
			return client.Op{}, err
		}
		return ledger.End(req.Key, state, req.Result, c.limits.Once)
	}
}

func (s *Server) operationsOf(c *caller, sandbox string) (operation.Ledger, error) {
	r, err := c.sandbox(sandbox)
	if err != nil {
		return operation.Ledger{}, err
	}
	return s.Sandboxes.Operations(c.tenant, r)
}
