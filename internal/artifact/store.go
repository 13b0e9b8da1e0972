// Package artifact publishes files of sandboxes as named, versioned, immutable
// artifacts with signed provenance, one at a time or at the end of a turn. They
// are kept on their user's or their tenant's ledger, so they outlive the sandbox.
package artifact

import (
	"context"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keylock"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// Store holds the artifacts of a home. It is safe for concurrent use.
type Store struct {
	library   *snapshot.Library
	sandboxes *sandbox.Manager
	policy    *policy.Policy

	// busy has the sandboxes that are held. Hold one after its name lock, never before.
	busy keylock.Locks[snapshot.ID]
}

// NewStore returns the store of a library's artifacts, and makes it known to the sandboxes.
func NewStore(library *snapshot.Library, sandboxes *sandbox.Manager) *Store {
	s := &Store{library: library, sandboxes: sandboxes, policy: sandboxes.Policy()}
	sandboxes.UseArtifacts(s)
	return s
}

// Caller is who asks.
type Caller struct {
	Tenant string
	// Self is the sandbox whose own socket was asked. It is empty on the host.
	Self   string
	Limits sandbox.Limits
	// Ref parses a ref, and refuses one that is beyond the caller's reach.
	Ref func(string) (ref.Ref, error)
}

// A producer is a sandbox as artifacts know it. It may have been removed.
type producer struct {
	tenant, name string
	id           snapshot.ID
	// The ledgers of its user and of its tenant.
	personal, shared *snapshot.Ledger
}

func (s *Store) producerOf(tenant, name string) (p producer, err error) {
	if err := ref.CheckName(string(ref.Sandbox), name); err != nil {
		return p, err
	}
	p = producer{tenant: tenant, name: name, shared: s.library.FindLedger(tenant, "")}
	if p.id, err = s.sandboxes.HistoryOf(tenant, name); err != nil {
		return p, err
	}
	p.personal, err = s.library.OwnerLedger(tenant, p.id)
	return p, err
}

// with runs work while nothing else promotes from a sandbox or removes its artifacts.
// It first finishes a turn that was interrupted, so nobody sees a part of one.
func (s *Store) with(ctx context.Context, tenant, name string, work func(producer) error) error {
	return s.holding(ctx, tenant, name, func(p producer) error {
		if err := s.finishTurns(ctx, p); err != nil {
			return err
		}
		return work(p)
	})
}

// reading is with, but in an outage makes do with what this host last saw.
func (s *Store) reading(ctx context.Context, tenant, name string, work func(producer) error) error {
	return s.holding(ctx, tenant, name, func(p producer) error {
		if s.library.Outage() == nil {
			if err := s.finishTurns(ctx, p); err != nil && !s.isOutage(err) {
				return err
			}
		}
		return work(p)
	})
}

func (s *Store) holding(ctx context.Context, tenant, name string, work func(producer) error) error {
	p, err := s.producerOf(tenant, name)
	if err != nil {
		return err
	}
	release, err := s.busy.Lock(ctx, p.id)
	if err != nil {
		return err
	}
	defer release()
	return work(p)
}

// sourceOf opens a producer, live or at a snapshot, and never a later sandbox of its name.
func (s *Store) sourceOf(p producer, at snapshot.ID) (sandbox.Source, error) {
	source, err := s.sandboxes.OpenSource(p.tenant, ref.Ref{Kind: ref.Sandbox, Name: p.name, Snapshot: string(at)})
	if err == nil && source.History().Info().ID != p.id {
		source.Close()
		err = fault.NotFound.Errorf("sandbox %q was removed and made anew meanwhile; try again", p.name)
	}
	return source, err
}

// PublicKey returns the key that checks a tenant's proofs.
func (s *Store) PublicKey(tenant string) (exported client.PublicKey, err error) {
	key, err := s.library.SigningKey(tenant)
	if err != nil {
		return exported, err
	}
	public := proof.PublicKeyOf(key)
	if exported.ID, err = public.KeyID(); err == nil {
		exported.PEM, err = public.PEM()
	}
	return exported, err
}
