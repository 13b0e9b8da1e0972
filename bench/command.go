package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// neutralEnv keeps the caller's settings and the network out of the measurements.
var neutralEnv = []string{
	"LC_ALL=C",
	"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
	"GOFLAGS=", "GOPROXY=off", "GOWORK=off",
	"RESTIC_PASSWORD=bench",
}

// A shell runs programs in one directory. Values reach a script through env, never through its text.
type shell struct {
	dir string
	env []string
}

// output returns what a program prints, without the space around it.
func (s shell) output(ctx context.Context, program string, args ...string) (string, error) {
	return s.filter(ctx, nil, program, args...)
}

// filter is output for a program that has input.
func (s shell) filter(ctx context.Context, input io.Reader, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = s.dir
	cmd.Env = append(append(cmd.Environ(), neutralEnv...), s.env...)
	// A group of its own shields a clean-up from Ctrl-C, and lets a whole pipeline be ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		if syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) != nil {
			return os.ErrProcessDone
		}
		return nil
	}
	cmd.WaitDelay = 5 * time.Second
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		return "", fmt.Errorf("%q: %w: %.600q", cmd.Args, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (s shell) run(ctx context.Context, program string, args ...string) error {
	_, err := s.output(ctx, program, args...)
	return err
}

func (s shell) script(ctx context.Context, text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return s.output(ctx, "bash", "-o", "errexit", "-o", "nounset", "-o", "pipefail", "-c", text)
}
