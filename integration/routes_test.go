package integration

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func TestNestedRoutesHoldThroughARestore(t *testing.T) {
	m := startWithPolicy(t, `
		[[route]]
		path = "/workspace/build/cache"
		backend = "scratch"

		[[route]]
		path = "/workspace/outputs"`)
	workspace := m.workspace("demo")
	shell(t, workspace, `echo old | tee file outputs/report build/cache/object`)
	wantError(t, "rename across routes", unix.Rename(workspace+"/file", workspace+"/outputs/file"), unix.EXDEV)
	m.loam("snapshot", "demo", "old")
	wantEqual(t, "the nested volume", m.loam("cat", "demo@old:/workspace/outputs/report"), "old\n")
	wantNothingAt(m, "demo@old:/workspace/build/cache/object")

	shell(t, workspace, `echo new | tee file outputs/report build/cache/object build/added`)
	m.loam("restore", "demo@old")
	const show = `cat file outputs/report build/cache/object; ls build`
	wantEqual(t, "on the host", shell(t, workspace, show), "old\nold\nnew\ncache\n")
	wantEqual(t, "in a run", m.inside("demo", show), "old\nold\nnew\ncache\n")
}

// wantNothingAt fails the test if REF:PATH can be read.
func wantNothingAt(m *machine, file string) {
	m.t.Helper()
	if result := m.try("cat", file); result.code == 0 || result.stdout != "" {
		m.t.Errorf("loam cat %s: want a refusal, got %v", file, result)
	}
}

func TestReadOnlyAndHostRoutes(t *testing.T) {
	m := newMachine(t)
	m.file("shared/file", "from the host")
	m.start("--policy", m.file("policy.toml", fmt.Sprintf(`
		route = [
			{ path = "/host", backend = "host", source = %[1]q },
			{ path = "/reference", backend = "host", source = %[1]q, read_only = true },
			{ path = "/outputs", read_only = true },
		]`, m.path("shared"))))
	dir := m.mount("demo")
	wantFile(t, dir+"/reference/file", "from the host")
	for _, route := range []string{"/reference", "/outputs", "/secrets"} {
		wantError(t, "write to "+route, os.WriteFile(dir+route+"/new", nil, 0o644), unix.EROFS)
		wantMention(t, m.try("run", "demo", "--", "touch", route+"/new").stderr, "Read-only")
	}

	taken := ask[client.Taken](m, "snapshot", "demo")
	wantEqual(t, "external routes", taken.External, []string{"/host", "/reference"})
	wantNothingAt(m, taken.Ref+":/host/file")
	writeFile(t, dir+"/host/file", "from the sandbox")
	m.loam("restore", taken.Ref)
	m.loam("unmount", "demo")
	m.loam("rm", "demo")
	wantFile(t, m.path("shared/file"), "from the sandbox")
}

func TestCanariesAreInNoSnapshotOrFork(t *testing.T) {
	const canary = "canary-77d0"
	m := startWithPolicy(t, `
		[[route]]
		path = "/workspace"
		exclude = [".env", "*.pem"]`)
	dir := m.mount("demo", "--secret", "token="+m.file("token", canary))
	wantFile(t, dir+"/secrets/token", canary)
	shell(t, dir, `
		mkdir workspace/certs
		echo "$1" | tee scratch/note workspace/.env workspace/certs/draft
		mv workspace/certs/draft workspace/certs/key.pem
		echo public >workspace/was.pem && mv workspace/was.pem workspace/public`, canary)

	excluded := []string{"/workspace/.env", "/workspace/certs/key.pem"}
	wantEqual(t, "left out of the snapshot", ask[client.Taken](m, "snapshot", "demo", "v1").Excluded, excluded)
	wantEqual(t, "left out of the fork", ask[client.Forked](m, "fork", "demo", "of-live").Excluded, excluded)
	m.loam("fork", "demo@v1", "of-v1")
	printed := m.try("snapshot", "demo")
	wantMention(t, printed.stdout+printed.stderr, excluded...)

	shell(t, dir, `echo later >>workspace/.env`)
	undo := ask[client.Restored](m, "restore", "demo@v1").Undo
	wantFile(t, dir+"/workspace/.env", canary+"\nlater\n")
	m.loam("create", "from-live", "--from", "demo")
	m.loam("drive", "create", "extract", "--from", "demo:/workspace")
	m.loam("create", "from-drive", "--from", "drive/extract")
	m.loam("daemon", "restart")
	wantFile(t, dir+"/secrets/token", canary)
	last := "demo@" + ask[client.Unmounted](m, "unmount", "demo").Snapshot

	wantNoCanary := func(dir string) {
		t.Helper()
		found := capture(exec.Command("grep", "-rl", "--devices=skip", "--exclude-dir=.loam", canary, dir))
		wantEqual(t, "files with the canary in "+dir, found.String(), outcome{code: 1}.String())
	}
	wantNoCanary(m.home)
	for _, ref := range []string{"demo@v1", undo, last, "of-live", "of-v1", "from-live", "from-drive"} {
		copied := m.mount(ref)
		wantNoCanary(copied)
		wantFile(t, copied+"/workspace/public", "public\n")
	}

	// The live state keeps its excluded files, and nothing keeps scratch or secrets.
	m.mount("demo")
	wantFile(t, dir+"/workspace/certs/key.pem", canary+"\n")
	wantEqual(t, "scratch", entryNames(t, dir+"/scratch"), nil)
	wantEqual(t, "secrets", entryNames(t, dir+"/secrets"), nil)
}

