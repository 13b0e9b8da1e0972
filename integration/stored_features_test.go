package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

const (
	storedPolicy = `
[[route]]
path = "/workspace"
backend = "volume"
exclude = [".env"]
`
	// The tests give it no credentials, so it makes no request.
	storedS3Route = `
[[route]]
path = "/dataset"
backend = "s3"
source = "s3://stored/dataset/"
credentials = "mount"
optional = true
`
	storedRequestKey = "stored"
)

var storedRequest = client.SnapshotRequest{Ref: "demo", Name: "v2"}

// useEveryStoredFeature leaves one of everything that a home can hold. A new feature adds itself here.
func useEveryStoredFeature(m *machine) (facts storedFacts) {
	t := m.t
	m.loam("drive", "create", "data")
	m.loam("create", "demo", "--drive", "data:/data", "--manifest", m.file("manifest.toml", "[env]\nCI = \"true\"\n"))
	root := m.mount("demo")
	work := root + "/workspace"
	storeEveryKindOfRow(m, work)
	writeFile(t, root+"/memories/notes.md", "remembered\n")
	writeFile(t, root+"/data/table.csv", "a,b\n1,2\n")
	writeFile(t, work+"/doomed", string(noise(3, 100*kib)))
	m.loam("snapshot", "demo", "doomed")
	check(t, os.Remove(work+"/doomed"))
	m.loam("snapshot", "demo", "v1", "--label", "step=1")
	m.loam("rm", "demo@doomed")

	storeLineage(m, work)
	storeConversation(m)
	storeArtifacts(m, root)
	m.loam("create", "reader", "--manifest", m.file("reader.toml", storedS3Route))
	writeFile(t, m.workspace("other", "--tenant", "acme", "--user", "auth0|123", "--owner", "1000:1000")+"/theirs", "theirs")
	m.loam("unmount", "other", "--tenant", "acme")
	m.loam("create", "erased", "--user", "erased")
	m.loam("erase", "--user", "erased", "--yes", "--json")
	_, err := m.api().Snapshot(client.WithIdempotencyKey(m.ctx, storedRequestKey), storedRequest)
	check(t, err)
	if ask[client.Collected](m, "gc").MovedBytes == 0 {
		t.Fatal("no blob moved, so no hint is stale")
	}
	for _, mount := range []string{"demo@v1", "side", "given --user guest", "other --tenant acme --user auth0|123"} {
		facts.Trees = append(facts.Trees, m.visit(strings.Fields(mount)...))
	}

	m.mount("brief", "--ephemeral", "--tenant", "acme")
	storeJournal(m, work)
	facts.Trees = append(facts.Trees, m.surveyRoutes("demo"))
	for command := range strings.Lines(storedQuestions) {
		facts.Answers = append(facts.Answers, m.answer(strings.Fields(command)...))
	}
	return facts
}

const storedQuestions = `log demo --json
log side --json
log drive/data --json
log memories/default --json
diff demo@v1 demo@v2 --json
artifact list demo --json
artifact versions demo report.md --json
artifact show demo report.md --json
artifact show demo user:site --json
artifact get demo report.md --approved
artifact get demo report.md --bundle
artifact get demo user:site
artifact get demo tenant:shared
artifact get gone kept
transcript read demo
transcript read demo@v2 --stream agents/reviewer
transcript list demo --json
op list demo --json
op pending side --json
audit --action promote --json
run reader -- grep -c /dataset /proc/self/mountinfo
key export`

// storeEveryKindOfRow also uses each codec, and enough rows for a tree of two levels.
func storeEveryKindOfRow(m *machine, work string) {
	plantEveryFileType(m.t, work)
	writeFile(m.t, work+"/large", string(noise(1, 40*kib))+strings.Repeat("text that compresses\n", 30_000))
	writeFile(m.t, work+"/noise", string(noise(2, 8*kib)))
	writeFile(m.t, work+"/short", strings.Repeat("short text\n", 200))
	writeFile(m.t, work+"/.env", "EXCLUDED=1\n")
	for i := range 20 {
		writeFile(m.t, fmt.Sprint(work, "/many/", i), strings.Repeat("inline", i))
	}
}

func storeLineage(m *machine, work string) {
	m.loam("fork", "demo@v1", "side", "--memories", "fork")
	side := m.mount("side")
	writeFile(m.t, side+"/workspace/merged", "from the side\n")
	writeFile(m.t, side+"/memories/learnt.md", "learnt\n")
	m.loam("unmount", "side")
	writeFile(m.t, work+"/undone", "undone\n")
	m.loam("restore", "demo@v1")
	m.loam("merge", "side", "demo", "--exclude", "merged") // leaves a pick
	m.loam("merge", "side", "demo")
	m.loam("fork", "drive/data", "copy")
	m.loam("create", "small")
	m.loam("import", filepath.Dir(m.file("given/file", "given")), "small:/workspace")
	m.loam("fork", "small", "given", "--user", "guest")
	m.loam("rm", "small")
}

const storedEntry = `{"uuid":"first","text":"hello"}` + "\n"

func storeConversation(m *machine) {
	m.say("demo", storedEntry+`{"text":"without a uuid"}`)
	m.say("demo", storedEntry, "--stream", "agents/reviewer")
	for _, key := range []string{"sent", "bounced", "unsettled"} {
		m.loam("op", "begin", "demo", key)
	}
	m.loam("op", "commit", "demo", "sent", "--result", `{"id":7}`)
	m.loam("op", "fail", "demo", "bounced")
}

func storeArtifacts(m *machine, root string) {
	for _, draft := range []string{"first\n", "second\n", "third\n"} {
		writeFile(m.t, root+"/outputs/report.md", draft)
		m.loam("turn", "demo", "--meta", "draft="+strings.TrimSpace(draft), "--input", "/workspace/short")
	}
	m.loam("artifact", "rm", "demo", "report.md", "--version", "1")
	m.loam("artifact", "approve", "demo", "report.md", "--version", "2")
	m.loam("promote", "demo", "/workspace/many", "--name", "user:site", "--model", "model-1", "--tool", "make=4")
	m.loam("promote", "demo", "/workspace/short", "--name", "tenant:shared")
	writeFile(m.t, m.mount("gone")+"/outputs/kept", "outlives its sandbox")
	m.loam("turn", "gone")
	m.loam("unmount", "gone")
	m.loam("rm", "gone")
}

// storeJournal leaves unsealed data, holes, shared chunks, an orphan, a mark and staged records.
func storeJournal(m *machine, work string) {
	t := m.t
	shell(t, work, `mv short renamed; fallocate --punch-hole --offset 4096 --length 8192 large`)
	from, to := openFile(t, work+"/large", os.O_RDONLY), openFile(t, work+"/cloned", os.O_RDWR|os.O_CREATE)
	_, err := unix.CopyFileRange(descriptor(from), nil, descriptor(to), nil, mib, 0)
	check(t, err)
	writeAt(t, openFile(t, work+"/orphan", os.O_RDWR|os.O_CREATE), 0, "open, and without a name")
	check(t, os.Remove(work+"/orphan"))
	check(t, to.Sync())
	m.say("demo", `{"text":"only in the journal"}`)
	for i := range int64(50) {
		writeAt(t, to, i, "x")
	}
}
