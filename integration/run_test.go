package integration

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

// inside runs a script in a sandbox with `loam run`, and returns its output.
func (m *machine) inside(sandbox, script string, flags ...string) string {
	m.t.Helper()
	return m.loam(append(append([]string{"run", sandbox}, flags...), "--", "sh", "-ec", script)...)
}

// A conversation is a running command whose input and output the test holds.
type conversation struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.Writer
	output *bufio.Reader
}

// converse starts a script in a sandbox, on pipes.
func (m *machine) converse(sandbox, script string) conversation {
	m.t.Helper()
	cmd := m.command("run", sandbox, "--", "sh", "-c", script)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	check(m.t, err)
	output, err := cmd.StdoutPipe()
	check(m.t, err)
	check(m.t, cmd.Start())
	return conversation{m.t, cmd, input, bufio.NewReader(output)}
}

func (c conversation) say(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.input, text)
	check(c.t, err)
}

// await reads up to a line that ends with the text.
func (c conversation) await(text string) {
	c.t.Helper()
	var heard string
	for !strings.HasSuffix(strings.TrimRight(heard, "\r\n"), text) {
		line, err := c.output.ReadString('\n')
		heard += line
		if err != nil {
			c.t.Fatalf("waiting for %q: %v after %q", text, err, heard)
		}
	}
}

func (c conversation) exitCode() int {
	_ = c.cmd.Wait() // the status is the result
	return c.cmd.ProcessState.ExitCode()
}

func TestRunKeepsStateAndLeavesTheHostAlone(t *testing.T) {
	m := newMachine(t)
	root := entryNames(t, "/")
	wantEqual(t, "output", m.inside("demo", `pwd; echo work >file; echo note >/memories/note; echo out >/outputs/out; echo tmp >/scratch/tmp`), "/workspace\n")
	wantEqual(t, "the host's root", entryNames(t, "/"), root)
	wantEqual(t, "mounts", ask[client.Status](m, "status").Mounts, nil)
	wantEqual(t, "automatic snapshots", snapshotNames(m, "demo"), []string{""})
	wantEqual(t, "next time", m.inside("demo", `cat file /memories/note /outputs/out; ls /scratch`), "work\nnote\nout\n")
}

func TestRunPassesStreamsArgumentsAndStatus(t *testing.T) {
	m := startMachine(t)
	cmd := m.command("run", "demo", "--", "sh", "-c", `cat; printf '[%s]' "$@" >&2; exit 42`, "sh", "--json", "two words", "", "--", "-h")
	cmd.Stdin = strings.NewReader("input")
	wantEqual(t, "outcome", capture(cmd).String(), outcome{"input", "[--json][two words][][--][-h]", 42}.String())
	wantEqual(t, "status after a signal", m.try("run", "demo", "--", "sh", "-c", "kill -KILL $$").code, 128+int(unix.SIGKILL))
	wantMention(t, m.refuses(127, "run", "demo", "--", "no-such-program"), "no-such-program")
	wantEqual(t, "mounts", ask[client.Status](m, "status").Mounts, nil)
}

func TestRunPassesSignals(t *testing.T) {
	m := startMachine(t)
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGUSR1} {
		name := strings.TrimPrefix(unix.SignalName(signal), "SIG")
		talk := m.converse("demo", `trap 'echo `+name+` >caught; exit 9' `+name+`; echo ready; while :; do sleep 0.05; done`)
		talk.await("ready")
		check(t, talk.cmd.Process.Signal(signal))
		wantEqual(t, "exit code after "+name, talk.exitCode(), 9)
		wantEqual(t, "what the handler wrote", m.loam("cat", "demo@latest:/workspace/caught"), name+"\n")
	}
}

func TestRunGivesAShellItsTerminal(t *testing.T) {
	m := startMachine(t)
	cmd := m.command("run", "demo", "--", "bash", "--norc", "--noediting", "-i")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 101})
	check(t, err)
	defer terminal.Close()
	talk := conversation{t, cmd, terminal, bufio.NewReader(terminal)}

	talk.say("stty size </dev/tty\n")
	talk.await("31 101")
	check(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	talk.say("stty size\n")
	talk.await("40 120")

	// Ctrl-Z and Ctrl-C reach the job, and neither the shell nor loam.
	talk.say("sh -c 'echo job $((1 + 1)); exec sleep 600'\n")
	talk.await("job 2")
	talk.say("\x1a")
	talk.await("sleep 600'")
	talk.say("sh -c 'echo job $((1 + 2)); exec sleep 600'\n")
	talk.await("job 3")
	talk.say("\x03")
	talk.await("^C")
	talk.say("echo status $?\n")
	talk.await("status 130")
	talk.say("exec sh -c 'exit 5'\n") // bash's own exit refuses while it has a stopped job
	wantEqual(t, "exit code", talk.exitCode(), 5)
}

func TestOverlappingRunsShareOneMount(t *testing.T) {
	m := startMachine(t)
	first := m.converse("demo", `echo first >file; echo ready; read -r _; cat file`)
	first.await("ready")
	wantEqual(t, "seen by the second run", m.inside("demo", `cat file; echo second >file`), "first\n")
	m.loam("daemon", "restart")
	wantEqual(t, "mounts while one run is left", len(ask[client.Status](m, "status").Mounts), 1)
	first.say("\n")
	first.await("second")
	wantEqual(t, "exit code", first.exitCode(), 0)
	wantEqual(t, "mounts", ask[client.Status](m, "status").Mounts, nil)

	workspace := m.workspace("demo")
	m.inside("demo", `echo third >file`)
	wantFile(t, workspace+"/file", "third\n") // a run unmounts only what it mounted
}

func TestKilledRunReleasesItsSandbox(t *testing.T) {
	m := startMachine(t)
	talk := m.converse("demo", `echo kept >file; echo ready; read -r _`)
	talk.await("ready")
	check(t, talk.cmd.Process.Kill())
	talk.exitCode()
	m.eventually("the sandbox is snapshotted", func() bool { return len(snapshotNames(m, "demo")) == 1 })
	wantEqual(t, "content", m.loam("cat", "demo@latest:/workspace/file"), "kept\n")
}

func TestRunHidesTheHost(t *testing.T) {
	m := startMachine(t)
	other := m.workspace("other")
	writeFile(t, other+"/private", "")
	m.env = append(m.env, "AWS_SECRET_ACCESS_KEY=example", "KEPT=yes", "OTHER="+other, "LOAM_DIR="+m.home)
	seen := m.inside("demo", `
		echo "$KEPT ${AWS_SECRET_ACCESS_KEY-unset} $LOAM_SOCKET"
		for path in "$LOAM_DIR/keys" "$LOAM_DIR/control.sock" "$OTHER/private"; do
			if [ -e "$path" ]; then echo "can see $path"; fi
		done
		/run/loam/loam snapshot self from-inside >/dev/null`)
	wantEqual(t, "seen inside", seen, "yes unset /run/loam/control.sock\n")
	wantEqual(t, "snapshots", snapshotNames(m, "demo")[len(snapshotNames(m, "demo"))-1], "from-inside")
}
