package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/client"
)

type bisection struct {
	FirstBad string `json:"first_bad"`
	Name     string
	Trials   []struct{ Verdict string }
}

// count takes the snapshots sFIRST to sLAST of a ref. Each has its number in a file.
func (m *machine) count(ref, file string, first, last int) {
	m.t.Helper()
	for n := first; n <= last; n++ {
		writeFile(m.t, file, fmt.Sprint(n))
		_, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: ref, Name: fmt.Sprint("s", n)})
		check(m.t, err)
	}
}

func (m *machine) bisect(good, bad, script string, flags ...string) bisection {
	m.t.Helper()
	return ask[bisection](m, append(append([]string{"bisect", good, bad}, flags...), "--", "sh", "-ec", script)...)
}

func TestBisectFindsTheFirstBadSnapshot(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	m.count("demo", workspace+"/n", 0, 16)
	found := m.bisect("demo@s0", "demo", `echo noise; test "$(cat n)" -lt 11`)
	wantEqual(t, "the first bad snapshot", m.loam("cat", found.FirstBad+":n"), "11")
	wantEqual(t, "trials, with both ends", len(found.Trials), 6)

	wantEqual(t, "past skips", m.bisect("demo@s0", "demo@s8", `case $(cat n) in 3|4|7) exit 125; esac; test "$(cat n)" -lt 6`).Name, "s6")
	unsure := m.try("bisect", "demo@s0", "demo@s4", "--", "sh", "-c", `case $(cat n) in 2) exit 125; esac; test "$(cat n)" -lt 3`)
	wantEqual(t, "the exit code with a skip beside the change", unsure.code, exitFailed)
	wantMention(t, unsure.stderr, "one of the 2 ", "skipped")

	// The line of descent goes back through a fork, and past what a restore abandoned.
	m.loam("restore", "demo@s2")
	m.count("demo", workspace+"/n", 20, 21)
	m.loam("fork", "demo", "branch")
	m.count("branch", m.workspace("branch")+"/n", 22, 23)
	wantMention(t, m.loam("bisect", "demo@s0", "branch", "--", "sh", "-c", `test "$(cat n)" -lt 3`), "first bad: demo@", "(s20)\n")

	for command, mention := range map[string]string{"true": "should be bad", "false": "should be good", "no-such-command": "127"} {
		result := m.try("bisect", "demo@s0", "demo@s1", "--", command)
		wantEqual(t, "the exit code for "+command, result.code, exitFailed)
		wantMention(t, result.stderr, mention)
	}
	m.refusesAll(
		mistakeOf(exitUsage, "does not come after", "bisect", "demo@s2", "demo@s1", "--", "true"),
		mistakeOf(exitUsage, "does not come after", "bisect", "demo@s9", "demo@s21", "--", "true"),
		mistakeOf(exitNotFound, "s99", "bisect", "demo@s0", "demo@s99", "--", "true"),
		mistakeOf(exitUsage, "--", "bisect", "demo@s0", "demo@s1"),
		mistakeOf(exitConflict, "another user's", "bisect", "demo@s0", "demo@s1", "--user", "other", "--", "true"),
	)
	wantEqual(t, "what is left", listedRefs(m), []string{"branch", "demo"})
}

