package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

// The exit codes that the CLI promises.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitConflict    = 4
	exitRefused     = 5
	exitDamaged     = 6
	exitUnreachable = 7
)

// An outcome is what a finished command left.
type outcome struct {
	stdout, stderr string
	code           int // -1 if it did not start or was killed
}

func (o outcome) String() string {
	return fmt.Sprintf("exit %d\nstdout: %.2000s\nstderr: %.2000s", o.code, o.stdout, o.stderr)
}

// capture runs a command to its end. It may be called from any goroutine.
func capture(cmd *exec.Cmd) outcome {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() <= 0 {
		return outcome{stdout.String(), stderr.String() + err.Error(), -1}
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed runs a command that must exit 0, and returns its standard output.
func succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := capture(cmd)
	if result.code != 0 {
		t.Fatalf("%s: %v", cmd, result)
	}
	return result.stdout
}

// cleanEnvironment is the test's environment without the settings of whoever runs it.
func cleanEnvironment() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "LOAM_") || strings.HasPrefix(entry, "AWS_") || strings.HasPrefix(entry, "GIT_")
	})
	return append(env,
		"LC_ALL=C", "AWS_EC2_METADATA_DISABLED=true",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_SYSTEM=/dev/null",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com")
}

// shell runs a bash script that must succeed in dir, with args as $1 and so on.
func shell(t testing.TB, dir, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	return succeed(t, shellCommand(ctx, dir, script, args...))
}

func shellCommand(ctx context.Context, dir, script string, args ...string) *exec.Cmd {
	// The shell changes directory itself: a child that waits on a mount before exec stalls the Go runtime.
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-euo", "pipefail", "-c", `cd "$0"` + "\n" + script, dir}, args...)...)
	cmd.Env = cleanEnvironment()
	return cmd
}

// command prepares a loam command against the machine's home.
func (m *machine) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(m.ctx, loamBinary, args...)
	cmd.Env = m.env
	return cmd
}

// try runs a loam command that may fail. It may be called from any goroutine.
func (m *machine) try(args ...string) outcome {
	return capture(m.command(args...))
}

// loam runs a loam command that must succeed, and returns its standard output.
func (m *machine) loam(args ...string) string {
	m.t.Helper()
	return succeed(m.t, m.command(args...))
}

// ask runs a loam command with --json and decodes its answer.
func ask[T any](m *machine, args ...string) T {
	m.t.Helper()
	return decode[T](m.t, m.loam(append([]string{"--json"}, args...)...))
}

// decode reads a text that must be one JSON value.
func decode[T any](t reporter, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// refuses runs a loam command that must fail with the code and one line, which it returns.
func (m *machine) refuses(code int, args ...string) string {
	m.t.Helper()
	result := m.try(args...)
	if result.code != code || result.stdout != "" || strings.Count(result.stderr, "\n") != 1 {
		m.t.Errorf("loam %q: want exit %d and one line on stderr, got %v", args, code, result)
	}
	return result.stderr
}

// mount mounts a sandbox on a directory named after it, and returns that directory.
func (m *machine) mount(sandbox string, flags ...string) string {
	m.t.Helper()
	return m.mounted(sandbox, flags...).Dir
}

// mounted is mount with the command's whole answer.
func (m *machine) mounted(sandbox string, flags ...string) client.Mount {
	m.t.Helper()
	return ask[client.Mount](m, append([]string{"mount", sandbox, m.path("mnt", sandbox)}, flags...)...)
}

// workspace mounts a sandbox and returns the path of its /workspace.
func (m *machine) workspace(sandbox string, flags ...string) string {
	m.t.Helper()
	return m.mount(sandbox, flags...) + "/workspace"
}
