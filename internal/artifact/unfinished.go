package artifact

import (
	"context"
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

var errElsewhere = fault.Conflict.Errorf("another host has taken the sandbox over, and finishes its turns")

// unfinished returns the turns of a sandbox that lack artifacts, oldest first.
func (s *Store) unfinished(p producer) ([]turn, error) {
	var last turn
	found, err := s.library.Fact(p.id, turnTable, &last)
	if !found || err != nil {
		return nil, unlessGone(err)
	}
	finished, err := p.lastFinished(p.personal)
	turns := append(last.Queued, last)
	turns[len(turns)-1].Queued = nil
	return turns[slices.IndexFunc(turns, func(t turn) bool { return t.Origin.Turn == finished })+1:], unlessGone(err)
}

func (p producer) lastFinished(from interface {
	Get(table, group, key string, value any) (bool, error)
}) (id string, err error) {
	_, err = from.Get(finishedTable, "", string(p.id), &id)
	return id, err
}

// finishTurns publishes what is missing of a sandbox's turns. The caller holds the sandbox.
func (s *Store) finishTurns(ctx context.Context, p producer) error {
	turns, err := s.unfinished(p)
	for i := 0; i < len(turns) && err == nil; i++ {
		if err = s.finishTurn(ctx, p, turns[i]); errors.Is(err, errElsewhere) {
			return nil
		}
	}
	return err
}

func (s *Store) finishTurn(ctx context.Context, p producer, t turn) error {
	source, err := s.sourceOf(p, t.Snapshot)
	if err != nil {
		return unlessGone(err)
	}
	defer source.Close()
	release, err := source.History().Claim()
	if errors.Is(err, fault.Conflict) {
		return errElsewhere
	} else if err != nil {
		return err
	}
	defer release()
	// The host that had the sandbox until now may have finished it meanwhile.
	if err := p.personal.Refresh(); err != nil {
		return err
	}
	if turns, err := s.unfinished(p); err != nil || !slices.ContainsFunc(turns, func(other turn) bool { return other.Origin.Turn == t.Origin.Turn }) {
		return err
	}
	_, err = s.promoteOutputs(ctx, &promotion{producer: p, source: source, origin: t.Origin}, t)
	return unlessGone(err)
}

// unlessGone lets a turn end with its sandbox or its snapshot. Damage to those must not hide the artifacts either.
func unlessGone(err error) error {
	if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Damaged) {
		return nil
	}
	return err
}

func (s *Store) isOutage(err error) bool {
	return s.library.HasRemote() && errors.Is(err, fault.Unreachable)
}

// queue has a turn's promotions made when the bucket is back, and says so.
func (s *Store) queue(p producer, t turn, outage error) error {
	s.finishLater(p.id, p.tenant, p.name)
	return fault.Unreachable.Errorf("the turn's snapshot %s is safe on this host, and its outputs will be promoted when the remote is back: %v", t.Snapshot, outage)
}

func (s *Store) finishLater(id snapshot.ID, tenant, name string) {
	s.library.Queue("finish the turns of "+string(id), func() error {
		return s.with(context.Background(), tenant, name, func(producer) error { return nil })
	})
}

// ResumeQueue queues the turns that an earlier worker may have left. No other host can finish those of a sandbox that this one holds.
func (s *Store) ResumeQueue() (err error) {
	if !s.library.HasRemote() {
		return nil
	}
	tenants := s.library.Tenants()
	for i := 0; i < len(tenants) && err == nil; i++ {
		var held []snapshot.Info
		held, err = s.library.Own(tenants[i])
		for _, info := range held {
			if info.Name.Kind == snapshot.Sandbox {
				s.finishLater(info.ID, info.Name.Tenant, info.Name.Name)
			}
		}
	}
	return err
}
