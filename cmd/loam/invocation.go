package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/ref"
)

// An invocation is a command with its flags and operands.
type invocation struct {
	*cli.Context
	ctx      context.Context
	command  command
	operands []string
	tail     []string
	stdout   io.Writer
	progress *progress

	// mustCleanUp makes an interruption wait for the action, which has files or forks to remove.
	mustCleanUp atomic.Bool
}

// operand returns "" for an optional operand that was left out.
func (in *invocation) operand(i int) string {
	if i < len(in.operands) {
		return in.operands[i]
	}
	return ""
}

// path returns a flag's value as an absolute path, or "".
func (in *invocation) path(flag string) (string, error) {
	if in.String(flag) == "" {
		return "", nil
	}
	return filepath.Abs(in.String(flag))
}

// fromHere makes relative paths start at the working directory, where that is a sandbox's.
// Anywhere else the daemon starts them at /workspace.
func (in *invocation) fromHere(paths ...string) []string {
	here, err := os.Getwd()
	if err != nil || in.socket() != mount.SocketPath {
		return paths
	}
	paths = slices.Clone(paths)
	for i, path := range paths {
		if path != "" && !filepath.IsAbs(path) {
			paths[i] = here + "/" + path
		}
	}
	return paths
}

// paths returns the values of --path.
func (in *invocation) paths() []string { return in.fromHere(in.StringSlice("path")...) }

// positive returns a flag that must be at least 1 if it is given, or else 0.
func (in *invocation) positive(flag string) (int, error) {
	if in.IsSet(flag) && in.Int(flag) < 1 {
		return 0, fault.Usage.Errorf("--%s cannot be %d; give a number from 1", flag, in.Int(flag))
	}
	return in.Int(flag), nil
}

func (in *invocation) memories() (client.MemoriesMode, error) {
	mode := client.MemoriesMode(strings.ToLower(in.String("memories")))
	if !slices.Contains([]client.MemoriesMode{"", client.MemoriesShared, client.MemoriesReadOnly, client.MemoriesFork}, mode) {
		return "", fault.Usage.Errorf("--memories cannot be %.40q; use shared, ro or fork", mode)
	}
	return mode, nil
}

// user is checked here because JSON would replace bytes that are not text, and name another user.
func (in *invocation) user() (string, error) {
	if !in.IsSet("user") {
		return "", nil
	}
	return in.String("user"), ref.CheckUser(in.String("user"))
}
