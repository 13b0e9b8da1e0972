package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
)

// healthyRoom is above every tier at which a full disk stops work, with the most data that can be unsealed.
const healthyRoom = 160 << 20

func (s *Server) healthRoutes() {
	handle(s, route{"health", http.MethodGet, "/health", hostOnly, "Say whether the disk, the bucket and the audit record work"},
		func(context.Context, *caller, *struct{}) (client.Health, error) { return s.Health(), nil })
}

// Health has fixed messages, since it is also served to whoever can reach the metrics.
func (s *Server) Health() client.Health {
	problems := []client.HealthProblem{}
	check := func(name string, fails bool, message string) {
		if fails {
			problems = append(problems, client.HealthProblem{Check: name, Message: message})
		}
	}
	remote := s.Library.RemoteStatus("")
	check("disk", s.Library.Room() < healthyRoom, `the home's disk is nearly full; remove what you can with "loam rm", and run "loam gc"`)
	check("remote", remote != nil && remote.Failure != nil, `the last request to the bucket failed; "loam status" says why`)
	check("audit", s.Library.Audit().Failing(), "the audit record cannot be written; the daemon's log says why")
	return client.Health{Healthy: len(problems) == 0, Problems: problems}
}
