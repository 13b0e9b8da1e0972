package integration

import (
	"slices"
	"testing"

	"github.com/loamfs/loam/client"
)

// unsettled mounts a sandbox, and returns the operations and artifacts that its agent must reconcile.
func (m *machine) unsettled(sandbox string, flags ...string) []string {
	m.t.Helper()
	mount := m.mounted(sandbox, flags...)
	wantEqual(m.t, "why that is incomplete", mount.Incomplete, "")
	return slices.Concat(opStates(mount.PendingOps), versioned(mount.UnrecordedArtifacts))
}

// An agent publishes a report and begins to mail it, and everything dies before its transcript says so.
// Whoever resumes it is told of both, and does neither twice.
func TestAcceptance02CrashBetweenArtifactAndTranscript(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	m, _ := f.startHost()
	dir := m.mount("demo")
	writeFile(t, dir+"/outputs/draft.md", "draft")
	m.say("demo", said("made the draft"))
	m.loam("turn", "demo")
	wantEqual(t, "unsettled after a whole turn", m.unsettled("demo"), nil)

	writeFile(t, dir+"/outputs/report.md", "report")
	m.inside("demo", `loam=${LOAM_SOCKET%/*}/loam; $loam promote self /outputs/report.md; $loam op begin self email`)
	m.crash()

	// The transcript is behind, the artifact is whole, and the mount names the gap.
	m.start()
	gap := []string{"email pending", "report.md@1"}
	wantEqual(t, "unsettled after the crash", m.unsettled("demo"), gap)
	wantMention(t, m.loam("mount", "demo", dir), "pending operation: email", "no transcript entry after it: report.md")
	m.wantTranscript("demo", said("made the draft"))
	wantEqual(t, "the artifact", m.loam("artifact", "get", "demo", "report.md"), "report")
	m.loam("artifact", "verify", "demo", "report.md")
	seen := ask[client.ArtifactDetail](m, "artifact", "show", "demo", "report.md").Provenance.Observed
	wantEqual(t, "the entries before the artifact", seen.TranscriptPosition, 1)

	// The gap is a fact of the sandbox, so another host finds it too.
	m.loam("unmount", "demo")
	other, _ := f.startHost()
	wantEqual(t, "unsettled on another host", other.unsettled("demo"), gap)
	wantEqual(t, "pending operations", opStates(ask[[]client.Op](other, "op", "pending", "demo")), gap[:1])

	// The agent repeats its step. It gets no second version, and no leave to send a second mail.
	wantEqual(t, "the second begin", other.loam("op", "begin", "demo", "email"), "pending\n")
	wantEqual(t, "what the turn promotes", versioned(ask[client.Turn](other, "turn", "demo").Artifacts), nil)
	other.loam("op", "commit", "demo", "email")
	other.say("demo", said("made the draft", "sent the report"))
	other.wantTranscript("demo", said("made the draft", "sent the report"))
	wantEqual(t, "unsettled in the end", other.unsettled("demo"), nil)
	wantEqual(t, "versions", versioned(ask[[]client.Artifact](other, "artifact", "versions", "demo", "report.md")), gap[1:])
}
