package retention

import (
	"cmp"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
)

func (p *pass) expireArtifacts() (err error) {
	if p.rules.Artifacts.KeepWithin == policy.Forever {
		return nil
	}
	for _, ledger := range p.config.Library.LedgersOf(p.tenant) {
		err = cmp.Or(err, p.expireVersions(ledger))
	}
	return err
}

func (p *pass) expireVersions(ledger *snapshot.Ledger) error {
	all, err := artifact.AllSeries(ledger)
	if err != nil {
		return err
	}
	went := func(series *artifact.Series, versions []int) {
		newest := series.Versions[0]
		p.note(client.Expired{Kind: client.ExpiredArtifact, Tenant: p.tenant, User: ledger.User(), Ref: newest.Sandbox, Artifact: newest.Name, Versions: versions})
	}
	var expiries []artifact.Expiry
	for _, series := range all {
		due, unused := artifact.Expiry{Series: series, IDs: map[string]bool{}}, p.unusedFor(series)
		var versions []int
		for newer, a := range slices.Backward(series.Versions) {
			// A version's time is rounded down to a second.
			if !a.Approved && !p.ask(p.rules.Artifacts, newer, p.now.Sub(a.Time)-time.Second, unused) {
				due.IDs[a.ID], versions = true, append(versions, a.Version)
			}
		}
		if len(versions) > 0 && p.dryRun {
			went(series, versions)
		} else if len(versions) > 0 {
			expiries = append(expiries, due)
		}
	}
	return p.config.Artifacts.Expire(p.ctx, p.tenant, expiries, went)
}

// unusedFor counts from an artifact's newest version, or from the last use of the sandbox that made that.
func (p *pass) unusedFor(series *artifact.Series) time.Duration {
	newest, producer := series.Versions[0], p.plan.histories[series.Producer]
	if p.rules.Artifacts.ExpireAfter == 0 || producer != nil && (producer.mounted || producer.Elsewhere != "") {
		return 0
	}
	spell, used := newest.ID, newest.Time.Add(time.Second)
	if producer != nil {
		spell, used = spell+producer.Spell(), slices.MaxFunc([]time.Time{used, producer.Used}, time.Time.Compare)
	}
	return p.confirm(spell, used)
}
