// Package runner runs a command with a sandbox's routes at their real paths:
// in namespaces of its own on the host's files, or in a container.
package runner

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

const (
	workDir = "/workspace"
	// defaultPath serves a caller that has no PATH.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Exit statuses, as a shell gives them.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128
)

// Spec describes a command and the sandbox around it.
type Spec struct {
	Binds    []mount.Bind
	Command  []string
	Environ  []string          // the caller's environment; nil is this process's
	Env      map[string]string // the sandbox's own variables
	UID, GID uint32            // the mount's owner, as whom the command runs
	Hide     []string          // host paths that the command must not see
	Image    string
	Runtime  string // podman or docker; empty for the first that is installed
}

// console is how a command is connected to whoever started it.
type console struct {
	in       io.Reader
	out, err io.Writer
	signals  <-chan os.Signal // to pass on; nil for a command that runs unattended
}

func (c console) attended() bool { return c.signals != nil }

// onTerminal reports whether the command has this process's terminal to itself, not in a pipeline.
func (c console) onTerminal() bool {
	return c.attended() && term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout)
}

var passedOn = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH,
}

// Run runs the command on this process's standard streams, passes signals on
// to it, and returns its status: 128 plus the number of a signal that ended it.
func Run(spec Spec) (status int, err error) {
	signals := make(chan os.Signal, len(passedOn))
	for _, s := range passedOn {
		if !signal.Ignored(s) { // what nohup ignores, the command ignores too
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)
	return spec.run(context.Background(), console{in: os.Stdin, out: os.Stdout, err: os.Stderr, signals: signals})
}

// Unattended runs the command as Run would, but with no input and no terminal. It ends with ctx.
func Unattended(ctx context.Context, spec Spec, output io.Writer) (status int, err error) {
	status, err = spec.run(ctx, console{out: output, err: output})
	return status, cmp.Or(ctx.Err(), err)
}

// Setup runs each line with sh as Run would, but unattended, and stops at the first that fails.
func Setup(ctx context.Context, spec Spec, lines []string, output io.Writer) error {
	for _, line := range lines {
		spec.Command = []string{"/bin/sh", "-c", "--", line}
		status, err := Unattended(ctx, spec, output)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("the setup command %.200q was interrupted: %w", line, ctx.Err())
		case err != nil:
			return err
		case status != 0:
			return fmt.Errorf("the setup command %.200q exited with status %d; correct it in the manifest", line, status)
		}
	}
	return nil
}

func (s Spec) run(ctx context.Context, c console) (int, error) {
	if len(s.Command) == 0 {
		return 0, fault.Usage.Errorf("there is no command to run; give one after --")
	}
	if s.Environ == nil {
		s.Environ = os.Environ()
	}
	if s.Image != "" {
		return s.runInContainer(ctx, c)
	}
	return s.runInNamespaces(ctx, c)
}

// ownVariables returns what a command is given wherever it runs.
func (s Spec) ownVariables() []string {
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		variables = append(variables, name+"="+s.Env[name])
	}
	return append(variables, "LOAM_SOCKET="+mount.SocketPath)
}

// environment is the caller's, without what leads to the host's daemon or its
// bucket. Of two values for one name, os/exec takes the later.
func (s Spec) environment() []string {
	variables := slices.DeleteFunc(slices.Clone(s.Environ), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "AWS_") || name == "LOAM_HOME" || name == "LOAM_TENANT" || name == "OLDPWD"
	})
	variables = append(variables, s.ownVariables()...)
	path := lookup(variables, "PATH")
	if path == "" {
		path = defaultPath
	}
	return append(variables, "PWD="+workDir, "PATH="+path+":"+mount.ControlPath)
}

func lookup(variables []string, name string) string {
	for _, variable := range slices.Backward(variables) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

func statusOf(wait syscall.WaitStatus) int {
	if wait.Signaled() {
		return statusSignalled + int(wait.Signal())
	}
	return wait.ExitStatus()
}

// outcome turns what exec.Cmd.Wait left into a status.
func outcome(state *os.ProcessState, waitErr error) (int, error) {
	if state == nil {
		return 0, waitErr
	}
	wait, _ := state.Sys().(syscall.WaitStatus)
	return statusOf(wait), nil
}
