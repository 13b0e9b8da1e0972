package main

import (
	"context"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/operation"
)

func operationCommands() []command {
	result := []cli.Flag{option("result", "keep `JSON` for whoever begins the key again")}
	return []command{{name: "op", summary: "keep a ledger of side effects, so that no restore or fork repeats one", subcommands: []command{
		{
			name: "begin", operands: "SANDBOX KEY", summary: "print new if nobody has begun it, else pending, committed or failed",
			example: "loam op begin demo invoice-7/email", action: withDaemon(beginOp),
		},
		{
			name: "commit", operands: "SANDBOX KEY", summary: "record that it happened", example: "loam op commit demo invoice-7/email --result 4711",
			flags: result, action: endOp((*client.Client).CommitOp),
		},
		{
			name: "fail", operands: "SANDBOX KEY", summary: "record that it did not happen", example: "loam op fail demo invoice-7/email",
			flags: result, action: endOp((*client.Client).FailOp),
		},
		{name: "list", operands: "SANDBOX [KEY]", summary: "list the operations of a sandbox and its forks", example: "loam op list demo", action: listOps(false)},
		{name: "pending", operands: "SANDBOX", summary: "list those that were begun and have no outcome", example: "loam op pending demo", action: listOps(true)},
	}}}
}

func beginOp(in *invocation, c *client.Client) error {
	if err := operation.CheckKey(in.operand(1)); err != nil {
		return err
	}
	op, err := c.BeginOp(in.ctx, client.OpRequest{Sandbox: in.operand(0), Key: in.operand(1)})
	if err != nil {
		return err
	}
	return in.printState(op)
}

func endOp(end func(*client.Client, context.Context, client.OpOutcome) (client.Op, error)) func(*invocation) error {
	return withDaemon(func(in *invocation, c *client.Client) error {
		outcome := client.OpOutcome{OpRequest: client.OpRequest{Sandbox: in.operand(0), Key: in.operand(1)}}
		err := operation.CheckKey(outcome.Key)
		if err == nil && in.IsSet("result") {
			outcome.Result = []byte(in.String("result"))
			err = operation.CheckResult(outcome.Result)
		}
		if err != nil {
			return err
		}
		op, err := end(c, in.ctx, outcome)
		if err != nil {
			return err
		}
		return in.printState(op)
	})
}

// printState prints the one word, for a script to test.
func (in *invocation) printState(op client.Op) error {
	return in.print(op, func(p *page) { p.linef("%s", op.State) })
}

func listOps(pending bool) func(*invocation) error {
	return withDaemon(func(in *invocation, c *client.Client) error {
		if err := operation.CheckKey(in.operand(1)); err != nil && len(in.operands) > 1 {
			return err
		}
		ops, err := c.ListOps(in.ctx, client.OpFilter{Sandbox: in.operand(0), Key: in.operand(1), Pending: pending})
		if err != nil {
			return err
		}
		return in.print(ops, func(p *page) {
			p.row("KEY", "STATE", "SANDBOX", "BEGUN", "RESULT")
			for _, op := range ops {
				p.row(op.Key, string(op.State), op.Sandbox, humanize.Time(op.Begun), orDash(string(op.Result)))
			}
		})
	})
}

// unsettled shows the start of what an agent that resumes must reconcile.
func (p *page) unsettled(u client.Unsettled) {
	const listed = 10
	for _, op := range u.PendingOps[:min(listed, len(u.PendingOps))] {
		p.linef("pending operation: %s", plain(op.Key))
	}
	for _, a := range u.UnrecordedArtifacts[:min(listed, len(u.UnrecordedArtifacts))] {
		p.linef("artifact with no transcript entry after it: %s, version %d", plain(a.Name), a.Version)
	}
	if more := max(0, len(u.PendingOps)-listed) + max(0, len(u.UnrecordedArtifacts)-listed); more > 0 {
		p.linef("and %d more, which --json lists", more)
	}
	if u.Incomplete != "" {
		p.linef("there may be more to reconcile: %s", oneLine(u.Incomplete))
	}
}
