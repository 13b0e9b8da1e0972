package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/ref"
)

// A command is a verb of the command line, or a group of them.
type command struct {
	name        string
	operands    string // Such as "REF [NAME]". Their number is checked against it.
	runsCommand bool   // What follows "--" is a command, not more operands.
	hidden      bool   // For scripts of Loam's own.
	summary     string
	example     string
	flags       []cli.Flag
	action      func(*invocation) error
	subcommands []command
}

func rootCommand() command {
	return command{name: "loam", summary: "a POSIX disk for agent sandboxes, with snapshots, forks and artifacts", subcommands: commands()}
}

func (c command) subcommand(name string) (command, bool) {
	for _, sub := range c.subcommands {
		if sub.name == name {
			return sub, true
		}
	}
	return command{}, false
}

func (c command) visibleCommands() []command {
	return slices.DeleteFunc(slices.Clone(c.subcommands), func(sub command) bool { return sub.hidden })
}

// anExample is the command's own, or for a group that of its first command.
func (c command) anExample() string {
	if c.example == "" && len(c.subcommands) > 0 {
		return c.subcommands[0].anExample()
	}
	return c.example
}

func globalFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "home", EnvVars: []string{"LOAM_HOME"}, Usage: "the `DIR` that holds everything", DefaultText: "/var/lib/loam for root, else $XDG_DATA_HOME/loam"},
		&cli.StringFlag{Name: "socket", EnvVars: []string{"LOAM_SOCKET"}, Usage: "the daemon's `SOCKET`", DefaultText: "control.sock in the home"},
		&cli.StringFlag{Name: "tenant", EnvVars: []string{"LOAM_TENANT"}, Usage: "act for the tenant `NAME`", DefaultText: client.DefaultTenant},
		&cli.StringFlag{Name: "actor", EnvVars: []string{"LOAM_ACTOR"}, Usage: "tell the audit record that this is done for `TEXT`"},
		toggle("json", "print one JSON value, and errors as JSON"),
	}
}

func toggle(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

func option(name, usage string) cli.Flag { return &cli.StringFlag{Name: name, Usage: usage} }

func repeatable(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, KeepSpace: true}
}

func (c command) allFlags() []cli.Flag { return slices.Concat(c.flags, globalFlags()) }

func (c command) build(line commandLine, stdout io.Writer) *cli.Command {
	built := &cli.Command{
		Name: c.name, Usage: c.summary, ArgsUsage: c.synopsis(), Flags: c.allFlags(), HideHelpCommand: true,
		Description: "Example: " + c.anExample(), Hidden: c.hidden,
		OnUsageError: func(_ *cli.Context, err error, _ bool) error { return line.misuse("%v", err) },
		Action: func(ctx *cli.Context) error {
			return c.action(&invocation{Context: ctx, ctx: ctx.Context, command: c, operands: line.operands, tail: line.tail, stdout: stdout})
		},
	}
	for _, sub := range c.subcommands {
		built.Subcommands = append(built.Subcommands, sub.build(line, stdout))
	}
	return built
}

func (c command) synopsis() string {
	if c.runsCommand {
		return c.operands + " -- COMMAND..."
	}
	return c.operands
}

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

// location returns where the daemon is, or would be.
func (in *invocation) location() (options daemon.Options, err error) {
	if options.Socket, err = in.path("socket"); err != nil {
		return options, err
	}
	if options.Home, err = in.path("home"); err == nil && options.Home == "" {
		options.Home, err = daemon.DefaultHome()
	}
	options.Socket = cmp.Or(options.Socket, daemon.DefaultSocket(options.Home))
	return options, err
}

// socket returns the socket that was named or, inside a sandbox with no home named, its own; or "".
func (in *invocation) socket() string {
	if in.String("socket") == "" && in.String("home") == "" {
		if _, err := os.Stat(mount.SocketPath); err == nil {
			return mount.SocketPath
		}
	}
	return in.String("socket")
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

// withDaemon gives an action a client of the daemon.
func withDaemon(action func(*invocation, *client.Client) error) func(*invocation) error {
	return func(in *invocation) error {
		socket, tenant := in.socket(), in.String("tenant")
		if socket == "" {
			location, err := in.location()
			if err != nil {
				return err
			}
			socket = location.Socket
		}
		if tenant != "" {
			if err := ref.CheckName("tenant", tenant); err != nil {
				return err
			}
		}
		if actor := in.String("actor"); actor != "" {
			in.ctx = client.WithActor(in.ctx, actor)
		}
		c := client.New(socket, tenant)
		return in.adviseOnDaemon(socket, in.suggestRef(c, action(in, c)))
	}
}

// ensureDaemon starts a daemon if none runs. A socket named without a home
// belongs to a daemon that this process knows too little to start.
func (in *invocation) ensureDaemon() error {
	if in.socket() != "" && in.String("home") == "" {
		return nil
	}
	location, err := in.location()
	if err != nil {
		return err
	}
	return daemon.Ensure(in.ctx, location)
}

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
