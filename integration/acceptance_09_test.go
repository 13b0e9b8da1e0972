package integration

import (
	"fmt"
	"testing"

	"github.com/loamfs/loam/client"
)

// An agent drafts a report over four turns, and one version is approved. With nobody asking, the old workspace
// states and drafts expire, and later the idle sandbox. Another host finds the deliverable, and little else.
func TestAcceptance09ExpireOldStateAndKeepDeliverables(t *testing.T) {
	t.Parallel()
	const rules = "[retention]\nkeep_last = 2\nkeep_within = '1s'\n[retention.artifacts]\nkeep_last = 1\nkeep_within = '1s'\n"
	f := newFleet(t)
	m, _ := f.newHost()
	m.start(f.flags()...)
	dir := m.mount("demo")
	var turns []string
	for turn := 1; turn <= 4; turn++ {
		writeFile(t, dir+"/workspace/data", string(noise(turn, mib)))
		writeFile(t, dir+"/outputs/report.txt", fmt.Sprint("draft ", turn))
		turns = append(turns, ask[client.Turn](m, "turn", "demo").Ref)
	}
	m.loam("artifact", "approve", "demo", "report.txt", "--version", "2")
	m.inside("release", `echo shipped >notes`)
	m.loam("snapshot", "release", "v1")
	versions := func(m *machine) []string {
		return versioned(ask[[]client.Artifact](m, "artifact", "versions", "demo", "report.txt"))
	}
	wantEqual(t, "what the default policy lets go of", ask[client.Collected](m, "gc").Expired, nil)

	// Under a shorter policy the daemon keeps the last two states, the newest version and the approved one.
	m.stop()
	m.start(append(f.flags(), "--policy", m.file("policy.toml", rules))...)
	dir = m.mount("demo")
	m.eventually("old states and drafts expire", func() bool { return len(m.refs("demo")) == 2 && len(versions(m)) == 2 })
	wantEqual(t, "the snapshots", m.refs("demo"), []string{turns[3], turns[2]})
	wantEqual(t, "the versions", versions(m), []string{"report.txt@2", "report.txt@4"})
	m.refuses(exitNotFound, "restore", turns[1])
	wantStored(t, dir+"/workspace/data", noise(4, mib))
	wantBytes(t, "the state before", m.loam("cat", turns[2]+":/workspace/data"), noise(3, mib))
	m.refuses(exitConflict, "rm", "demo")
	m.stop()

	// Another host, whose policy lets idle sandboxes and unused artifacts expire, removes all but what was approved or named.
	other, _ := f.newHost()
	other.start(append(f.flags(), "--policy", other.file("policy.toml", rules+"expire_after = '1s'\n[retention.sandboxes]\nexpire_after = '1s'\n"))...)
	other.collectUntil("the idle sandbox and its last draft expire", func() bool {
		return other.try("log", "demo").code == exitNotFound && len(versions(other)) == 1
	})
	other.eventually("the bucket is rid of them", func() bool {
		return ask[client.Collected](other, "gc", "--grace", "0s").BucketBytes < mib/2
	})
	other.stop()

	last, _ := f.startHost()
	wantEqual(t, "the deliverable", last.loam("artifact", "get", "demo", "report.txt", "--approved"), "draft 2")
	last.loam("artifact", "verify", "demo", "report.txt", "--version", "2")
	wantEqual(t, "the named snapshot", last.loam("cat", "release@v1:/workspace/notes"), "shipped\n")
	last.loam("check", "--read-data")
}
