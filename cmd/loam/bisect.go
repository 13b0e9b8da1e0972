package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/bisect"
	"github.com/loamfs/loam/internal/runner"
)

func bisectCommand() command {
	return command{
		name: "bisect", operands: "GOOD BAD", runsCommand: true, summary: "find the first snapshot on which a command fails",
		example: "loam bisect demo@v1 demo -- make test", action: withDaemon(interruptible(bisectHistory)),
		flags: []cli.Flag{option("image", "run the command in a container of `IMAGE`"), option("runtime", "the container `ENGINE`: podman or docker"),
			option("user", "the `USER` whose sandboxes try a drive of the tenant")},
	}
}

func bisectHistory(in *invocation, c *client.Client) error {
	user, err := in.user()
	if err != nil {
		return err
	}
	in.mustCleanUp.Store(true)
	steps, err := c.Steps(in.ctx, client.StepsRequest{Good: in.operand(0), Bad: in.operand(1)})
	if err != nil {
		return err
	}
	result, err := bisect.Search(steps, func(step client.Step) (status int, err error) {
		step.User = cmp.Or(user, step.User)
		err = bisect.OnFork(in.ctx, c, step, awsSettings(), func(fork client.RunStarted) error {
			spec := specOf(fork)
			spec.Command, spec.Image, spec.Runtime = in.tail, cmp.Or(in.String("image"), spec.Image), in.String("runtime")
			if err = runner.Check(spec.Image, spec.Runtime); err == nil {
				status, err = runner.Unattended(in.ctx, spec, os.Stderr)
			}
			return err
		})
		if err == nil && !in.Bool("json") {
			_, err = fmt.Fprintf(in.stdout, "%-7s  %s\n", bisect.VerdictOf(status), describeStep(step.Ref, step.Name))
		}
		return status, err
	})
	if err != nil {
		return err
	}
	return in.print(result, func(p *page) {
		p.linef("first bad: %s", describeStep(result.FirstBad, result.Name))
		p.linef("to see what changed: loam diff %s %s", shellWord(result.LastGood), shellWord(result.FirstBad))
	})
}

func describeStep(ref, name string) string {
	if name == "" {
		return plain(ref)
	}
	return plain(ref) + " (" + name + ")"
}