func TestBisectTrialsSeeEachRouteAsItWasAndChangeNone(t *testing.T) {
	m := startWithPolicy(t, `route = [{ path = "/team", backend = "volume", scope = "tenant" }]`)
	m.loam("drive", "create", "data")
	manifest := m.file("manifest.toml", `
		env = { STAGE = "test" }
		route = [{ path = "/cache", backend = "scratch" }]`)
	for _, mode := range []string{"shared", "fork"} {
		dir := m.mount(mode, "--user", mode, "--memories", mode, "--drive", "data:/data", "--manifest", manifest, "--owner", "1000:1000")
		for n := range 4 {
			shell(t, dir, `printf $1 | tee {memories,data,team}/n; chown 1000:1000 {memories,data,team}/n`, fmt.Sprint(n))
			m.count(mode, dir+"/workspace/n", n, n)
		}
		log := m.loam("--json", "log", mode)
		found := m.bisect(mode+"@s0", mode+"@s3", `
			n=$(cat n)
			for route in memories data team; do test "$(cat /$route/n)" = $n; done
			test "$STAGE $(id -u)" = "test 1000"
			touch /memories/n 2>&1 | grep -q Read-only
			echo wrecked | tee /data/n /team/n /outputs/n /cache/n >wrecked
			test $n -lt 2`)
		wantEqual(t, "the first bad snapshot", found.Name, "s2")
		wantEqual(t, "the live files", shell(t, dir, `cat {workspace,memories,data,team}/*; ls outputs`), "3333")
		wantEqual(t, "the log", m.loam("--json", "log", mode), log)
		m.loam("unmount", mode)
	}
	wantEqual(t, "what is left", listedRefs(m), []string{"fork", "shared", "drive/data"})
}

func TestBisectOfADriveAndOfMemories(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	dir := m.mount("demo", "--user", "ada", "--drive", "data:/data")
	m.count("drive/data", dir+"/data/n", 0, 4)
	m.count("memories/ada", dir+"/memories/n", 0, 4)
	const readOnly = `touch /memories/new 2>&1 | grep -q Read-only; `
	wantEqual(t, "of the drive", m.bisect("drive/data@s0", "drive/data", readOnly+`touch new; test "$(cat /workspace/n)" -lt 3`).Name, "s3")
	wantEqual(t, "of the memories", m.bisect("memories/ada@s0", "memories/ada", readOnly+`test "$(cat /memories/n)" -lt 1`).Name, "s1")
	wantEqual(t, "the drive's files", entryNames(t, dir+"/data"), []string{"n"})
}

// interruptBisect signals a bisection during its first trial, and waits until nothing of it is left.
func (m *machine) interruptBisect(signal syscall.Signal, flags ...string) (code int) {
	m.t.Helper()
	cmd := m.command(append(append([]string{"bisect", "demo@s0", "demo@s1"}, flags...), "--", "sh", "-c", "touch started; exec sleep 600")...)
	var output strings.Builder
	cmd.Stderr = &output // Wait returns only when every process that holds the pipe has gone.
	check(m.t, cmd.Start())
	m.eventually("a trial runs", func() bool { return m.try("cat", listedRefs(m)[0]+":started").code == 0 })
	check(m.t, cmd.Process.Signal(signal))
	_ = cmd.Wait() // the status is the result
	if signal == syscall.SIGKILL {
		m.eventually("the fork is gone", func() bool { return len(listedRefs(m)) == 1 })
	}
	wantEqual(m.t, "what is left", listedRefs(m), []string{"demo"})
	wantEqual(m.t, "mounts", len(ask[client.Status](m, "status").Mounts), 1)
	return cmd.ProcessState.ExitCode()
}

func TestBisectCleansUpWhenInterrupted(t *testing.T) {
	m := startMachine(t)
	m.count("demo", m.workspace("demo")+"/n", 0, 1)
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143, syscall.SIGKILL: -1} {
		wantEqual(t, "the exit code after "+signal.String(), m.interruptBisect(signal), code)
	}
}

func TestBisectInAContainer(t *testing.T) {
	forEachEngine(t, func(t *testing.T, e engine) {
		e.count("demo", e.workspace("demo")+"/n", 0, 2)
		flags := []string{"--image", containerImage, "--runtime", e.name}
		found := e.bisect("demo@s0", "demo", `test ! -e /usr/bin/env; touch /memories/new 2>&1 | grep -q Read-only; test "$(cat n)" -lt 1`, flags...)
		wantEqual(t, "the first bad snapshot", found.Name, "s1")
		wantEqual(t, "the exit code after an interrupt", e.interruptBisect(syscall.SIGINT, flags...), 130)
		wantEqual(t, "containers left", e.do("ps", "--all", "--quiet"), "")
	})
}
