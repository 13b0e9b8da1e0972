// Command loam gives agent sandboxes a POSIX disk with snapshots, forks and
// artifacts. This package holds only flags, output and exit codes.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/fault"
)

var exitCodes = map[client.Code]int{
	client.Failed: 1, client.Usage: 2, client.NotFound: 3, client.Conflict: 4,
	client.Refused: 5, client.Damaged: 6, client.Unreachable: 7,
}

// commandStatus is the status of the command that "loam run" ran, to exit with in silence.
type commandStatus int

func (s commandStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	if status, isChild := daemon.RunChild(); isChild {
		os.Exit(status)
	}
	os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr))
}

func commands() []command {
	return slices.Concat(sandboxCommands(), historyCommands(), fileCommands(), transferCommands(), artifactCommands(), transcriptCommands(), operationCommands(), scanCommands(), upkeepCommands(), remoteCommands(), mcpCommands(), daemonCommands(), setupCommands())
}

func execute(args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	line, err := arrange(root, args)
	if err == nil {
		built := root.build(line, stdout)
		app := &cli.App{
			Name: built.Name, HelpName: built.Name, Usage: built.Usage, Description: built.Description, Flags: built.Flags, Commands: built.Subcommands,
			Action: built.Action, OnUsageError: built.OnUsageError, Writer: stdout, ErrWriter: stderr,
			HideHelpCommand: true, DisableSliceFlagSeparator: true, ExitErrHandler: func(*cli.Context, error) {},
		}
		err = app.Run(line.ordered())
	}
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[commandStatus](err); ok {
		return int(status)
	}
	code, ok := errors.AsType[client.Code](err)
	if !ok {
		code = client.Code(fault.KindOf(err))
	}
	if line.json {
		_ = json.NewEncoder(stderr).Encode(client.ErrorReply{Error: client.Error{Code: code, Message: oneLine(err.Error())}})
	} else {
		_, _ = fmt.Fprintln(stderr, "loam:", oneLine(err.Error()))
	}
	return max(exitCodes[code], 1)
}

func setupCommands() []command {
	return []command{
		{name: "doctor", summary: "check the host, the home and the bucket, and say how to fix them", example: "loam doctor", action: doctor},
		{name: "completion", operands: "bash|zsh|fish", summary: "print the script that completes commands, sandboxes and snapshots", example: "loam completion bash", action: printCompletion},
		{name: "__complete", hidden: true, runsCommand: true, summary: "list what the last word could be, for those scripts", example: "loam __complete -- restore demo@", action: complete},
		{name: "man", summary: "print the manual page, for man -l -", example: "loam man", action: printManual},
	}
}
