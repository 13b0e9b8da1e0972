package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

func scanCommands() []command {
	return []command{{
		name: "scan", operands: "REF", summary: "find secrets and risky files", example: "loam scan demo@v1", action: withDaemon(scanRef),
		flags: []cli.Flag{repeatable("temporary", "also take files and directories named `PATTERN` as temporary inputs")},
	}}
}

func scanRef(in *invocation, c *client.Client) error {
	result, err := c.Scan(in.ctx, client.ScanRequest{Ref: in.operand(0), Temporary: in.StringSlice("temporary")})
	if err != nil {
		return err
	}
	err = in.print(result, func(p *page) {
		for _, finding := range result.Findings {
			where := finding.Path
			if finding.Line > 0 {
				where += fmt.Sprint(":", finding.Line)
			}
			p.row(string(finding.Kind), finding.Rule, where)
		}
		if result.More {
			p.linef("and more")
		}
		summary := fmt.Sprintf("scanned %s in %s", size(result.Bytes), counted(result.Files, "file"))
		if len(result.Unscanned) > 0 {
			summary += "; not stored, so not scanned: " + strings.Join(result.Unscanned, ", ")
		}
		p.row(summary)
	})
	if err != nil || len(result.Findings) == 0 {
		return err
	}
	return fault.Refused.Errorf("%q has secrets or risky files; review the findings before you resume or share it", in.operand(0))
}
