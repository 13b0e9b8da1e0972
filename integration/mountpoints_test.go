package integration

import (
	"fmt"
	"testing"
)

func TestABlockedMountPointFailsOnlyThatMount(t *testing.T) {
	m := startWithPolicy(t, "")
	m.loam("drive", "create", "t")
	m.inside("x", `echo kept | tee file /memories/notes`)
	m.refusesAll(
		mistakeOf(exitConflict, "/workspace/file", "run", "x", "--drive", "t:/outputs/made:ro", "--drive", "t:/workspace/file:ro", "--", "true"),
		mistakeOf(exitConflict, "/memories/notes", "run", "x", "--drive", "t:/memories/notes/below:ro", "--", "true"),
		mistakeOf(exitConflict, "/memories/notes", "run", "x", "--memories", "fork", "--drive", "t:/memories/notes:ro", "--", "true"),
		mistakeOf(exitConflict, "/memories/notes", "run", "y", "--drive", "t:/memories/notes:ro", "--", "true"),
		mistakeOf(exitConflict, "/workspace/file", "create", "y", "--from", "x", "--drive", "t:/workspace/file"),
	)
	wantEqual(t, "after the refusals", m.inside("x", `cat file /memories/notes; ls /outputs`), "kept\nkept\n")

	m.file("policy.toml", "[[route]]\npath = '/workspace/file'")
	m.loam("daemon", "restart")
	m.refusesAll(mistakeOf(exitConflict, "/workspace/file", "run", "x", "--", "true"))
	wantEqual(t, "under the new policy", m.loam("cat", "x:file"), "kept\n")
	m.loam("restore", "x@latest")
	m.loam("rm", "x")
}

func TestAHostRouteShowsNoOtherSandbox(t *testing.T) {
	m := newMachine(t)
	m.file("mnt/plain", "")
	m.start("--policy", m.file("policy.toml", fmt.Sprintf("[sandbox]\nhost_sources = [%q, %q, %q]", m.path("mnt"), m.dir, m.home+"/keys")))
	routed := func(path, source string) string {
		return m.file("manifest.toml", fmt.Sprintf("[[route]]\npath = %q\nbackend = 'host'\nsource = %q", path, source))
	}
	m.mount("other", "--tenant", "rival", "--secret", "token="+m.file("token", "secret"))
	for i, path := range []string{"/host", "/workspace/host"} {
		seen := m.inside(fmt.Sprint("demo-", i), "cd "+path+"; find . | sort", "--manifest", routed(path, m.path("mnt")))
		wantEqual(t, "seen at "+path, seen, ".\n./other\n./plain\n")
	}
	for _, source := range []string{m.dir, m.home + "/keys"} {
		wantMention(t, m.refuses(exitRefused, "run", "new", "--manifest", routed("/host", source), "--", "true"), "home")
	}
	wantFile(t, m.path("mnt/plain"), "")
}
