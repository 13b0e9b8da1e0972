package main

import (
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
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
