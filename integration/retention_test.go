package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/loamfs/loam/client"
)

const keepOneSnapshot = "[retention]\nkeep_last = 1\nkeep_within = '1ms'\n"

// refs lists the snapshots by id, newest first.
func (m *machine) refs(of string) (refs []string) {
	log, err := m.api().Log(m.ctx, client.LogRequest{Ref: of})
	check(m.t, err)
	for _, s := range log {
		refs = append(refs, of+"@"+s.ID)
	}
	return refs
}

// step writes noise to /workspace/data, and returns the ref of an automatic snapshot.
func (m *machine) step(sandbox string, seed int) string {
	writeFile(m.t, m.path("mnt", sandbox, "workspace", "data"), string(noise(seed, 100*kib)))
	taken, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: sandbox})
	check(m.t, err)
	return taken.Ref
}

func (m *machine) collectUntil(what string, holds func() bool) {
	m.t.Helper()
	m.eventually(what, func() bool {
		m.loam("gc", "--grace", "0s")
		return holds()
	})
}

func TestRetentionRefusesValuesThatWouldTakeEverything(t *testing.T) {
	m := newMachine(t)
	for _, line := range []string{"keep_last = 0", "keep_within = '-1h'", "expire_after = '0s'", "sandboxes.expire_after = '999999999d'"} {
		wantMention(t, m.refuses(exitUsage, "daemon", "--policy", m.file("policy.toml", "[retention]\n"+line)), "policy.toml:2:")
	}
}

func TestRetentionLeavesWhatIsMounted(t *testing.T) {
	m := startWithPolicy(t, "")
	m.mount("demo")
	shown, _, newest := m.step("demo", 1), m.step("demo", 2), m.step("demo", 3)
	m.loam("mount", shown, m.path("old"))
	m.loam("create", "idle")
	m.file("policy.toml", keepOneSnapshot+"expire_after = '1s'\nsandboxes.expire_after = '1s'\n")
	m.loam("daemon", "restart")
	m.collectUntil("the idle sandbox goes", func() bool { return m.try("log", "idle").code == exitNotFound })
	wantEqual(t, "the snapshots", m.refs("demo"), []string{newest, shown})
	m.refuses(exitConflict, "rm", shown)
	m.refuses(exitConflict, "rm", "demo")
	wantStored(t, m.path("old", "workspace", "data"), noise(1, 100*kib))
	wantStored(t, m.path("mnt", "demo", "workspace", "data"), noise(3, 100*kib))

	m.loam("unmount", shown)
	m.collectUntil("the snapshot goes", func() bool { return len(m.refs("demo")) == 1 })
	m.loam("unmount", "demo")
	m.collectUntil("the sandbox goes", func() bool { return m.try("log", "demo").code == exitNotFound })
}

// A run lasts for hours, and must not keep the snapshots that are made meanwhile.
func TestRetentionGoesOnDuringARun(t *testing.T) {
	m := startWithPolicy(t, keepOneSnapshot)
	finish := m.runUntilTold("demo")
	for range 3 {
		m.loam("snapshot", "demo")
	}
	m.eventually("the old snapshots go", func() bool { return len(m.refs("demo")) == 1 })
	wantEqual(t, "the run's exit code", finish("true").code, 0)
}

func TestRetentionWaitsForTheHostThatHoldsOrShowsASandbox(t *testing.T) {
	f := newFleet(t)
	busy, _ := f.startHost()
	busy.mount("demo")
	shown, doomed, newest := busy.step("demo", 1), busy.step("demo", 2), busy.step("demo", 3)
	busy.loam("sync")
	tidy, _ := f.newHost()
	tidy.start(append(f.flags(), "--policy", tidy.file("policy.toml", keepOneSnapshot))...)
	wantMention(t, tidy.loam("gc"), "put off expiry for demo", "holds it")
	wantEqual(t, "the snapshots of a held sandbox", tidy.refs("demo"), []string{newest, doomed, shown})

	busy.loam("mount", shown, busy.path("old"))
	busy.loam("unmount", "demo")
	tidy.collectUntil("one snapshot goes", func() bool { return len(busy.refs("demo")) < 3 })
	wantEqual(t, "the snapshots", busy.refs("demo"), []string{newest, shown})
	wantStored(t, busy.path("old", "workspace", "data"), noise(1, 100*kib))

	busy.loam("unmount", shown)
	tidy.collectUntil("the other goes", func() bool { return len(busy.refs("demo")) == 1 })
	busy.eventually("the first host may mount it again", func() bool { return busy.try("mount", "demo", busy.path("again")).code == 0 })
	wantStored(t, busy.path("again", "workspace", "data"), noise(3, 100*kib))
}

func TestRetentionAndCollectionSurviveAKillAtEveryStep(t *testing.T) {
	m := startWithPolicy(t, keepOneSnapshot)
	for step, reached := 1, true; reached; step += scaled(2, 1) {
		sandbox := fmt.Sprint("demo-", step)
		m.mount(sandbox)
		m.step(sandbox, 4*step)
		m.loam("snapshot", sandbox, "named")
		m.loam("fork", m.step(sandbox, 4*step+1), "side")
		m.step(sandbox, 4*step+2)
		newest := m.step(sandbox, 4*step+3)
		reached = m.killAtStep(step, nil, func() { _, _ = m.api().Collect(m.ctx, client.CollectRequest{}) })
		m.eventually("a worker answers", m.answers)

		for ref, seed := range map[string]int{sandbox + "@named": 4 * step, "side": 4*step + 1, newest: 4*step + 3, sandbox: 4*step + 3} {
			wantBytes(t, fmt.Sprint(ref, " after step ", step), m.loam("cat", ref+":/workspace/data"), noise(seed, 100*kib))
		}
		m.loam("check", "--read-data")
		m.collectUntil("the work is finished", func() bool { return len(m.refs(sandbox)) == 3 })
		wantEqual(t, "the newest stayed", slices.Contains(m.refs(sandbox), newest), true)
		m.loam("unmount", sandbox)
		m.loam("rm", "side")
		m.loam("rm", sandbox)
	}
}
