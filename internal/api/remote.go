package api

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/sandbox"
)

func (s *Server) remoteRoutes() {
	handleBody(s, route{"sync", http.MethodPost, "/sync", hostOnly, "Wait until the bucket has every write so far"},
		func(_ context.Context, c *caller, req client.SyncRequest) (client.RemoteStatus, error) {
			r, err := c.optionalRef(req.Ref)
			if err == nil {
				err = s.Sandboxes.Sync(c.tenant, r, req.Prefer)
			}
			if err == nil {
				err = s.Library.Audit().Send()
			}
			if err != nil {
				return client.RemoteStatus{}, err
			}
			var status client.Status
			s.describeRemote(&status, c.tenant)
			return *status.Remote, nil
		})
}

func (s *Server) describeRemote(status *client.Status, tenant string) {
	from := s.Library.RemoteStatus(tenant)
	if from == nil {
		return
	}
	to := &client.RemoteStatus{URL: from.URL, Host: from.Host, UnsentBytes: from.UnsentBytes, CacheBytes: from.CacheBytes,
		Unsent: []string{}, Unmerged: []string{}, Fenced: []client.Fenced{}}
	status.Remote, status.RemoteBytesRead, status.RemoteBytesPrefetched = to, from.ReadBytes, from.PrefetchedBytes
	if from.Failure != nil {
		to.Failure = from.Failure.Error()
	}
	if !from.UnsentSince.IsZero() {
		to.UnsentSeconds = time.Since(from.UnsentSince).Round(time.Millisecond).Seconds()
	}
	for _, name := range from.Unsent {
		to.Unsent = append(to.Unsent, sandbox.RefOf(name))
	}
	for _, problem := range from.Unmerged {
		to.Unmerged = append(to.Unmerged, problem.Error())
	}
	slices.Sort(to.Unsent)
	slices.Sort(to.Unmerged)
	for _, fenced := range from.Fenced {
		described := client.Fenced{Ref: sandbox.RefOf(fenced.Name), Host: fenced.By, Time: fenced.Time}
		if fenced.Fork.Name != "" {
			described.Fork = sandbox.RefOf(fenced.Fork)
		}
		to.Fenced = append(to.Fenced, described)
	}
}