// fillUp writes files below dir until one fails, which must be for want of room. It returns how many fitted.
func fillUp(t *testing.T, dir string, size, atMost int) int {
	t.Helper()
	for count := range atMost + 1 {
		if err := os.WriteFile(fmt.Sprint(dir, "/filler-", count), noise(count, size), 0o644); err != nil {
			wantError(t, "a write past the quota", err, unix.EDQUOT, unix.ENOSPC)
			return count
		}
	}
	t.Fatalf("more than %d files of %d bytes fitted in %s", atMost, size, dir)
	return 0
}

func TestByteQuotasStopWritesAndKeepData(t *testing.T) {
	for _, quota := range []struct{ name, policy, route string }{
		{"route", "[[route]]\npath = '/workspace'\nquota = '8MiB'", "/workspace"},
		{"scratch", "[[route]]\npath = '/scratch'\nquota = '8MiB'", "/scratch"},
		{"user", "[quota]\nuser = '8MiB'", "/workspace"},
		{"tenant", "[quota]\ntenant = '8MiB'", "/memories"},
	} {
		t.Run(quota.name, func(t *testing.T) {
			dir := startWithPolicy(t, quota.policy).mount("demo") + quota.route
			wantEqual(t, "size in df", numberFrom(t, dir, `df -B1 --output=size . | tail -1`), 8*mib)
			fitted := fillUp(t, dir, mib, 8)
			if fitted < 7 {
				t.Errorf("only %d MiB fitted", fitted)
			}
			wantAtMost(t, "room in df", numberFrom(t, dir, `df -B1 --output=avail . | tail -1`), mib)
			for i := range fitted {
				wantStored(t, fmt.Sprint(dir, "/filler-", i), noise(i, mib))
			}
			shell(t, dir, `rm filler-*`)
			writeFile(t, dir+"/again", string(noise(99, 4*mib)))
		})
	}
}

func TestInodeQuota(t *testing.T) {
	workspace := startWithPolicy(t, "[[route]]\npath = '/workspace'\ninodes = 50").workspace("demo")
	wantEqual(t, "inodes in df", numberFrom(t, workspace, `df --output=itotal . | tail -1`), 50)
	if fitted := fillUp(t, workspace, 1, 50); fitted < 49 {
		t.Errorf("only %d files fitted", fitted)
	}
	wantError(t, "mkdir", os.Mkdir(workspace+"/dir", 0o755), unix.EDQUOT, unix.ENOSPC)
	wantError(t, "symlink", os.Symlink("target", workspace+"/link"), unix.EDQUOT, unix.ENOSPC)
	shell(t, workspace, `rm filler-0 && mkdir dir`)
}

func TestUserQuotaSpansSandboxesAndSparesOthers(t *testing.T) {
	m := startWithPolicy(t, "[quota]\nuser = '8MiB'")
	writeFile(t, m.workspace("first", "--user", "u1")+"/file", string(noise(100, 5*mib)))
	m.stop()
	m.start("--policy", m.path("policy.toml"))
	fillUp(t, m.workspace("second", "--user", "u1"), mib, 3)
	writeFile(t, m.workspace("third", "--user", "u2")+"/file", string(noise(100, 5*mib)))
}
