package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// planted gives a user a snapshot, an artifact, and a mount with unsealed data. It returns the user's id.
func (m *machine) planted(user string, flags ...string) (owner, workspace string) {
	with := func(args ...string) []string { return append(args, flags...) }
	root := m.mount(user+"-job", with("--user", user)...)
	writeFile(m.t, root+"/outputs/report", string(noise(1, 50*kib)))
	m.loam(with("turn", user+"-job")...)
	writeFile(m.t, root+"/workspace/unsealed", user)
	return ask[client.Erased](m, with("erase", "--user", user, "--dry-run")...).Owner, root + "/workspace"
}

func TestAnErasureThatIsKilledAnywhereIsFinished(t *testing.T) {
	m := startMachine(t)
	_, kept := m.planted("bob")
	public := m.file("public.pem", m.loam("key", "export"))
	for step, reached := 1, true; reached; step += scaled(4, 1) {
		owner, _ := m.planted("canary")
		var first outcome
		reached = m.killAtStep(step, nil, func() { first = m.try("erase", "--user", "canary", "--yes", "--json") })
		m.eventually("a new worker answers", m.answers)
		if first.code != 0 {
			if again := m.try("erase", "--user", "canary", "--yes", "--json"); again.code == 0 {
				first = again
			} else {
				t.Fatalf("after a kill at step %d: %v, and then %v", step, first, again)
			}
		}
		wantMention(t, m.loam("verify", m.file("receipt.json", first.stdout), "--public-key", public), "canary-job")
		m.refuses(exitNotFound, "log", "canary-job")
		wantEqual(t, "what is named by the id", m.remains().named(owner), nil)
	}
	wantFile(t, kept+"/unsealed", "bob")
	m.loam("check", "--read-data")
	m.loam("audit", "verify")
	m.stop()
	m.remains().wantNoTrace(t, "canary")
}

func TestErasingATenantLeavesTheOthersAndFreesItsName(t *testing.T) {
	m := startMachine(t)
	_, kept := m.planted("bob")
	user, workspace := m.planted("canary", "--tenant", "acme")
	m.loam("drive", "create", "canary-drive", "--tenant", "acme")
	m.refusesAll(
		mistakeOf(exitUsage, "--yes", "erase", "--whole-tenant", "--tenant", "acme"),
		mistakeOf(exitUsage, "--whole-tenant", "erase", "--yes"),
		mistakeOf(exitUsage, "--whole-tenant", "erase", "--yes", "--whole-tenant", "--user", "bob"),
		mistakeOf(exitUsage, "--dry-run", "erase", "--yes", "--dry-run", "--user", "bob"),
		mistakeOf(exitUsage, "receipt", "erase", "--yes", "--user", "bob", "--receipt", m.path("missing/receipt")),
		mistakeOf(exitConflict, "exists", "erase", "--yes", "--user", "bob", "--receipt", m.file("taken", "")),
		mistakeOf(exitNotFound, "canary", "erase", "--yes", "--user", "canary"),
		mistakeOf(exitNotFound, "stored nothing", "erase", "--yes", "--whole-tenant", "--tenant", "other"),
	)
	printed := m.loam("erase", "--whole-tenant", "--tenant", "acme", "--yes", "--receipt", m.path("receipt.json"))
	wantMention(t, printed, "erased the whole tenant acme", "drive/canary-drive", "canary-job", "report version 1")
	erased := decode[client.Erased](t, readFile(t, m.path("receipt.json")))
	m.loam("verify", m.path("receipt.json"), "--public-key", m.file("public.pem", erased.PublicKey))
	if _, err := os.ReadFile(workspace + "/unsealed"); err == nil {
		t.Error("a mount outlived the erasure")
	}
	left := m.remains()
	wantEqual(t, "what is named by the ids", append(left.named(user), left.named(erased.Owner)...), nil)
	left.wantNoTrace(t, "canary")
	wantFile(t, kept+"/unsealed", "bob")

	wantEqual(t, "the new owner's source", m.mounted("canary-job", "--tenant", "acme", "--user", "canary").Source, client.SourceFresh)
	wantEqual(t, "its artifacts", len(ask[[]client.Artifact](m, "artifact", "list", "canary-job", "--tenant", "acme")), 0)
	m.loam("gc")
	m.loam("check", "--read-data")
}

