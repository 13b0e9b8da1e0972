package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// barAttempts is how often a holder may be quicker than the collector.
const barAttempts = 3

// Skipped is an owner whose dead blobs stay in the bucket for now.
type Skipped struct{ Tenant, User, Reason string }

// A pass is one look at a bucket. The first writes nothing, and finds the owners that are worth a lease. The second has those.
type pass struct {
	collection
	grace   time.Duration
	leased  map[*keys.Key]uint64 // nil in the first
	busy    map[*keys.Key]string // why an owner cannot be collected
	plans   map[*keys.Key]cas.Plan
	tenants map[string]catalog.Facts
	living  map[ID]bool
	volumes map[*keys.Key][]string
	left    leftovers
	damage  error // the first, of those that keep only their owners from being collected
}

func (l *Library) collectBucket(ctx context.Context, options CollectOptions) (Collected, error) {
	l.Ask()
	// Until the bucket has the newer states, it needs the older ones.
	if err := l.eachHeld("", (*History).Send); errors.Is(err, fault.Unreachable) {
		return Collected{}, err
	}
	first, err := l.look(ctx, options.Grace, nil)
	if first.sweep.End(); err != nil {
		return Collected{}, explainDamage(fmt.Errorf("nothing was freed: %w", err))
	}
	if !options.DryRun {
		err = first.dropPacks(ctx)
	}
	result := first.describe()
	if err == nil && first.damage != nil {
		err = fmt.Errorf("nothing was freed of an owner that has damage, or of its tenant: %w", first.damage)
	}
	if err == nil {
		result.RecordBytes, err = first.dropRecords(ctx, options.DryRun)
	}
	return result, explainDamage(err)
}

// look marks and plans. Its sweep must be ended, after a failure too.
func (l *Library) look(ctx context.Context, grace time.Duration, leased map[*keys.Key]uint64) (*pass, error) {
	p := &pass{
		collection: collection{library: l, sweep: l.blobs.BeginSweep()}, grace: grace, leased: leased, busy: map[*keys.Key]string{},
		plans: map[*keys.Key]cas.Plan{}, tenants: map[string]catalog.Facts{}, living: map[ID]bool{}, volumes: map[*keys.Key][]string{},
	}
	before, err := l.pullLedgers()
	if err == nil {
		err = p.markAndPlan(ctx)
	}
	if errors.Is(cmp.Or(err, p.damage), fault.Damaged) {
		if after, failure := l.pullLedgers(); failure == nil && after != before {
			err = fault.Conflict.Errorf("another host was collecting too; try again")
		}
	}
	return p, err
}

// pullLedgers brings every owner's key and ledger, and returns how many collections have dropped packs.
func (l *Library) pullLedgers() (count uint64, err error) {
	l.Ask()
	if err := l.ring.FetchAll(); err != nil {
		return 0, err
	}
	owners := l.ring.All()
	err = inParallel(owners, func(key *keys.Key) error { return l.ledgerOf(key).book.Pull() })
	for _, key := range owners {
		more, failure := drops{l}.Count(key)
		count, err = count+more, cmp.Or(err, failure)
	}
	return count, err
}

