package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// rootlessID is nobody, who has the entry in /etc/passwd that fusermount3 wants.
const rootlessID = "65534"

// rootlessSetup gives the namespace a /dev/fuse that every user may open, as
// most distributions have it, without touching the host's.
const rootlessSetup = `
	mkdir "$0/dev" "$0/user"
	chown "$1:$1" "$0/user"
	mount -t tmpfs tmpfs "$0/dev"
	mknod -m "$2" "$0/dev/fuse" c 10 229
	mount --bind "$0/dev/fuse" /dev/fuse
	mount -t tmpfs tmpfs /dev/shm
	echo ready
	while :; do sleep 1000; done`

// An ordinaryUser works in mount and PID namespaces that end with the test.
type ordinaryUser struct {
	*machine
	keeper *exec.Cmd
}

func newOrdinaryUser(t *testing.T, deviceMode string) ordinaryUser {
	t.Helper()
	m := newMachine(t)
	keeper := exec.CommandContext(m.ctx, "unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "bash", "-ec", rootlessSetup, m.dir, rootlessID, deviceMode)
	startUntilReady(t, keeper)
	u := ordinaryUser{m, keeper}
	t.Cleanup(func() {
		u.attempt("loam daemon stop")
		log, _ := os.ReadFile(m.path("user/.local/share/loam/daemon.log"))
		if t.Failed() || crashReport.Match(log) {
			t.Errorf("the daemon's log ends:\n%s", log[max(0, len(log)-4000):])
		}
		_ = keeper.Process.Kill() // and with it, all in the namespaces
		_ = keeper.Wait()
	})
	return u
}

// attempt runs a bash script as the user, in the user's home directory.
func (u ordinaryUser) attempt(script string, args ...string) outcome {
	namespaces := fmt.Sprintf("/proc/%d/ns/", u.keeper.Process.Pid)
	cmd := exec.CommandContext(u.ctx, "nsenter", slices.Concat([]string{
		"--mount=" + namespaces + "mnt", "--pid=" + namespaces + "pid_for_children",
		"setpriv", "--reuid", rootlessID, "--regid", rootlessID, "--clear-groups",
		"bash", "-euo", "pipefail", "-c", "cd\n" + script, "bash",
	}, args)...)
	cmd.Env = slices.DeleteFunc(cleanEnvironment(), func(entry string) bool { return strings.HasPrefix(entry, "XDG_") })
	cmd.Env = append(cmd.Env, "HOME="+u.path("user"), "PATH="+filepath.Dir(loamBinary)+":/usr/bin:/bin")
	return capture(cmd)
}

func (u ordinaryUser) do(script string, args ...string) string {
	u.t.Helper()
	result := u.attempt(script, args...)
	if result.code != 0 {
		u.t.Fatalf("%s\n%v", script, result)
	}
	return result.stdout
}

func (u ordinaryUser) wantNothingLeft() {
	u.t.Helper()
	wantEqual(u.t, "what is left", u.do(`grep fuse.loam /proc/mounts | grep "$HOME" || true; ls -A /dev/shm; ls -A mnt`), "")
}

func TestRootlessMainJob(t *testing.T) {
	u := newOrdinaryUser(t, "666")
	source := strings.TrimSpace(shell(t, ".", "go env GOROOT")) + scaled("/src/encoding", "/src")
	shell(t, u.dir, `cp -rL "$1" source; chmod -R a+rX,u+w source`, source)

	u.do(`loam mount demo mnt >/dev/null; cd mnt/workspace
		cp -r "$1" src; git init -q; git config gc.auto 0; git add .; git commit -qm first
		echo learned >~/mnt/memories/notes.md; echo report >~/mnt/outputs/report.txt`, u.path("source"))
	wantEqual(t, "the mount's type", u.do(`findmnt -no FSTYPE -T mnt/workspace/`), "fuse.loam\n")
	u.do(`loam snapshot demo good; loam fork demo@good copy`)

	const intact = `diff -r "$1" src; git fsck --strict; test -z "$(git status --porcelain)"`
	u.do(`cd mnt/workspace; rm -r src .git; loam daemon restart; loam restore demo@good; `+intact, u.path("source"))
	u.do(`loam run copy -- sh -ec '`+intact+`; echo mine >only-in-copy; loam snapshot self inside' sh "$1"; test ! -e mnt/workspace/only-in-copy`, u.path("source"))

	hash, _, _ := strings.Cut(u.do(`sha256sum mnt/outputs/report.txt`), " ")
	wantMention(t, u.do(`loam promote demo /outputs/report.txt`), hash)
	u.do(`loam unmount demo; loam daemon stop`)
	u.wantNothingLeft()

	u.do(`loam run demo -- sh -ec '`+intact+`; grep learned /memories/notes.md' sh "$1"`, u.path("source"))
	wantEqual(t, "the fork's own file", u.do(`loam cat copy@inside:/workspace/only-in-copy`), "mine\n")
	u.wantNothingLeft()
}

func TestRootlessRunSeesOnlyItsOwn(t *testing.T) {
	u := newOrdinaryUser(t, "666")
	u.file("user/manifest.toml", "[[route]]\npath = '/workspace/cache'\nbackend = 'scratch'")
	u.do(`echo first >one; echo second >two; loam mount other mnt --secret token=one; echo private >mnt/workspace/file`)
	wantEqual(t, "what the command saw", u.do(`AWS_PROFILE=made-up loam run demo --manifest manifest.toml --secret token=two -- sh -ec '
		id -u; cat /secrets/token; grep CapEff /proc/self/status
		mkdir -p cache/a/b; chmod 500 cache/a
		ls -A ~/.local/share/loam; ls -A /dev/shm; env | grep AWS_ || true
		cat ~/mnt/workspace/file ~/mnt/secrets/token 2>/dev/null || true
		if touch /secrets/new 2>/dev/null; then echo writable; fi'`),
		rootlessID+"\nsecond\nCapEff:\t0000000000000000\n")
	wantEqual(t, "the nested scratch route in the next run", u.do(`loam run demo -- ls -A cache`), "")
	wantEqual(t, "the status", u.attempt(`loam run demo -- sh -c 'exit 42'`).code, 42)
	wantEqual(t, "the status of attach", u.attempt(`loam attach demo --pid 1`).code, exitRefused)
	u.do(`loam unmount other`)
	u.wantNothingLeft()
}

func TestRootlessRecoversFromAKilledDaemon(t *testing.T) {
	u := newOrdinaryUser(t, "666")
	u.do(`loam mount demo mnt; echo kept >mnt/workspace/file; sync mnt/workspace/file
		worker=$(loam status --json | grep -oP '"worker_pid": *\K\d+')
		supervisor=$(grep -oP '^PPid:\s*\K\d+' /proc/$worker/status)
		kill -STOP $worker; kill -KILL $supervisor $worker
		while [ -e /proc/$worker ] || [ -e /proc/$supervisor ]; do sleep 0.01; done`)
	wantMention(t, u.do(`loam mount demo mnt --json; cat mnt/workspace/file`), "resumed", "kept")
	u.do(`loam daemon stop`)
	u.wantNothingLeft()
}

func TestRootlessWithoutAccessToTheDevice(t *testing.T) {
	u := newOrdinaryUser(t, "600")
	result := u.attempt(`loam mount demo mnt`)
	if result.code != exitFailed || strings.Count(result.stderr, "\n") != 1 {
		t.Errorf("want exit 1 and one line, got %v", result)
	}
	wantMention(t, result.stderr, "/dev/fuse", "chmod")
	wantAbsent(t, u.path("user", "mnt"))
}
