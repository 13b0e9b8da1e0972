package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
)

func auditCommand() command {
	return command{
		name: "audit", summary: "show who did what, and what was refused", example: "loam audit --user alice --since 24h", action: withDaemon(listAudit),
		flags: []cli.Flag{
			option("user", "only what concerns the user `U`"),
			option("sandbox", "only what concerns `SANDBOX`, or drive/NAME, or memories/USER"),
			option("since", "only from `TIME` on: an age such as 24h, a date, or a time such as 2027-01-31T09:00:00Z"),
			repeatable("action", "only the action `NAME`, such as restore; repeatable"),
			option("outcome", "only the outcome `CODE`, such as refused"),
			option("owner", "only what concerns the owner `ID`, which an erasure's receipt gives"),
		},
		subcommands: []command{
			{name: "verify", summary: "check that no record was changed, moved or removed", example: "loam audit verify", action: withDaemon(verifyAudit)},
		},
	}
}

func parseSince(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if since, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return since, nil
		}
	}
	age, err := policy.ParseDuration(text)
	if err != nil {
		return time.Time{}, fault.Usage.Errorf("--since cannot be %.60q; give an age such as 24h or 30d, a date such as 2027-01-31, or a time such as 2027-01-31T09:00:00Z", text)
	}
	return now.Add(-age), nil
}

// listAudit prints what could be read even if the rest is damaged or out of reach.
func listAudit(in *invocation, c *client.Client) (err error) {
	filter := client.AuditFilter{Sandbox: in.String("sandbox"), Owner: in.String("owner"), Actions: in.StringSlice("action"), Outcome: in.String("outcome")}
	if filter.User, err = in.user(); err == nil && in.IsSet("since") {
		filter.Since, err = parseSince(in.String("since"), time.Now())
	}
	if err != nil {
		return err
	}
	records := []client.AuditRecord{}
	for record, failure := range c.Audit(in.ctx, filter) {
		if err = failure; err == nil {
			records = append(records, record)
		}
	}
	if err != nil && len(records) == 0 {
		return err
	}
	return cmp.Or(in.print(records, func(p *page) {
		p.linef("TIME\tACTION\tOUTCOME\tBY\tUSER\tREF\tDETAIL")
		for _, r := range records {
			user := r.User
			if r.Erased {
				user = "(erased " + r.Owner + ")"
			}
			p.row(r.Time.Local().Format(time.DateTime), r.Action, r.Outcome, auditCaller(r), orDash(user), orDash(r.Ref), auditDetail(r))
		}
	}), err)
}

func auditCaller(r client.AuditRecord) string {
	by := string(r.Via)
	if r.UID != nil {
		by += fmt.Sprint(" uid ", *r.UID)
	}
	if r.Actor != "" {
		by += " for " + r.Actor
	}
	return by
}

func auditDetail(r client.AuditRecord) string {
	var parts []string
	add := func(has bool, format string, value any) {
		if has {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(r.Name != "", "%s", r.Name)
	add(r.Version > 0, "version %d", r.Version)
	add(len(r.Paths) > 0, "%s", strings.Join(r.Paths, " "))
	for _, other := range r.Others {
		add(other.Ref != "", "with %s", other.Ref)
	}
	for _, override := range r.Overrides {
		add(true, "--%s", override)
	}
	add(r.Coalesced > 1, "%d times", r.Coalesced)
	add(r.Reason != "", "%s", r.Reason)
	return orDash(strings.Join(parts, ", "))
}

func verifyAudit(in *invocation, c *client.Client) error {
	result, err := c.VerifyAudit(in.ctx)
	if err != nil {
		return err
	}
	err = in.print(result, func(p *page) {
		p.linef("HOST\tCHAIN\tRECORDS\tLAST\tHASH")
		for _, chain := range result.Chains {
			p.row(chain.Host, chain.Chain, fmt.Sprint(chain.Records), fmt.Sprint(chain.Last), orDash(chain.Hash))
		}
		for _, problem := range result.Problems {
			p.linef("%s", oneLine(problem))
		}
		if len(result.Problems) == 0 {
			p.linef("every chain is whole")
		}
	})
	if err == nil && len(result.Problems) > 0 {
		err = fault.Damaged.Errorf("the audit record was changed or damaged; keep a copy of the home's audit directory, and compare it with a backup")
	}
	return err
}
