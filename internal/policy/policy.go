// Package policy reads the files that configure Loam (the policy, manifests and
// config.toml) and answers what they allow. Its decisions touch neither disk
// nor network.
package policy

import (
	"cmp"
	"slices"
	"strings"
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

// Socket bounds what a sandbox may ask through its own socket.
type Socket struct {
	Verbs             []Verb
	MaxRequestBytes   int64
	MaxConnections    int
	RequestsPerSecond int
	MaxSnapshots      int
	MaxArtifacts      int     // versions
	ArtifactScopes    []Scope // those that it may promote to
}

// Verb is a kind of request on a sandbox's own socket.
type Verb string

// The verbs.
const (
	VerbSnapshot   Verb = "snapshot"
	VerbLog        Verb = "log"
	VerbRestore    Verb = "restore"
	VerbLs         Verb = "ls"
	VerbCat        Verb = "cat"
	VerbPromote    Verb = "promote"
	VerbArtifact   Verb = "artifact"
	VerbFork       Verb = "fork"
	VerbDiff       Verb = "diff"
	VerbTurn       Verb = "turn"
	VerbTranscript Verb = "transcript"
	VerbOp         Verb = "op"
)

var (
	defaultVerbs = []Verb{VerbSnapshot, VerbLog, VerbDiff, VerbRestore, VerbLs, VerbCat, VerbPromote, VerbTurn, VerbArtifact, VerbTranscript, VerbOp}
	allVerbs     = append(slices.Clone(defaultVerbs), VerbFork)
)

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

// Allow refuses a verb that the policy does not list.
func (s Socket) Allow(verb Verb) error {
	if slices.Contains(s.Verbs, verb) {
		return nil
	}
	return fault.Refused.Errorf("the policy does not allow %s from inside a sandbox; ask on the host socket", verb)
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

// RoutesFor returns the routes of a sandbox whose manifest and flags ask for extra ones.
func (p *Policy) RoutesFor(extra []Route) (Routes, error) {
	var granted Routes
	for _, asked := range extra {
		if _, twice := granted.at(asked.Path); twice {
			return nil, fault.Usage.Errorf("two routes are given for %q; keep one", asked.Path)
		}
		route, err := p.grant(asked)
		if err != nil {
			return nil, err
		}
		granted = append(granted, route)
	}
	routes := p.Routes.With(granted...)
	if _, err := routes.check(); err != nil {
		return nil, fault.Usage.Errorf("%w", err)
	}
	return routes, nil
}

// grant fits one requested route within the policy.
func (p *Policy) grant(asked Route) (Route, error) {
	own, exists := p.Routes.at(asked.Path)
	same := exists && asked.Backend == own.Backend && asked.Scope == own.Scope && asked.Source == own.Source
	// A drive as the workspace keeps the workspace's limits, so it gains nothing.
	driveForVolume := exists && asked.Backend == Drive && own.Backend == Volume && own.Scope == ScopeSandbox
	switch {
	case p.stated[asked.Path] && !same && !driveForVolume:
		return Route{}, fault.Refused.Errorf("the policy fixes the back end and scope of %q; use another path", asked.Path)
	case asked.Backend == S3:
		return p.grantS3(asked)
	case asked.Backend == Host && !same && !slices.Contains(p.HostSources, asked.Source):
		return Route{}, fault.Refused.Errorf("the policy does not allow the host directory %q; list it in host_sources under [sandbox]", asked.Source)
	case asked.Backend == Volume && asked.Scope == ScopeTenant && !same:
		return Route{}, fault.Refused.Errorf("only the policy can share the volume %q across a tenant; attach a drive instead", asked.Path)
	case p.stated[asked.Path]:
		asked.ReadOnly = asked.ReadOnly || own.ReadOnly
		return asked.limitedBy(own)
	}
	// A scratch route takes no quota from a volume, because that would move it into memory.
	outer, _, nested := p.Routes.Find(asked.Path)
	if nested && (asked.Backend == Volume || asked.Backend == Drive || asked.Backend == Scratch && outer.Backend == Scratch) {
		return asked.limitedBy(outer)
	}
	return asked, nil
}

// limitedBy returns r with the quotas and patterns of the policy's route at or around it.
func (r Route) limitedBy(own Route) (Route, error) {
	if exceeds(r.Quota, own.Quota) || exceeds(r.Inodes, own.Inodes) {
		return Route{}, fault.Refused.Errorf("the quota asked for %q is above the policy's; lower it or leave it out", r.Path)
	}
	r.Quota, r.Inodes = cmp.Or(r.Quota, own.Quota), cmp.Or(r.Inodes, own.Inodes)
	r.Exclude = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own.Exclude, r.Exclude))))
	return r, nil
}

func exceeds(asked, limit int64) bool { return limit > 0 && asked > limit }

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
	readList(sandbox, "host_sources", &p.HostSources, textAs(hostDirectory))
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

func join[T ~string](words []T) string {
	parts := make([]string, len(words))
	for i, word := range words {
		parts[i] = string(word)
	}
	return strings.Join(parts, ", ")
}
