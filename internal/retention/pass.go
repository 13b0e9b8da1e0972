package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/audit"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// A pass applies retention to one tenant. Nothing of one tenant needs another's.
type pass struct {
	*Keeper
	ctx    context.Context
	now    time.Time
	dryRun bool
	tenant string
	report *Report
	round  *round
	plan   plan
}

func (p *pass) run() error {
	p.plan = newPlan()
	mounted := p.config.Sandboxes.Mounted()
	err := p.config.Library.Standings(p.ctx, p.tenant, func(standing *snapshot.Standing, log []snapshot.Snapshot) error {
		h, err := p.judge(standing, log, mounted[standing.ID])
		p.plan.add(h)
		return err
	})
	if err != nil {
		return fmt.Errorf("nothing expires until every sandbox and drive can be read: %w", err)
	}
	p.plan.keepNeeded(p.config.Sandboxes.Policy().Routes)
	// Sandboxes go first, so that no crash leaves a snapshot without one that it links to.
	histories := slices.SortedFunc(maps.Values(p.plan.histories), func(a, b *history) int {
		return cmp.Or(-cmp.Compare(a.Name.Kind, b.Name.Kind), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	for i := 0; i < len(histories) && p.ctx.Err() == nil; i++ {
		h := histories[i]
		err := p.expireSnapshots(h)
		if h.Name.Kind == snapshot.Sandbox {
			err = cmp.Or(err, p.expireIdle(h))
		}
		if err != nil && !errors.Is(err, fault.NotFound) {
			p.postpone(sandbox.RefOf(h.Name), err)
		}
	}
	return cmp.Or(p.ctx.Err(), p.expireArtifacts())
}

// judge marks the snapshots that are kept for their own sake.
func (p *pass) judge(standing *snapshot.Standing, log []snapshot.Snapshot, mounted bool) (*history, error) {
	h, err := newHistory(standing, log)
	h.mounted = mounted
	if !mounted && h.Elsewhere == "" {
		h.unused = p.now.Sub(h.Used) - p.config.Sandboxes.UseSlack()
	}
	rule := p.config.Sandboxes.RuleOf(h.Name)
	newer := 0
	for i, s := range log {
		if s.Name != "" {
			h.snapshots[i].kept, h.named = true, true
			continue
		}
		h.snapshots[i].kept = p.keeps(h, rule, newer, s) || h.Spared[s.ID] || h.Saved && s.ID == h.Latest
		newer++
	}
	if h.Name.Kind != snapshot.Sandbox {
		return h, err
	}
	for route := range h.Volumes {
		if own := p.rules.OfRoute(route); own != rule && route != snapshot.TranscriptVolume {
			p.keepStatesOf(route, own, h, log)
		}
	}
	if err != nil || !slices.ContainsFunc(h.snapshots, (*saved).goes) {
		return h, err
	}
	awaited, err := p.config.Artifacts.Awaited(h.Info)
	for _, s := range h.snapshots {
		s.kept = s.kept || slices.Contains(awaited, s.id)
	}
	return h, err
}

// keepStatesOf applies the rule of a sandbox's route to the states of that route, each in the last snapshot that has it.
func (p *pass) keepStatesOf(route string, rule policy.Rule, h *history, log []snapshot.Snapshot) {
	newer := 0
	for i, s := range log {
		state, has := s.Volumes[route]
		if has && (i == 0 || state.Root.Name != log[i-1].Volumes[route].Root.Name) {
			h.snapshots[i].kept = p.keeps(h, rule, newer, s) || h.snapshots[i].kept
			newer++
		}
	}
}

func (p *pass) keeps(h *history, rule policy.Rule, newer int, s snapshot.Snapshot) bool {
	h.lapsed = h.lapsed || policy.Expired(rule.ExpireAfter, h.unused)
	return p.ask(rule, newer, p.now.Sub(s.Time), h.unused)
}

// ask is the rule's Keeps, and notes when the answer will change.
func (p *pass) ask(rule policy.Rule, newer int, age, unused time.Duration) bool {
	if newer < rule.KeepLast {
		p.await(rule.ExpireAfter, unused)
	}
	p.await(rule.KeepWithin, age)
	return rule.Keeps(newer, age, unused)
}

func (p *pass) await(limit, passed time.Duration) {
	if limit > max(passed, 0) {
		p.report.wait = min(p.report.wait, limit-max(passed, 0))
	}
}

func (p *pass) expireSnapshots(h *history) (err error) {
	var due []snapshot.ID
	for _, s := range slices.Backward(h.snapshots) {
		if s.goes() {
			due = append(due, s.id)
		}
	}
	gone := due
	switch {
	case h.withheld && h.Host == "": // A branch is always its own host's to tidy.
		return fault.Conflict.Errorf("host %q holds it, and applies retention there", h.Elsewhere)
	case len(due) == 0:
		return nil
	case !p.dryRun:
		gone, p.report.wait = nil, 0 // Whether they go or not, there is reason to look again.
		err = p.config.Artifacts.Undisturbed(p.ctx, h.ID, func() (err error) {
			gone, err = p.config.Library.Expire(h.Standing, due, h.lapsed)
			return err
		})
	}
	if len(gone) > 0 {
		expired := h.expired(client.ExpiredSnapshots)
		for _, id := range gone {
			expired.Snapshots = append(expired.Snapshots, string(id))
		}
		p.note(expired)
	}
	if len(gone) < len(due) {
		p.plan.reprieve(h, gone)
		return cmp.Or(err, fault.Conflict.Errorf("%d snapshots have just been used", len(due)-len(gone)))
	}
	return err
}

// expireIdle removes a sandbox, or its transcript, if the policy asks for that.
func (p *pass) expireIdle(h *history) error {
	if p.rules.Sandboxes == 0 && p.rules.Transcripts == 0 || h.mounted || h.Elsewhere != "" {
		return nil
	}
	idle := p.confirm(h.Spell(), h.Used)
	p.await(p.rules.Sandboxes, idle)
	p.await(p.rules.Transcripts, idle)
	var kept error
	if policy.Expired(p.rules.Sandboxes, idle) {
		if kept = h.checkDispensable(); kept == nil {
			return p.expireSandbox(h)
		}
	}
	if !policy.Expired(p.rules.Transcripts, idle) {
		return kept
	}
	removed, err := p.config.Sandboxes.ExpireTranscript(h.Standing, p.dryRun)
	if removed.Streams > 0 {
		p.note(h.expired(client.ExpiredTranscript))
	}
	return cmp.Or(err, kept)
}

func (p *pass) expireSandbox(h *history) (err error) {
	if !p.dryRun {
		err = p.config.Sandboxes.ExpireSandbox(p.ctx, h.Standing)
	}
	if err == nil {
		p.note(h.expired(client.ExpiredSandbox))
	}
	return err
}

// confirm returns how long something has surely gone unused: both by the date, and as watched.
func (p *pass) confirm(spell string, used time.Time) time.Duration {
	return min(p.now.Sub(used), p.round.see(spellOf(spell))) - p.config.Sandboxes.UseSlack()
}

func (h *history) expired(kind client.ExpiredKind) client.Expired {
	return client.Expired{Kind: kind, Tenant: h.Name.Tenant, User: h.User, Ref: sandbox.RefOf(h.Name)}
}

func (p *pass) note(expired client.Expired) {
	// What it needed can go in the next pass, so there is no wait.
	p.report.Expired, p.report.wait = append(p.report.Expired, expired), 0
	if !p.dryRun {
		p.audit(expired)
	}
}

func (p *pass) audit(e client.Expired) {
	log := p.config.Library.Audit()
	record := func(action string, what audit.Subject) {
		if what.Owner = log.Owner(e.Tenant, e.User); e.User != "" || e.Kind != client.ExpiredArtifact {
			what.Ref = e.Ref // A tenant's artifact would name a user's sandbox under the tenant's key.
		}
		log.Record(audit.Entry{Action: action, Outcome: client.Done, Via: client.ViaDaemon, Tenant: log.Owner(e.Tenant, ""), About: what, Reason: "retention"})
	}
	switch e.Kind {
	case client.ExpiredSnapshots:
		for _, id := range e.Snapshots {
			record("remove", audit.Subject{Snapshot: id})
		}
	case client.ExpiredArtifact:
		for _, version := range e.Versions {
			record("remove-artifact", audit.Subject{Name: e.Artifact, Version: version})
		}
	case client.ExpiredTranscript:
		record("remove-transcript", audit.Subject{})
	case client.ExpiredSandbox:
		record("remove", audit.Subject{})
	}
}

func (p *pass) postpone(ref string, reason error) {
	p.report.Postponed = append(p.report.Postponed, client.Postponed{Tenant: p.tenant, Ref: ref, Reason: reason.Error()})
}
