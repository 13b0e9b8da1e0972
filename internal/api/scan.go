package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
)

type scanParams struct {
	Ref       string   `query:"ref" required:"true"`
	Temporary []string `query:"temporary,explode" doc:"Patterns for more names of temporary files and directories."`
}

func (s *Server) scanRoutes() {
	handle(s, route{"scan", http.MethodGet, "/scan", hostOnly, "Find secrets and risky files"},
		func(ctx context.Context, c *caller, in *scanParams) (client.Scanned, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.Scanned{}, err
			}
			return s.Sandboxes.Scan(ctx, c.tenant, r, client.ScanRequest{Temporary: in.Temporary})
		})
}
