package integration

import (
	"testing"

	"github.com/loamfs/loam/client"
)

func TestASharedVolumeKeepsTheLimitsOfAllItsWriters(t *testing.T) {
	m := startMachine(t)
	strict := m.mount("strict", "--manifest", m.file("manifest.toml", `route = [
		{ path = "/memories", quota = "8MiB", exclude = ["*.pem"] },
		{ path = "/memories/tmp", backend = "scratch" },
	]`)) + "/memories"
	writeFile(t, strict+"/key.pem", "secret")
	const size = `df -B1 --output=size /memories | tail -1 | tr -d " "`
	wantEqual(t, "quota of a second writer", m.inside("plain", size), "8388608\n")
	m.loam("unmount", "strict")
	if m.inside("plain", size) == "8388608\n" {
		t.Error("the quota outlasted the sandbox that asked for it")
	}
	wantEqual(t, "left out", ask[client.Taken](m, "snapshot", "memories/default").Excluded, []string{"/key.pem"})
}

func TestReadersAndTheWriterMayHaveAnyOwners(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	m.inside("seed", `echo -n one >/data/file`, "--drive", "data:/data")
	attach := func(name, owner, mode string) string {
		return m.mount(name, "--user", name, "--owner", owner, "--drive", "data:/data"+mode) + "/data/file"
	}
	early := attach("early", "1000:1000", ":ro")
	written := attach("writer", "2000:2000", "")
	other, same := attach("other", "3000:3000", ":ro"), attach("same", "2000:2000", ":ro")
	m.loam("daemon", "restart")
	writeFile(t, written, "two")
	wantEqual(t, "seen", []string{readFile(t, early), readFile(t, other), readFile(t, same)}, []string{"one", "one", "two"})
}

func TestASandboxOutlastsItsDrivesAndMemories(t *testing.T) {
	m := startMachine(t)
	for _, name := range []string{"written", "pinned", "spare"} {
		m.loam("drive", "create", name)
	}
	m.loam("snapshot", "drive/pinned", "v1")
	m.loam("snapshot", "drive/pinned", "unused")
	m.inside("demo", `echo mine | tee file /data/file /memories/file`, "--drive", "written:/data", "--drive", "pinned@v1:/ref")
	m.loam("snapshot", "demo", "old")
	m.refusesAll(
		mistakeOf(exitConflict, "demo", "rm", "drive/written"),
		mistakeOf(exitConflict, "demo", "rm", "drive/pinned"),
		mistakeOf(exitConflict, "demo", "rm", "drive/pinned@v1"),
	)
	m.loam("rm", "drive/pinned@unused")
	m.inside("demo", "true", "--drive", "spare:/data", "--drive", "spare:/ref:ro")
	for _, ref := range []string{"drive/written", "drive/pinned", "memories/default"} {
		m.loam("rm", ref)
	}

	wantEqual(t, "the snapshot", m.inside("demo@old", `cat file; find /data /ref /memories -mindepth 1`), "mine\n")
	m.loam("fork", "demo@old", "again")
	wantEqual(t, "its fork", m.inside("again", `cat file; ls /data; touch /data/new; test ! -e /ref`), "mine\n")
	m.loam("restore", "demo@old")
	wantEqual(t, "the sandbox", m.inside("demo", `cat file; ls /memories`), "mine\n")
}
