package artifact

import (
	"cmp"
	"crypto/ed25519"
	"math"
	"strings"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// publish numbers and signs candidates, and commits them in one record together with
// what also adds. The caller holds the sandbox.
func (s *Store) publish(p *promotion, scope client.Scope, ready []*candidate, also func(*snapshot.LedgerTx, []*record) error) ([]*record, error) {
	sh := p.shelf(scope)
	if room, err := p.room(p.origin.Limit); room < len(ready) {
		return nil, cmp.Or(err, errNoRoom(p.origin.Limit))
	}
	records, err := s.recordsOf(p, sh, scope, ready)
	if err != nil {
		return nil, err
	}
	key, err := s.library.SigningKey(p.tenant)
	if err != nil {
		return nil, err
	}
	// The snapshot goes before the record that names it.
	if err := p.source.History().SendChanges(); err != nil {
		return nil, err
	}
	// Reserved first: a crash in between leaves a spare reservation, never an artifact that nobody can find.
	if scope == client.ScopeSandbox && len(ready) > 0 {
		if err := s.reserve(p.producer); err != nil {
			return nil, err
		}
	}
	return records, sh.ledger.Update(func(tx *snapshot.LedgerTx) (err error) {
		if err := p.source.History().CheckNotFenced(tx, p.source.Snapshot()); err != nil {
			return err
		}
		for i, r := range records {
			if r.Artifact.Version, err = sh.nextVersion(tx, r.Artifact.Name); err != nil {
				return err
			}
			r.Artifact.Time = time.Now().UTC().Truncate(time.Second)
			if r.Proof, err = s.sign(key, p, r, ready[i].checks); err != nil {
				return err
			}
			sh.add(tx, r)
		}
		return cmp.Or(also(tx, records), p.count(tx, len(records)))
	})
}

// recordsOf gives candidates volumes of their own. The records lack their version, time and proof.
func (s *Store) recordsOf(p *promotion, sh shelf, scope client.Scope, ready []*candidate) ([]*record, error) {
	if len(ready) == 0 {
		return nil, nil
	}
	parts := make([]snapshot.Subtree, len(ready))
	for i, c := range ready {
		parts[i] = c.part
	}
	contents, err := s.library.ExtractAll(p.personal, sh.ledger, parts)
	if err != nil {
		return nil, err
	}
	position, err := p.source.TranscriptPosition()
	if err != nil {
		return nil, err
	}
	from := snapshot.Link{History: p.id, Snapshot: p.source.Snapshot()}
	pinned := s.policy.Promote.PinSnapshot && from.Snapshot != "" && !p.source.Disposable()
	if pinned { // It may have been removed while the candidates were judged.
		if _, err := p.source.History().Resolve(string(from.Snapshot)); err != nil {
			return nil, err
		}
	}
	records := make([]*record, len(ready))
	for i, c := range ready {
		records[i] = &record{
			Content: contents[i], Source: from, Position: position, Pinned: pinned, Layout: c.layout, Turn: p.origin.Turn, Number: p.source.Number(),
			Artifact: client.Artifact{
				ID: string(sh.ledger.NewID()), Sandbox: p.producer.name, User: sh.ledger.User(), Name: c.name, Scope: scope,
				Size: c.content.Size(), BLAKE3: c.digest.BLAKE3, SHA256: c.digest.SHA256, Type: c.mediaType, Directory: c.frozen.Attr.IsDir(),
				Snapshot: string(from.Snapshot), Path: strings.ToValidUTF8(c.frozen.Path, "\uFFFD"), Meta: p.origin.Meta,
			},
		}
	}
	return records, nil
}

func (s *Store) sign(key ed25519.PrivateKey, p *promotion, r *record, checks []string) ([]byte, error) {
	a := &r.Artifact
	subject := proof.Subject{Name: subjectName(a), Digest: proof.Digest{BLAKE3: a.BLAKE3, SHA256: a.SHA256}}
	return proof.Sign(key, subject, client.ProvenanceType, client.Provenance{
		Claimed: p.origin.Claimed,
		Observed: client.Observed{
			ID: a.ID, Name: a.Name, Version: a.Version, Size: a.Size, Time: a.Time,
			Producer: client.Producer{Tenant: p.tenant, User: a.User, Sandbox: a.Sandbox, SandboxID: string(p.id), Via: p.origin.Via},
			Snapshot: a.Snapshot, Path: a.Path, TranscriptPosition: r.Position, Inputs: p.origin.Hashed,
			Policy: client.Decision{Decision: "allow", SHA256: s.policy.Hash, Checks: checks, Pinned: r.Pinned},
		},
	})
}

// room returns how many more versions a sandbox may promote under a limit, of which zero is none.
func (p producer) room(limit int) (int, error) {
	if limit == 0 {
		return math.MaxInt, nil
	}
	for _, ledger := range []*snapshot.Ledger{p.personal, p.shared} {
		var made int
		if _, err := ledger.Get(insideTable, "", string(p.id), &made); err != nil {
			return 0, err
		}
		limit -= made
	}
	return max(0, limit), nil
}

// count adds to the versions that a sandbox promoted under a limit.
func (p *promotion) count(tx *snapshot.LedgerTx, more int) error {
	if p.origin.Limit == 0 || more == 0 {
		return nil
	}
	var made int
	_, err := tx.Get(insideTable, "", string(p.id), &made)
	tx.Put(insideTable, "", string(p.id), made+more)
	return err
}

func errNoRoom(limit int) error {
	return fault.Refused.Errorf("a sandbox may promote %d artifact versions from inside; promote from the host, or raise max_artifacts in the policy", limit)
}

func (s *Store) reserve(p producer) error {
	return s.sandboxes.Reserve(p.tenant, sandbox.Reservation{Sandbox: p.name, History: p.id})
}