func TestAnExpiredArtifactOfTheTenantsDoesNotNameItsUsersSandbox(t *testing.T) {
	m := startWithPolicy(t, "[retention.artifacts]\nkeep_last = 1\nkeep_within = '1s'")
	m.planted("canary")
	for _, file := range []string{"/outputs/report", "/workspace/unsealed"} {
		m.loam("promote", "canary-job", file, "--name", "tenant:handbook")
	}
	m.eventually("a version expires", func() bool {
		m.loam("gc")
		return strings.Contains(m.loam("audit", "--action", "remove-artifact", "--json"), "handbook")
	})
	m.loam("erase", "--user", "canary", "--yes", "--json")
	remains{"the audit record": []byte(m.loam("audit", "--json"))}.wantNoTrace(t, "canary")
}

func TestAUsersArtifactIsNotRecordedAsThatOfTheNextSandboxOfAName(t *testing.T) {
	m := startMachine(t)
	m.inside("job", "echo secret > notes", "--user", "ann")
	id := ask[client.Artifact](m, "promote", "job", "/workspace/notes", "--name", "user:canary").ID
	m.loam("rm", "job")
	m.loam("create", "job", "--user", "bob")
	m.loam("artifact", "get", id)
	wantMention(t, m.loam("erase", "--user", "ann", "--yes", "--json"), "user:canary at ")
	remains{"the audit record": []byte(m.loam("audit", "--json"))}.wantNoTrace(t, "canary")
}

func TestAnErasureOnANewHostKeepsItsActor(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a, _ := f.startHost()
	a.loam("create", "job", "--user", "ann")
	b, _ := f.startHost()
	b.loam("--actor", "ticket 7", "erase", "--user", "ann", "--yes", "--json")
	wantMention(t, b.loam("audit", "--action", "erase", "--json"), "ticket 7")
}

func TestAReceiptNamesWhatAUserGaveAway(t *testing.T) {
	m := startMachine(t)
	m.planted("ann")
	m.loam("promote", "ann-job", "/outputs/report", "--name", "tenant:handbook")
	m.loam("fork", "ann-job", "given", "--user", "bob")
	m.loam("drive", "create", "copied", "--from", "ann-job:/workspace")
	m.loam("create", "picked", "--user", "bob")
	m.loam("restore", "ann-job@latest", "--into", "picked", "--path", "/workspace/unsealed")
	for _, drive := range []string{"brief", "busy", "read"} {
		m.loam("drive", "create", drive)
	}
	m.inside("gone", "echo secret > /data/file", "--user", "ann", "--ephemeral", "--drive", "brief:/data", "--drive", "read:/read:ro")
	m.loam("drive", "create", "bygone", "--user", "ann")
	m.inside("gone", "true", "--user", "ann", "--ephemeral", "--drive", "bygone:/data")
	m.loam("rm", "drive/bygone")
	finish := m.runUntilTold("running", "--user", "ann", "--drive", "busy:/data")
	m.mount("watcher", "--user", "bob", "--drive", "busy:/data:ro")
	var unreached strings.Builder
	for _, u := range ask[client.Erased](m, "erase", "--user", "ann", "--yes").Unreached {
		unreached.WriteString(u.Kind + " " + u.Name + "\n")
	}
	wantMention(t, unreached.String(), "copy given\n", "copy drive/copied\n", "copy picked\n", "tenant_artifact tenant:handbook version 1",
		"container running:/data\n", "tenant_drive drive/brief\ntenant_drive drive/busy\ntenant_artifact")
	wantEqual(t, "what the run can still read", finish("cat file").stdout, "")

	// They stay whole, and all that looks at their origin still works.
	wantEqual(t, "the fork", m.inside("given", "cat unsealed"), "ann")
	wantEqual(t, "the artifact", m.loam("artifact", "get", "given", "tenant:handbook"), string(noise(1, 50*kib)))
	m.loam("fork", "given", "again")
	for _, command := range []string{"tree", "list", "log given", "diff given", "merge again given", "artifact show given tenant:handbook",
		"artifact verify given tenant:handbook", "artifact rm given tenant:handbook", "gc", "check --read-data", "rm given"} {
		m.loam(strings.Fields(command)...)
	}
}

func TestASnapshotThatAnotherHostHasMountedIsNotRemoved(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	a.loam("create", "job")
	a.loam("snapshot", "job", "v1", "--wait", "remote")
	a.loam("snapshot", "job", "v2", "--wait", "remote")
	b.mount("job@v1")
	a.refusesAll(mistakeOf(exitConflict, "another host has mounted", "rm", "job@v1"), mistakeOf(exitConflict, "another host has mounted", "rm", "job"))
	a.loam("rm", "job@v2")
	b.loam("unmount", "job")
	a.loam("rm", "job")
}
