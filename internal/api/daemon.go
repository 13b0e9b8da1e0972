package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
)

func (s *Server) daemonRoutes() {
	handle(s, route{"status", http.MethodGet, "/status", hostOnly, "Report the daemon's space and the tenant's mounts"},
		func(_ context.Context, c *caller, _ *struct{}) (client.Status, error) {
			status := s.Process.Status()
			status.Mounts = s.Sandboxes.Mounts(c.tenant)
			status.Space = s.homeSpace()
			s.describeRemote(&status, c.tenant)
			return status, nil
		})
	handle(s, route{"stop", http.MethodPost, "/daemon/stop", hostOnly, "Unmount every sandbox and end the daemon"},
		func(_ context.Context, c *caller, _ *struct{}) (client.Stopped, error) {
			stopped := client.Stopped{Processes: s.processes()}
			err := s.Process.Stop()
			if remote := s.Library.RemoteStatus(c.tenant); remote != nil {
				for _, problem := range remote.Unmerged {
					stopped.Unmerged = append(stopped.Unmerged, problem.Error())
				}
			}
			return stopped, err
		})
	handle(s, route{"restart", http.MethodPost, "/daemon/restart", hostOnly, "Swap the worker under live mounts"},
		func(context.Context, *caller, *struct{}) (client.Processes, error) {
			return s.processes(), s.Process.Restart()
		})
}

func (s *Server) processes() client.Processes {
	status := s.Process.Status()
	return client.Processes{Home: status.Home, SupervisorPID: status.SupervisorPID, WorkerPID: status.WorkerPID}
}
