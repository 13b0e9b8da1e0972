package integration

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

// audited returns the records that a filter chooses, each as its action, outcome and source.
func (m *machine) audited(flags ...string) (records []string) {
	m.t.Helper()
	for _, r := range ask[[]client.AuditRecord](m, append([]string{"audit"}, flags...)...) {
		records = append(records, strings.Join(append([]string{r.Action, r.Outcome, string(r.Via)}, r.Overrides...), " "))
	}
	return records
}

func TestAuditTellsWhoDidWhatAcrossAKill(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo", "--user", "alice", "--actor", "orchestrator")
	inside := []string{"--socket", dir + "/.loam/control.sock"}
	writeFile(t, dir+"/outputs/report", "the content")
	m.loam(append(inside, "snapshot", "self", "v1")...)
	m.loam(append(inside, "turn", "self")...)
	m.refuses(exitRefused, append(inside, "rm", "self")...)
	m.refuses(exitRefused, append(inside, "audit")...)
	m.killWorker()
	middle := time.Now()
	m.loam("restore", "demo@v1")
	m.loam("export", "demo", m.path("demo.tar"))
	m.loam("unmount", "demo")
	m.loam("rm", "demo", "--artifacts")
	m.loam("run", "brief", "--ephemeral", "--user", "bob", "--", "true")

	later := []string{"snapshot done daemon", "restore done host", "export done host", "snapshot done daemon", "unmount done host", "remove done host artifacts"}
	all := slices.Concat([]string{"mount done host", "snapshot done sandbox", "turn done sandbox", "promote done sandbox", "remove refused sandbox", "audit refused sandbox"}, later)
	wantEqual(t, "the user's records", m.audited("--user", "alice"), all)
	wantEqual(t, "the sandbox's records", m.audited("--sandbox", "demo", "--since", "1h"), all)
	wantEqual(t, "the later records", m.audited("--sandbox", "demo", "--since", middle.Format(time.RFC3339Nano)), later)
	wantEqual(t, "the refusals", m.audited("--outcome", "refused"), []string{"remove refused sandbox", "audit refused sandbox"})
	wantEqual(t, "an ephemeral run", m.audited("--user", "bob"), []string{"start-run done host", "remove done daemon", "end-run done host"})
	wantEqual(t, "an unknown user", m.loam("--json", "audit", "--user", "nobody"), "[]\n")
	wantMention(t, m.loam("audit"), "for orchestrator", "/outputs/report", "cannot be done from inside")
	wantMention(t, m.loam("audit", "verify"), "whole")
	wantMention(t, m.refuses(exitUsage, "audit", "--since", "yesterday"), "--since")
	m.refuses(exitUsage, "audit", "verfy")
	m.refuses(exitUsage, "list", "--actor", strings.Repeat("a", 257))
}

func TestAuditTellsOfARequestThatAKillCutShort(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	importing := m.command("import", "-", "demo:/workspace")
	archive, err := importing.StdinPipe()
	check(t, err)
	check(t, importing.Start())
	// More than the buffers on the way take, so the request has begun.
	entry := tar.NewWriter(archive)
	check(t, entry.WriteHeader(&tar.Header{Name: "endless", Size: 64 * mib}))
	_, err = entry.Write(noise(1, 8*mib))
	check(t, err)
	m.killWorker()
	check(t, archive.Close())
	wantEqual(t, "the import failed", importing.Wait() != nil, true)
	wantEqual(t, "the records", m.audited("--sandbox", "demo"), []string{"create done host", "import interrupted host"})
}

