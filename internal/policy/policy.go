// Package policy reads the files that configure Loam (the policy, manifests and
// config.toml) and answers what they allow. Its decisions touch neither disk
// nor network.
package policy

import (
	"slices"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

// defaultUser owns the sandboxes that were made without naming a user.
const defaultUser = "default"

// Policy is what the operator lets sandboxes have and do.
type Policy struct {
	Routes       Routes
	RequireUser  bool
	IdleSnapshot time.Duration // 0 is never
	UserQuota    int64         // bytes; 0 is unlimited
	TenantQuota  int64
	HostSources  []string // the host directories that a manifest may route
	S3Sources    []string // the prefixes that a manifest may route, with all below them; nil is any
	MergeUnits   []string // names of directories that merge as a whole, beside the built-in ones
	Promote      Promote
	Socket       Socket
	Retention    Retention
	// Hash is the SHA-256 of the policy file, or of nothing if there is none.
	Hash string

	// stated holds the paths that the policy file speaks of. A request may
	// tighten such a route, but cannot point it elsewhere or bring it back.
	stated map[string]bool
}

// Default returns the policy that holds when there is no policy file.
func Default() *Policy {
	return &Policy{
		Routes:       defaultRoutes(),
		IdleSnapshot: 5 * time.Minute,
		Promote:      defaultPromote(),
		Hash:         hashOf(nil),
		Socket: Socket{
			Verbs:             slices.Clone(defaultVerbs),
			MaxRequestBytes:   1 << 20,
			MaxConnections:    16,
			RequestsPerSecond: 50,
			MaxSnapshots:      1000,
			MaxArtifacts:      1000,
			ArtifactScopes:    []Scope{ScopeSandbox},
		},
		Retention: defaultRetention(),
	}
}

// User returns who owns a new sandbox, given the user that the request named, if any.
func (p *Policy) User(given string) (string, error) {
	switch {
	case given != "":
		return given, nil
	case p.RequireUser:
		return "", fault.Refused.Errorf("the policy requires a user for every sandbox; add --user")
	}
	return defaultUser, nil
}

// Load reads a policy file. What it leaves out keeps its default.
func Load(path string) (*Policy, error) {
	doc, err := load(path, parseTOML)
	if err != nil {
		return nil, err
	}
	return readPolicy(doc)
}

// Parse is Load for a file that has been read already.
func Parse(name string, data []byte) (*Policy, error) {
	doc, err := parse(name, data, parseTOML)
	if err != nil {
		return nil, err
	}
	return readPolicy(doc)
}

func readPolicy(doc *document) (*Policy, error) {
	p := Default()
	p.Hash = doc.hash
	top := doc.top("route", "sandbox", "quota", "merge", "promote", "socket", "retention")

	p.Retention.read(top)
	stated := readRoutes(top, p.Routes, p.Retention.readRoute)
	p.Routes = p.Routes.With(stated...)
	for _, route := range stated {
		if p.stated == nil {
			p.stated = map[string]bool{}
		}
		p.stated[route.Path] = true
	}

	sandbox := top.table("sandbox", "require_user", "idle_snapshot", "host_sources", "s3_sources")
	read(sandbox, "require_user", &p.RequireUser, boolean)
	read(sandbox, "idle_snapshot", &p.IdleSnapshot, duration)
	readList(sandbox, "host_sources", &p.HostSources, textAs(cleanPath))
	if readList(sandbox, "s3_sources", &p.S3Sources, textAs(s3Prefix)); sandbox.has("s3_sources") && p.S3Sources == nil {
		p.S3Sources = []string{}
	}

	quota := top.table("quota", "user", "tenant")
	read(quota, "user", &p.UserQuota, size)
	read(quota, "tenant", &p.TenantQuota, size)

	p.readMerge(top)
	p.Promote.read(top)

	socket := top.table("socket", "verbs", "max_request_size", "max_connections", "requests_per_second", "max_snapshots", "max_artifacts", "artifact_scopes")
	readList(socket, "verbs", &p.Socket.Verbs, keyword(allVerbs...))
	read(socket, "max_request_size", &p.Socket.MaxRequestBytes, size)
	read(socket, "max_connections", &p.Socket.MaxConnections, atLeast[int](1))
	read(socket, "requests_per_second", &p.Socket.RequestsPerSecond, atLeast[int](1))
	read(socket, "max_snapshots", &p.Socket.MaxSnapshots, atLeast[int](1))
	read(socket, "max_artifacts", &p.Socket.MaxArtifacts, atLeast[int](1))
	readList(socket, "artifact_scopes", &p.Socket.ArtifactScopes, keyword(ScopeSandbox, ScopeUser, ScopeTenant))

	if doc.err != nil {
		return nil, doc.err
	}
	return p, nil
}

func (p *Policy) readMerge(top table) {
	readList(top.table("merge", "units"), "units", &p.MergeUnits, textAs(namePattern))
}
