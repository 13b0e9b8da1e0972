package snapshot

import (
	"context"
	"errors"
	"time"

	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// purgeInterval is how soon a purge that failed is tried again.
const purgeInterval = 10 * time.Second

// hearErasures revokes the keys of the owners that other hosts have erased.
func (l *Library) hearErasures() error {
	if l.remote == nil {
		return nil
	}
	owners, err := l.remote.Erased()
	if err != nil {
		return err
	}
	return l.ring.Revoke(owners...)
}

// suspectErasure has the watcher look now.
func (l *Library) suspectErasure() {
	select {
	case l.suspicion <- struct{}{}:
	default:
	}
}

// declare tells the other hosts whose keys this one has.
func (l *Library) declare() error {
	if l.remote == nil {
		return nil
	}
	return l.remote.Declare(func() []keys.Owner {
		owners, _ := l.ring.Held()
		return owners
	})
}

// watchErasures finishes what an earlier worker began, and then takes part in other hosts' erasures until ctx ends.
func (l *Library) watchErasures(ctx context.Context) {
	notesDue := time.After(0)
	for purged, due := false, time.After(0); ctx.Err() == nil; {
		owners, changed := l.ring.Held()
		var err error
		if l.Outage() == nil && len(owners) > 0 {
			err = l.declare()
		}
		select {
		case <-changed:
			if len(l.ring.AllRevoked()) == 0 {
				continue
			}
		case <-notesDue:
			notesDue = time.After(l.expireNotes())
			continue
		case <-l.suspicion:
		case <-due:
		case <-ctx.Done():
			return
		}
		if l.remote != nil && l.Outage() != nil {
			due = time.After(tendInterval)
			continue
		}
		if err = errors.Join(err, l.hearErasures()); !purged || len(l.ring.AllRevoked()) > 0 {
			failure := l.Purge(ctx)
			purged, err = failure == nil, errors.Join(err, failure)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, fault.Unreachable) {
			l.options.Log.Error("cannot finish an erasure, and will try again", "error", err)
		}
		if due = nil; l.remote != nil {
			due = time.After(l.remote.WatchInterval())
		} else if err != nil {
			due = time.After(purgeInterval)
		}
	}
}

// Holders returns the other hosts that have the keys of some owners.
func (l *Library) Holders(owners []keys.Owner) ([]cluster.Holder, error) {
	if l.remote == nil {
		return nil, nil
	}
	return l.remote.Holders(owners, nil)
}

// AwaitHolders gives the other hosts the time to purge erased owners, and returns those that have not.
func (l *Library) AwaitHolders(ctx context.Context, owners []keys.Owner) ([]cluster.Holder, error) {
	const patience, pause = 2, 250 * time.Millisecond // The first is in watch intervals.
	holders, err := l.Holders(owners)
	for began := time.Now(); len(holders) > 0 && err == nil && time.Since(began) < patience*l.remote.WatchInterval(); {
		select {
		case <-time.After(pause):
			holders, err = l.remote.Holders(owners, holders)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return holders, err
}