func TestAuditVerifyFindsTampering(t *testing.T) {
	m := newMachine(t)
	for life := range 3 { // Each start closes a segment.
		m.start()
		for i := range 3 {
			m.loam("drive", "create", fmt.Sprint("d", 3*life+i))
		}
		m.stop()
	}
	dir, saved := filepath.Join(m.home, "audit"), m.path("saved")
	check(t, os.CopyFS(saved, os.DirFS(dir)))
	segments, err := filepath.Glob(dir + "/0*")
	check(t, err)
	wantEqual(t, "segments", len(segments), 3)
	edit := func(path string, change func([]byte) []byte) func() {
		return func() { writeFile(t, path, string(change([]byte(readFile(t, path))))) }
	}
	// Records of one action have one length, which is the distance between their actions' names.
	action := []byte("create-drive")
	records := func(content []byte) (start, length int) {
		start = bytes.Index(content, action)
		return start, bytes.Index(content[start+1:], action) + 1
	}
	for name, tamper := range map[string]func(){
		"a changed record": edit(segments[1], func(c []byte) []byte { return bytes.Replace(c, action, []byte("create-drove"), 1) }),
		"a removed record": edit(segments[1], func(c []byte) []byte { at, n := records(c); return slices.Delete(c, at, at+n) }),
		"reordered records": edit(segments[1], func(c []byte) []byte {
			at, n := records(c)
			return slices.Concat(c[:at], c[at+n:at+2*n], c[at:at+n], c[at+2*n:])
		}),
		"a truncated end":         edit(segments[2], func(c []byte) []byte { return c[:len(c)/2] }),
		"a removed first segment": func() { check(t, os.Remove(segments[0])) },
		"a removed last segment":  func() { check(t, os.Remove(segments[2])) },
	} {
		tamper()
		m.start()
		m.loam("list") // Damage to the record stops no work.
		if got := m.try("--json", "audit", "verify"); got.code != exitDamaged || len(decode[client.AuditVerified](t, got.stdout).Problems) == 0 {
			t.Errorf("%s: %v", name, got)
		}
		m.stop()
		check(t, os.RemoveAll(dir))
		check(t, os.CopyFS(dir, os.DirFS(saved)))
	}
	m.start()
	m.loam("audit", "verify")
}

func TestAuditSpansHostsAndOutlastsAnErasure(t *testing.T) {
	t.Parallel()
	const user = "canary-user"
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	a.loam("create", "kept", "--user", "bob")
	a.loam("create", user+"-old", "--user", user)
	dir := a.mount(user+"-chat", "--user", user, "--actor", user)
	writeFile(t, dir+"/outputs/"+user, "text")
	made := ask[client.Artifact](a, "promote", user+"-chat", "/outputs/"+user)
	a.loam("artifact", "get", made.ID)
	a.loam("unmount", user+"-chat")
	a.loam("sync")
	b.loam("rm", user+"-old") // The first that this host hears of the user.
	b.mount(user+"-chat", "--force")
	b.loam("export", user+"-chat", b.path("chat.tar"))
	b.loam("sync")

	asked := []string{"--action", "get-artifact", "--action", "remove", "--action", "mount", "--action", "export", "--action", "erase"}
	want := []string{"mount done host", "get-artifact done host", "remove done host", "mount done host force", "export done host"}
	for _, m := range []*machine{a, b} {
		wantEqual(t, "the records of both hosts", m.audited(append(asked, "--user", user)...), want)
	}
	erased := ask[client.Erased](a, "erase", "--user", user, "--yes", "--actor", "ticket 7", "--receipt", a.path("receipt"))
	var exports []string
	for _, place := range erased.Unreached {
		if name, _, dated := strings.Cut(place.Name, " at "); place.Kind == "export" && dated {
			exports = append(exports, name)
		}
	}
	wantEqual(t, "the receipt's exports", exports, []string{user, user + "-chat"})

	fresh, _ := f.startHost()
	for _, m := range []*machine{a, b, fresh} {
		wantEqual(t, "the erased owner's records", m.audited(append(asked, "--owner", erased.Owner)...), append(want, "erase done host"))
		wantEqual(t, "another user's records", m.audited("--user", "bob"), []string{"create done host"})
		shown := m.loam("audit")
		wantMention(t, shown, "ticket 7", "(erased "+erased.Owner)
		wantEqual(t, "the name is shown", strings.Contains(shown+m.loam("--json", "audit"), user), false)
		wantMention(t, m.loam("audit", "verify"), "whole")
		found := capture(exec.Command("grep", "-rl", "--devices=skip", user, m.home, m.path("daemon.log")))
		wantEqual(t, "files with the name", found.String(), outcome{code: 1}.String())
	}
	wantEqual(t, "chains", len(ask[client.AuditVerified](fresh, "audit", "verify").Chains), 3)
}

func TestAuditRecordsExpire(t *testing.T) {
	m := startWithPolicy(t, "[retention.audit]\nexpire_after = \"1s\"\n")
	m.loam("create", "old")
	m.eventually("the record has expired", func() bool { return len(m.audited("--sandbox", "old")) == 0 })
	if chain := ask[client.AuditVerified](m, "audit", "verify").Chains[0]; chain.First < 2 {
		t.Errorf("got %+v", chain)
	}
}
