package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/keys"
)

// dropPacks carries out a first pass's plans, and leaves in their place what was done.
func (p *pass) dropPacks(ctx context.Context) error {
	l, collector := p.library, randomID()
	var wanted []*keys.Key
	for key, plan := range p.plans {
		if len(plan.Steps) > 0 && p.busy[key] == "" {
			wanted, p.plans[key] = append(wanted, key), plan.Spare(nil)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	defer l.blobs.Hold()() // A record that this host gives up on under the lease may land after the marking.
	l.remote.collector.Store(&collector)
	defer l.remote.collector.Store(nil)
	defer func() { // Whoever next publishes ends any that stays.
		_ = inParallel(wanted, func(key *keys.Key) error { return l.endLease(key, collector) })
	}()
	leased, err := l.leaseAll(wanted, collector)
	if err != nil {
		return err
	}
	second, err := l.look(ctx, p.grace, leased)
	defer second.sweep.End()
	if err != nil {
		return fmt.Errorf("nothing was freed: %w", err)
	}
	p.damage = cmp.Or(p.damage, second.damage)
	var damage error
	for _, key := range wanted {
		if p.busy[key] = second.busy[key]; p.busy[key] != "" {
			continue
		}
		plan := second.plans[key]
		ready, unmoved, err := second.sweep.Evacuate(ctx, key, plan)
		if damage = cmp.Or(damage, unmoved); err == nil && len(ready) > 0 {
			err = l.commitLease(key, collector, ready)
		}
		if errors.Is(err, errInterrupted) {
			p.busy[key] = err.Error()
			continue
		}
		if err == nil {
			err = second.sweep.Drop(ctx, key, ready)
		}
		if err != nil {
			return err
		}
		p.plans[key] = plan.Spare(ready)
	}
	return damage
}

// dropRecords deletes what removed histories have left besides blobs, and returns the size of their streams.
func (p *pass) dropRecords(ctx context.Context, dryRun bool) (bytes int64, err error) {
	l := p.library
	streams, err := l.remote.Streams(ctx)
	for name, written := range streams {
		_, owner, malformed := ID(name).stream()
		key := l.ring.Numbered(owner)
		if malformed != nil || key == nil || !p.isRemoved(key, ID(name)) || p.grace > 0 && time.Since(written) < p.grace {
			continue
		}
		freed, err := l.remote.Stream(key, name).Delete(ctx, dryRun)
		if bytes += freed; err != nil {
			return bytes, err
		}
	}
	if dryRun || err != nil {
		return bytes, err
	}
	for stream, key := range p.left.streams {
		if !l.isOpen(ID(stream.String())) {
			err = cmp.Or(err, l.index.Discard(key, stream))
		}
	}
	err = cmp.Or(err, inParallel(slices.Collect(maps.Keys(p.plans)), func(key *keys.Key) error { return l.blobs.DropReads(ctx, key, p.volumes[key]) }))
	return bytes, cmp.Or(err, p.forgetExpired())
}

func (p *pass) isRemoved(key *keys.Key, id ID) bool {
	tenant, seen := p.tenants[key.Tenant]
	return seen && tenant.Deleted(tableBirth, "", string(id))
}
