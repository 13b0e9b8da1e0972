package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

const (
	maxModel  = 256
	maxInputs = 256
	maxInput  = 4096
	// maxClaims keeps a signed record, which has them more than once, within one fact.
	maxClaims = 128 << 10

	reasonInput = "input"
)

// An origin is what a request adds to the provenance of all that it publishes.
type origin struct {
	client.Claimed `cbor:"1,keyasint"`
	Hashed         []client.Input `cbor:"2,keyasint,omitempty"`
	Via            string         `cbor:"3,keyasint"`
	Limit          int            `cbor:"4,keyasint,omitempty"` // Of versions from inside.
	Turn           string         `cbor:"5,keyasint,omitempty"`
}

func checkClaims(claims client.Claims) error {
	if !ref.IsText(claims.Model, maxModel) {
		return fault.Usage.Errorf("invalid model %.140q; use at most %d bytes of printable text", claims.Model, maxModel)
	}
	if len(claims.Inputs) > maxInputs {
		return fault.Usage.Errorf("%d inputs are too many; give at most %d, or the directory that holds them", len(claims.Inputs), maxInputs)
	}
	for _, input := range claims.Inputs {
		if input == "" || !ref.IsText(input, maxInput) {
			return fault.Usage.Errorf("invalid input %.140q; give an artifact's id, a path, REF:PATH or REF, in at most %d bytes of printable text", input, maxInput)
		}
	}
	if err := cmp.Or(ref.CheckPairs("metadata", claims.Meta), ref.CheckPairs("tool", claims.Tools)); err != nil {
		return err
	}
	encoded, err := json.Marshal(claims)
	if len(encoded) > maxClaims {
		return fault.Usage.Errorf("the metadata, tools and inputs take %d bytes as JSON; give at most %d", len(encoded), maxClaims)
	}
	return err
}

func (s *Store) originOf(ctx context.Context, c Caller, source sandbox.Source, claims client.Claims) (origin, error) {
	o := origin{Claimed: client.Claimed{Claims: claims}, Via: "host", Limit: c.Limits.Artifacts}
	if c.Self != "" {
		o.Via = "sandbox"
	}
	for _, text := range claims.Inputs {
		input, err := s.observe(ctx, c, source, text)
		if err != nil {
			return o, fmt.Errorf("input: %w", err)
		}
		input.Ref = text
		o.Hashed = append(o.Hashed, input)
	}
	return o, nil
}

// observe returns what an input holds now.
func (s *Store) observe(ctx context.Context, c Caller, own sandbox.Source, text string) (client.Input, error) {
	if path.IsAbs(text) {
		return s.observeFile(ctx, own, text)
	}
	// A sandbox's name can look like an id, so that reading comes second.
	if _, r, err := s.locateID(c.Tenant, client.ArtifactRef{ID: text, Sandbox: c.Self}); err == nil {
		return client.Input{Size: r.Artifact.Size, BLAKE3: r.Artifact.BLAKE3, SHA256: r.Artifact.SHA256}, nil
	} else if !errors.Is(err, fault.NotFound) {
		return client.Input{}, err
	}
	where, file := ref.SplitPath(text)
	var source sandbox.Source
	r, err := c.Ref(where)
	if err == nil {
		source, err = s.sandboxes.OpenSource(c.Tenant, r)
	}
	if err != nil {
		return client.Input{}, fmt.Errorf("what is no absolute path and no artifact's id is read as a REF: %w", err)
	}
	defer source.Close()
	if file != "" {
		return s.observeFile(ctx, source, file)
	}
	err = source.Take(snapshot.Request{Reason: reasonInput, IfChanged: true, Limit: c.Limits.Snapshots})
	return client.Input{Snapshot: string(source.Snapshot())}, err
}

// observeFile gives the hashes that promoting a file or a directory would give.
func (s *Store) observeFile(ctx context.Context, source sandbox.Source, file string) (client.Input, error) {
	c, err := s.consider(source, file, "")
	if err != nil {
		return client.Input{}, err
	}
	content, err := c.stream()
	if err != nil {
		return client.Input{}, err
	}
	digest, err := proof.Hash(ctx, content, content.Size())
	return client.Input{Snapshot: string(source.Snapshot()), Size: content.Size(), BLAKE3: digest.BLAKE3, SHA256: digest.SHA256}, err
}