func (p *pass) markAndPlan(ctx context.Context) (err error) {
	l, owners := p.library, p.library.ring.All()
	if p.left, err = l.survey(ctx, func(held *holding) error { return p.visit(ctx, held) }); err != nil {
		return err
	}
	for _, h := range l.remote.tendedNow() {
		if h.isHeld() && !p.living[h.id] {
			if removed, err := h.isRemoved(); err != nil {
				return err
			} else if removed {
				p.noteBusy(h.key, "this host has work for a removed sandbox or drive that is yet to be kept as a fork")
			}
		}
	}
	if p.leased != nil {
		owners = slices.DeleteFunc(slices.Collect(maps.Keys(p.leased)), func(key *keys.Key) bool { return p.busy[key] != "" })
		// These may be states that this host had out of date, and that another has collected.
		p.sweep.Lenient = true
		for _, root := range slices.Concat(l.viewedRoots(), l.blobs.Retired()) {
			if err := l.store.Mark(ctx, p.sweep, root); err != nil && !errors.Is(err, fault.Damaged) && !errors.Is(err, keys.ErrErased) {
				return err
			}
		}
	}
	for _, key := range owners {
		p.plans[key], err = p.sweep.PlanFor(ctx, key, p.grace)
		if err := p.confine(key, err); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) noteBusy(key *keys.Key, reason string) {
	for _, each := range p.library.reach(key) {
		p.busy[each] = cmp.Or(p.busy[each], reason)
	}
}

// confine keeps damage to an owner's trees, as a rescued fork may have, from stopping the collection of the others.
func (p *pass) confine(key *keys.Key, err error) error {
	if !errors.Is(err, fault.Damaged) {
		return err
	}
	p.damage = cmp.Or(p.damage, err)
	p.noteBusy(key, "blobs that are needed are missing or damaged")
	return nil
}

func (p *pass) visit(ctx context.Context, held *holding) error {
	if held.history != nil {
		p.living[held.history.id] = true
	}
	if held.key == nil || held.failure != nil {
		return held.failure
	}
	if p.leased != nil && !slices.ContainsFunc(p.library.reach(held.key), func(key *keys.Key) bool { return p.leased[key] > 0 }) {
		return nil
	}
	return p.confine(held.key, p.markHolding(ctx, held))
}

func (p *pass) markHolding(ctx context.Context, held *holding) error {
	h := held.history
	if h == nil {
		if held.key.User == "" {
			p.tenants[held.key.Tenant] = held.facts
		}
		return p.mark(ctx, held)
	}
	for route := range held.head.Info.Volumes {
		p.volumes[held.key] = append(p.volumes[held.key], h.volumeID(route))
	}
	var lost bool
	if h.tenure.under(func() { lost = h.tenure.lostTo != nil }); lost {
		p.noteBusy(held.key, fmt.Sprintf("another host has taken over %s, which is still in use here", held.name))
		return nil
	}
	if held.stamp.Tenure == cluster.Held || h.isBranch() {
		if err := p.markPublished(ctx, h); err != nil {
			return err
		}
	}
	return p.mark(ctx, held)
}

// markPublished marks what the bucket has of a history that a host holds, and under a lease bars that host from adding to it unawares.
func (p *pass) markPublished(ctx context.Context, h *History) error {
	r, info := p.library.remote, h.Info()
	for range barAttempts {
		stamp, roots, err := h.published()
		if stamp.Number == 0 && h.isBranch() {
			stamp = cluster.Stamp{Tenure: cluster.Held, Writer: cluster.Host{ID: info.Host}}
		}
		if err := cmp.Or(err, p.markRoots(ctx, roots)); err != nil || stamp.Tenure != cluster.Held {
			return err
		}
		// A host keeps its branches for good, and what uses one there holds a sandbox too.
		if stamp.Writer.ID != r.Self.ID && !h.isBranch() {
			if silent, err := r.Silent(stamp, p.grace); err != nil {
				return err
			} else if !silent {
				p.noteBusy(h.key, fmt.Sprintf("host %q holds %s, and last sent a change %s", stamp.Writer.Name, info.Name, humanize.Time(stamp.Time)))
				return nil
			}
		}
		if p.leased == nil {
			return nil
		}
		if won, err := h.book.Bar(stamp); won || err != nil {
			return err
		}
	}
	p.noteBusy(h.key, fmt.Sprintf("%s kept changing during the collection", info.Name))
	return nil
}

// published returns the newest stamp, and the roots that another host would find.
func (h *History) published() (cluster.Stamp, []cas.Ref, error) {
	stamp, facts, err := h.book.Published()
	roots, rootsErr := refsOf(valuesOf(facts.All()))
	if err := cmp.Or(err, rootsErr); err != nil {
		return stamp, nil, err
	}
	current, err := h.headRoots(facts)
	return stamp, append(roots, current...), err
}

func (p *pass) describe() Collected {
	result := Collected{LogicalBytes: p.logical}
	for key, plan := range p.plans {
		if reason := p.busy[key]; reason != "" {
			if plan = plan.Spare(nil); plan.SparedBytes > 0 {
				result.Skipped = append(result.Skipped, Skipped{key.Tenant, key.User, reason})
			}
		}
		result.Add(plan)
	}
	result.BucketBytes = result.Bytes
	slices.SortFunc(result.Skipped, func(a, b Skipped) int { return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.User, b.User)) })
	return result
}
