package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/sandbox"
)

func (s *Server) spaceRoutes() {
	handleBody(s, route{"measure", http.MethodPost, "/measure", hostOnly, "Measure the space of the store, and of every sandbox and drive"},
		func(ctx context.Context, _ *caller, req client.MeasureRequest) (client.Measured, error) {
			if req.IfCheap && !s.Library.IsCheapToMeasure() {
				return client.Measured{}, nil
			}
			ctx.Value(releaseKey{}).(func())() // Or this request would keep what the first seal gives up.
			if err := s.Library.Measure(ctx); err != nil {
				return client.Measured{}, err
			}
			return client.Measured{Space: s.homeSpace()}, nil
		})
}

func (s *Server) homeSpace() *client.Space { return sandbox.DescribeSpace(s.Library.Measured().Home) }
