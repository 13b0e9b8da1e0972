package main

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

func upkeepCommands() []command {
	return []command{
		{
			name: "gc", summary: "apply retention, and free the space that nothing needs", example: "loam gc --dry-run", action: withDaemon(withProgress("collecting", collect)),
			flags: []cli.Flag{toggle("dry-run", "print the plan and change nothing"), option("grace", "spare the packs written to within `DURATION`, such as 1h: 0s by default, and 24h with a bucket")},
		},
		eraseCommand(),
		auditCommand(),
		{
			name: "check", summary: "verify what is stored, and name what damage touches", example: "loam check --read-data", action: withDaemon(withProgress("checking", checkHome)),
			flags: []cli.Flag{toggle("read-data", "also read the content of every file"), toggle("repair", "first rebuild the index, and mend what can be mended")},
		},
	}
}

func collect(in *invocation, c *client.Client) error {
	result, err := c.Collect(in.ctx, client.CollectRequest{DryRun: in.Bool("dry-run"), Grace: in.String("grace")})
	if err != nil {
		return err
	}
	return in.print(result, func(p *page) {
		p.retention(result)
		outcome := "freed %s from %s, moving %s"
		if result.DryRun {
			outcome = "would free %s from %s, moving %s"
			for _, pack := range result.Packs {
				p.row("drop "+pack.Name, size(pack.Bytes), "move "+size(pack.LiveBytes))
			}
		}
		p.linef(outcome, size(result.FreedBytes), counted(len(result.Packs), "pack"), size(result.MovedBytes))
		if result.SparedBytes > 0 {
			p.linef("spared %s that is within the grace or in use", size(result.SparedBytes))
		}
		for _, skipped := range result.Skipped {
			whose := "tenant " + skipped.Tenant
			if skipped.User != "" {
				whose = "user " + plain(skipped.User) + " of " + whose
			}
			p.linef("skipped %s: %s", whose, oneLine(skipped.Reason))
		}
		p.linef("%s stored, %s of it alive, for %s of files and snapshots", size(cmp.Or(result.BucketBytes, result.StoredBytes)), size(result.LiveBytes), size(result.LogicalBytes))
	})
}

func checkHome(in *invocation, c *client.Client) error {
	result, err := c.Check(in.ctx, client.CheckRequest{ReadData: in.Bool("read-data"), Repair: in.Bool("repair")})
	if err != nil {
		return err
	}
	err = in.print(result, func(p *page) {
		for _, repair := range result.Repairs {
			p.linef("repaired %s: %s", plain(repair.File), oneLine(repair.Detail))
		}
		for _, problem := range result.Problems {
			p.linef("damaged %s: %s\n  %s", plain(problem.File), oneLine(problem.Detail), problem.Remedy)
		}
		for _, affected := range result.Affected {
			p.affected(affected)
		}
		if len(result.Problems) == 0 {
			p.linef("no damage in %d sandboxes, drives and memories with %s", result.Histories, counted(result.Snapshots, "snapshot"))
		}
	})
	if err != nil || len(result.Problems) == 0 {
		return err
	}
	return fault.Damaged.Errorf("%s is damaged: the report says what that touches, and what to do", result.Problems[0].File)
}

func (p *page) affected(a client.Affected) {
	part := a.Part
	if a.Artifact != "" {
		part = fmt.Sprintf("artifact %s version %d", plain(a.Artifact), a.Version)
	}
	whose := "everything"
	if a.User != "" {
		whose = "user " + a.User
	}
	p.linef("touches %s of tenant %s: %s", plain(cmp.Or(a.Ref, whose)), a.Tenant, part)
	p.paths(" ", a.Paths)
	if a.More {
		p.linef("  and more")
	}
}
