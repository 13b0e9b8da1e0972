package sandbox

import (
	"context"
	"strings"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/transcript"
	"github.com/loamfs/loam/snapshot"
)

// UseSlack is how long after the last noted use there may have been another. It spares most mounts a record.
func (m *Manager) UseSlack() time.Duration {
	_, expiry := m.policy.Retention.Shortest()
	return min(expiry/100, snapshot.MaxUseSlack)
}

// noteUse puts off the expiry of the histories that st has opened.
func (st *state) noteUse() {
	for _, h := range st.acquired {
		st.manager.noteUse(h)
	}
}

// noteLastUse is noteUse at the end of a mount, whose snapshot other hosts need then keep no longer.
func (st *state) noteLastUse() {
	if st.unuse != nil {
		st.unuse()
		st.unuse = nil
	}
	st.noteUse()
}

// noteUse fails no request: a full disk must not keep a sandbox from mounting.
func (m *Manager) noteUse(h *snapshot.History) {
	if err := h.NoteUse(m.UseSlack()); err != nil {
		m.log.Warn("cannot note a use", "history", h.Info().ID, "code", fault.KindOf(err))
	}
}

// NoteMounts counts every mount as a use now, for other hosts and in case this one crashes.
func (m *Manager) NoteMounts() {
	for id := range m.Mounted() {
		if h, err := m.library.AcquireID(id); err == nil {
			m.noteUse(h)
			h.Release()
		}
	}
}

// RuleOf returns the rule for a history's automatic snapshots. A sandbox's is its workspace's.
func (m *Manager) RuleOf(name snapshot.Name) policy.Rule {
	retention := m.policy.Retention
	switch {
	case name.Kind == snapshot.Sandbox:
		return retention.OfRoute(policy.Workspace)
	case name.Kind == snapshot.Memories:
		for _, r := range m.policy.Routes {
			if isMemories(r) {
				return retention.OfRoute(r.Path)
			}
		}
		return retention.Rule
	case strings.HasPrefix(name.Name, "/"): // See sharedName.
		path, _, _ := strings.Cut(name.Name, "//")
		return retention.OfRoute(path)
	}
	return retention.OfDrive(name.Name)
}

// Reliance is the snapshots of other histories that a state's settings name.
type Reliance struct {
	// Memories is what forked memories began as, or nil.
	Memories *snapshot.Link
	// Drives has the routes that attach a drive's snapshot.
	Drives policy.Routes
}

// RelianceOf reads the settings of a history or of a snapshot.
func RelianceOf(encoded []byte) (Reliance, error) {
	s, err := decodeSettings(encoded)
	reliance := Reliance{Memories: s.MemoriesFrom}
	for _, r := range s.Routes {
		if _, pinned := r.Drive(); r.Backend == policy.Drive && pinned != "" {
			reliance.Drives = append(reliance.Drives, r)
		}
	}
	return reliance, err
}

// ExpireSandbox removes a sandbox that is still unused. Its artifacts stay.
func (m *Manager) ExpireSandbox(ctx context.Context, of *snapshot.Standing) error {
	unlock, err := m.lockSetUp(of.Name)
	if err != nil {
		return err
	}
	defer unlock()
	_, err = m.artifacts.Removing(ctx, Removal{Tenant: of.Name.Tenant, Sandbox: of.Name.Name}, func() error { return m.library.RemoveUnused(of) })
	return err
}

// ExpireTranscript removes the live transcript of a sandbox that is still unused, and says what that held.
func (m *Manager) ExpireTranscript(of *snapshot.Standing, dryRun bool) (removed client.RemovedStreams, err error) {
	seen := m.library.View(of.Volumes[snapshot.TranscriptVolume])
	streams, err := transcript.List(seen, "")
	if dryRun || len(streams) == 0 || err != nil {
		for _, stream := range streams {
			removed.Streams, removed.Entries = removed.Streams+1, removed.Entries+stream.Entries
		}
		return removed, err
	}
	position, err := transcript.Position(seen)
	if err != nil {
		return removed, err
	}
	unlock, err := m.lockSetUp(of.Name)
	if err != nil {
		return removed, err
	}
	defer unlock()
	if m.isMounted(of.Name) {
		return removed, snapshot.ErrUsed
	}
	err = m.library.ExpireVolume(of, snapshot.TranscriptVolume, func(h *snapshot.History) error {
		done, err := transcript.Expire(h.Volume(snapshot.TranscriptVolume), position)
		if err == nil {
			removed = done
		}
		return err
	}, func(h *snapshot.History) bool {
		left, err := transcript.List(h.Volume(snapshot.TranscriptVolume), "")
		return len(left) == 0 && err == nil
	})
	return removed, err
}
