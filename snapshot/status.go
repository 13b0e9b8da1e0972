package snapshot

import (
	"time"

	"github.com/loamfs/loam/cas"
)

// RemoteStatus is how a home stands with its bucket.
type RemoteStatus struct {
	cas.RemoteStatus
	URL, Host string
	// Failure is that of the last request.
	Failure error
	// These are of one tenant.
	Unsent   []Name
	Unmerged []error
	Fenced   []Fenced
}

// RemoteStatus returns nil for a home with no remote.
func (l *Library) RemoteStatus(tenant string) *RemoteStatus {
	r := l.remote
	if r == nil {
		return nil
	}
	status := &RemoteStatus{RemoteStatus: l.blobs.RemoteStatus(), URL: r.URL(), Host: r.Self.Name, Failure: r.Failure()}
	status.UnsentBytes += l.store.DirtyBytes()
	for _, h := range r.tendedNow() {
		since := h.unsentSince(time.Now())
		if !since.IsZero() && (status.UnsentSince.IsZero() || since.Before(status.UnsentSince)) {
			status.UnsentSince = since
		}
		if h.key.Tenant != tenant {
			continue
		}
		if !since.IsZero() {
			status.Unsent = append(status.Unsent, h.Info().Name)
		}
		if problem := h.Unmerged(); problem != nil {
			status.Unmerged = append(status.Unmerged, problem)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fenced := range r.fenced {
		if fenced.Name.Tenant == tenant {
			status.Fenced = append(status.Fenced, *fenced)
		}
	}
	return status
}
