package runner

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/loamfs/loam/internal/mount"
)

// specVariable makes the test binary act as `loam run`, on plain directories.
const specVariable = "RUNNER_TEST_SPEC"

func TestMain(m *testing.M) {
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or each child lingers for a second
	if os.Args[0] == InitName {
		os.Exit(RunInit())
	}
	var spec Spec
	if json.Unmarshal([]byte(os.Getenv(specVariable)), &spec) != nil {
		os.Exit(m.Run())
	}
	spec.Command = os.Args[1:]
	status, err := Run(spec)
	if err != nil {
		fmt.Println(err)
		status = 1
	}
	os.Exit(status)
}

type sandbox struct {
	*testing.T
	ctx       context.Context
	spec      Spec
	workspace string
}

func newSandbox(t *testing.T) *sandbox {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s := &sandbox{T: t, ctx: ctx, workspace: t.TempDir()}
	s.spec.Binds = []mount.Bind{{Path: workDir, Source: s.workspace}}
	return s
}

func (s *sandbox) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *sandbox) command(program string, args ...string) *exec.Cmd {
	spec, err := json.Marshal(s.spec)
	s.must(err)
	cmd := exec.CommandContext(s.ctx, program, args...)
	cmd.Env = append(os.Environ(), specVariable+"="+string(spec), "AWS_SECRET_ACCESS_KEY=made-up", "LC_ALL=C", "TERM=dumb", "HISTFILE=")
	cmd.WaitDelay = time.Second
	return cmd
}

func (s *sandbox) want(status int, fragment string, args ...string) {
	s.Helper()
	cmd := s.command(os.Args[0], args...)
	output, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(output), fragment) {
		s.Errorf("%q: %v with %q; want status %d with %q", args, cmd.ProcessState, output, status, fragment)
	}
}

func TestStatusIsTheCommands(t *testing.T) {
	s := newSandbox(t)
	s.want(0, "/workspace\n", "pwd")
	s.want(42, "", "sh", "-c", "sleep 1000 & exit 42")
	s.want(128+9, "", "sh", "-c", "kill -9 $$")
	s.want(127, `"no-such-program" was not found`, "no-such-program")
	s.want(126, `cannot run "/etc/passwd"`, "/etc/passwd")
}

func TestRoutesLeaveTheHostUntouched(t *testing.T) {
	s := newSandbox(t)
	parent := t.TempDir()
	s.must(os.WriteFile(filepath.Join(parent, "sibling"), []byte("seen"), 0o644))
	s.spec.Binds = append(s.spec.Binds, mount.Bind{Path: parent + "/data", Source: t.TempDir(), ReadOnly: true})
	s.want(0, "seen", "sh", "-c", "echo kept >file; cat $0/sibling", parent)
	s.want(1, "Read-only", "touch", parent+"/data/file")
	if entries, _ := os.ReadDir(parent); len(entries) != 1 {
		t.Errorf("the host's directory now holds %v", entries)
	}
	_, err := os.Stat(filepath.Join(s.workspace, "file"))
	s.must(err)
}

func TestHiddenThingsAreOutOfSight(t *testing.T) {
	s := newSandbox(t)
	home, key := t.TempDir(), filepath.Join(t.TempDir(), "key")
	s.must(os.WriteFile(filepath.Join(home, "pack"), nil, 0o644))
	s.must(os.WriteFile(key, []byte("made-up"), 0o644))
	s.spec.Hide = []string{home, key, "/no/such/path"}
	s.want(0, "[]", "sh", "-c", `echo "[$(ls -A $0)$(cat $1)$AWS_SECRET_ACCESS_KEY]"`, home, key)
	s.want(1, "", "test", "-e", fmt.Sprintf("/proc/%d", os.Getpid()))

	capabilities := "0000000000000000"
	if os.Geteuid() == 0 {
		capabilities = "00000000800004fb"
	}
	s.want(0, "CapEff:\t"+capabilities+"\nCapBnd:\t"+capabilities, "cat", "/proc/self/status")
}

func TestNestedRouteDoesNotFollowALink(t *testing.T) {
	s := newSandbox(t)
	elsewhere := t.TempDir()
	s.must(os.Symlink(elsewhere, filepath.Join(s.workspace, "link")))
	s.spec.Binds = append(s.spec.Binds, mount.Bind{Path: "/workspace/link/out", Source: t.TempDir()})
	s.want(1, `"link" is a file or a symbolic link`, "true")
	if entries, _ := os.ReadDir(elsewhere); len(entries) != 0 {
		t.Errorf("the link's target now holds %v", entries)
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	for signal, want := range map[syscall.Signal]int{syscall.SIGTERM: 7, syscall.SIGUSR1: 128 + 10, syscall.SIGKILL: -1} {
		s := newSandbox(t)
		cmd := s.command(os.Args[0], "sh", "-c", `trap "exit 7" TERM; echo ready; sleep 1000 & wait`)
		output, err := cmd.StdoutPipe()
		s.must(err)
		s.must(cmd.Start())
		_, err = bufio.NewReader(output).ReadString('\n')
		s.must(err)
		s.must(cmd.Process.Signal(signal))
		_, err = io.ReadAll(output) // ends only when sleep has, too
		s.must(err)
		_ = cmd.Wait()
		if got := cmd.ProcessState.ExitCode(); got != want {
			t.Errorf("after %v: status %d, want %d", signal, got, want)
		}
	}
}

func TestJobControlOnATerminal(t *testing.T) {
	s := newSandbox(t)
	shell := s.command("bash", "--norc", "--noediting", "-i", "-s", os.Args[0])
	terminal, err := pty.Start(shell)
	s.must(err)
	defer func() { _, _ = terminal.Close(), shell.Wait() }()

	// Every awaited text differs from what is typed, which the terminal echoes.
	var screen []byte
	for _, step := range [][2]string{
		{"\"$1\" sh -c 'echo up$((1)); read x; echo got-$x; exec sleep 1000'\n", "up1"},
		{"\x1a", "Stopped"},
		{"fg\nword\n", "got-word"},
		{"\x03", "^C"},
		{"echo status-$?\n", "status-130"},
		{"\"$1\" sh -c 'read x; echo piped-$x' | cat; echo back$((1))\nline\n", "piped-line\r\nback1"},
		{"\"$1\" sh -i; echo inner-$?\nsh -c 'echo job$((1)); exec sleep 1000'\n", "job1"},
		{"\x03", "^C"},
		{"exit 9\n", "inner-9"},
	} {
		_, err := terminal.WriteString(step[0])
		s.must(err)
		for from := len(screen); !strings.Contains(string(screen[from:]), step[1]); {
			chunk := make([]byte, 1024)
			n, err := terminal.Read(chunk)
			if err != nil {
				t.Fatalf("waiting for %q: %v\n%s", step[1], err, screen)
			}
			screen = append(screen, chunk[:n]...)
		}
	}
	if strings.Contains(string(screen), "tty") {
		t.Errorf("a shell complained about the terminal:\n%s", screen)
	}
}

func TestSetupStopsAtTheFirstFailure(t *testing.T) {
	s := newSandbox(t)
	s.spec.Env = map[string]string{"WORD": "one"}
	var output strings.Builder
	err := Setup(s.ctx, s.spec, []string{"echo $WORD", "exit 3", "echo never"}, &output)
	if err == nil || !strings.Contains(err.Error(), `"exit 3" exited with status 3`) || output.String() != "one\n" {
		t.Errorf("got %v and %q", err, output.String())
	}
}
