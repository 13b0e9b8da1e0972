// Package retention applies the policy's rules of what to forget: it finds the snapshots, sandboxes,
// transcripts and artifact versions that no rule keeps and nothing needs, removes them, and has their space freed.
package retention

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/operation"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// Config is what a Keeper works with. The rules are those of the sandboxes' policy.
type Config struct {
	Log       *slog.Logger
	Library   *snapshot.Library
	Sandboxes *sandbox.Manager
	Artifacts *artifact.Store
}

// Keeper applies retention to one home. It is safe for concurrent use.
type Keeper struct {
	config Config
	rules  policy.Retention
	// turn holds a token while a pass runs, which guards watch.
	turn  chan struct{}
	watch *watch
}

// New returns a keeper, which does nothing by itself until Start.
func New(config Config) *Keeper {
	started := time.Now()
	w := openWatch(config.Library.Home(), config.Log, func() time.Duration { return time.Since(started) })
	return &Keeper{config: config, rules: config.Sandboxes.Policy().Retention, turn: make(chan struct{}, 1), watch: w}
}

// Report is what a pass did, or in a dry run would do.
type Report struct {
	Expired   []client.Expired
	Postponed []client.Postponed
	// wait is how long it will be, if nothing changes, until a pass has more to do.
	wait time.Duration
}

// Apply removes what has expired by now, for every tenant. What it cannot judge or remove is
// in the report, and keeps neither the rest nor a collection from going on.
func (k *Keeper) Apply(ctx context.Context, now time.Time, dryRun bool) (Report, error) {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return Report{}, ctx.Err()
	}
	library := k.config.Library
	end, err := library.BeginExpiry()
	if err != nil {
		return Report{}, err
	}
	defer end()
	report, round := Report{Expired: []client.Expired{}, Postponed: []client.Postponed{}, wait: policy.Forever}, k.watch.begin()
	whole := true
	for _, tenant := range library.Tenants() {
		p := &pass{Keeper: k, ctx: ctx, now: now, dryRun: dryRun, tenant: tenant, report: &report, round: round}
		if err := p.run(); err != nil {
			whole = false
			p.postpone("", err)
		}
	}
	if !dryRun {
		k.watch.end(round, whole)
	}
	slices.SortStableFunc(report.Expired, func(a, b client.Expired) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Ref, b.Ref), cmp.Compare(a.Artifact, b.Artifact))
	})
	return report, ctx.Err()
}

// Collect is all of gc: it applies retention, and then frees the space that nothing needs.
// A Hold of the caller's would keep that space.
func (k *Keeper) Collect(ctx context.Context, options snapshot.CollectOptions) (Report, snapshot.Collected, error) {
	report, err := k.Apply(ctx, time.Now(), options.DryRun)
	if err != nil {
		return report, snapshot.Collected{}, err
	}
	collected, err := k.free(ctx, options)
	return report, collected, err
}

func (k *Keeper) free(ctx context.Context, options snapshot.CollectOptions) (snapshot.Collected, error) {
	library := k.config.Library
	collected, err := library.Collect(ctx, options)
	if err != nil || options.DryRun {
		return collected, err
	}
	for _, ledger := range library.Ledgers() {
		if err := library.ForgetUses(ledger); err != nil {
			k.config.Log.Warn("the notes of removed histories stay", "code", fault.KindOf(err))
		}
	}
	return collected, operation.Collect(library)
}
