package artifact

import (
	"cmp"
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

const reasonPromote = "promote"

// A promotion is one request to publish, with the sandbox held open.
type promotion struct {
	producer
	source sandbox.Source
	origin origin
	name   string // With its scope's prefix.
}

// Promote publishes a file or a directory of the sandbox r as the next version of an artifact, which shares its chunks.
func (s *Store) Promote(ctx context.Context, c Caller, r ref.Ref, req client.PromoteRequest) (client.Artifact, error) {
	return s.promoteOne(ctx, c, r, req, func(p *promotion) (*candidate, error) {
		// The live file is judged first, so that a refusal leaves no snapshot with it.
		first, err := s.consider(p.source, req.Path, p.name)
		if err == nil {
			err = s.judge(ctx, p.producer, first, req.Type)
		}
		if err != nil || p.source.Snapshot() != "" {
			return first, err
		}
		if err := p.source.Take(snapshot.Request{Reason: reasonPromote, IfChanged: true, Limit: c.Limits.Snapshots}); err != nil {
			return nil, err
		}
		saved, err := s.consider(p.source, req.Path, p.name)
		if err != nil || saved.layout == first.layout {
			return first, err
		}
		return saved, s.judge(ctx, p.producer, saved, req.Type)
	})
}

// Save publishes bytes as the next version of an artifact.
func (s *Store) Save(ctx context.Context, c Caller, r ref.Ref, req client.SaveRequest) (client.Artifact, error) {
	if r.Snapshot != "" || req.Name == "" {
		return client.Artifact{}, fault.Usage.Errorf("bytes are saved under a name, for a sandbox as it is now; give a name, and no @")
	}
	asked := client.PromoteRequest{Name: req.Name, Scope: req.Scope, Type: req.Type, Claims: req.Claims}
	return s.promoteOne(ctx, c, r, asked, func(p *promotion) (*candidate, error) {
		received, err := s.receive(p.producer, io.LimitReader(req.Content, s.policy.Promote.MaxSize+1))
		if err != nil {
			return nil, err
		}
		saved, err := s.candidateOf(received, p.name)
		if err != nil {
			return nil, err
		}
		return saved, s.judge(ctx, p.producer, saved, req.Type)
	})
}

// promoteOne publishes the candidate that prepare returns, which the policy has passed.
func (s *Store) promoteOne(ctx context.Context, c Caller, r ref.Ref, req client.PromoteRequest, prepare func(*promotion) (*candidate, error)) (client.Artifact, error) {
	if err := cmp.Or(checkType(req.Type), checkClaims(req.Claims)); err != nil {
		return client.Artifact{}, err
	}
	if first, found, err := recall[record](s, c, client.ArtifactRef{Sandbox: r.Name}, cmp.Or(req.Scope, scopeOf(req.Name))); found || err != nil {
		return s.describe(c, &first), err
	}
	source, err := s.sandboxes.OpenSource(c.Tenant, r)
	if err != nil {
		return client.Artifact{}, err
	}
	defer source.Close()
	p := &promotion{source: source}
	if p.name, err = s.nameFor(c, source, req); err != nil {
		return client.Artifact{}, err
	}
	if p.producer, err = s.producerOf(c.Tenant, r.Name); err != nil {
		return client.Artifact{}, err
	}
	if p.origin, err = s.originOf(ctx, c, source, req.Claims); err != nil {
		return client.Artifact{}, err
	}
	p.origin.Type = req.Type
	if room, err := p.room(p.origin.Limit); room == 0 {
		return client.Artifact{}, cmp.Or(err, errNoRoom(p.origin.Limit))
	}
	ready, err := prepare(p)
	if err != nil {
		return client.Artifact{}, err
	}
	var made []*record
	err = s.with(ctx, c.Tenant, r.Name, func(producer) error {
		made, err = s.publish(p, scopeOf(p.name), []*candidate{ready}, func(tx *snapshot.LedgerTx, made []*record) error {
			c.Limits.Once.Note(tx, made[0].receipt())
			return nil
		})
		return err
	})
	if err != nil {
		return client.Artifact{}, err
	}
	return s.describe(c, made[0]), nil
}

// nameFor returns the name to publish under, with the prefix of a scope that the caller may write to.
func (s *Store) nameFor(c Caller, source sandbox.Source, req client.PromoteRequest) (name string, err error) {
	scope, name := splitName(req.Name)
	if req.Name == "" {
		if name, err = defaultName(source, req.Path); err != nil {
			return "", err
		}
	}
	if scope != client.ScopeSandbox && req.Scope != "" && req.Scope != scope {
		return "", fault.Usage.Errorf("the name %.140q is in the %s's scope, and the scope asked for is %s; keep one of them", req.Name, scope, req.Scope)
	}
	if scope = cmp.Or(req.Scope, scope); scope != client.ScopeSandbox {
		name = string(scope) + ":" + name
	}
	if c.Self != "" && !slices.Contains(s.policy.Socket.ArtifactScopes, policy.Scope(scope)) {
		return "", fault.Refused.Errorf("a sandbox may not promote to the %s scope from inside; ask on the host socket, or list it in the policy's artifact_scopes", scope)
	}
	return name, checkName(name)
}

// defaultName is the path below the outputs, or else the base name. A file's name never chooses a scope.
func defaultName(source sandbox.Source, file string) (string, error) {
	file = source.Absolute(file)
	name := path.Base(file)
	for _, dir := range source.OutputDirs() {
		if below, ok := strings.CutPrefix(file, dir+"/"); ok {
			name = below
			break
		}
	}
	if scope := scopeOf(name); scope != client.ScopeSandbox {
		return "", fault.Usage.Errorf("%.140q would name an artifact of the %s; rename the file, or give it a name with --name", name, scope)
	}
	return name, nil
}
