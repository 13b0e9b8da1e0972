package policy

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/loamfs/loam/internal/fault"
)

// The paths of the default routes.
const (
	Workspace = "/workspace"
	Memories  = "/memories"
	Outputs   = "/outputs"
)

// Backend is what holds a route's files.
type Backend string

// The back ends.
const (
	Volume  Backend = "volume"
	Drive   Backend = "drive"
	Scratch Backend = "scratch"
	Secret  Backend = "secret"
	Host    Backend = "host"
	S3      Backend = "s3"

	// none takes a default route away. It never appears in a set of Routes.
	none Backend = "none"
)

// Scope says who shares a route.
type Scope string

// The scopes.
const (
	ScopeSandbox Scope = "sandbox"
	ScopeUser    Scope = "user"
	ScopeTenant  Scope = "tenant"
	ScopeMount   Scope = "mount"
)

const (
	maxRoutes    = 64
	maxPathBytes = 1024
	maxNameBytes = 255
)

// reserved are the paths that the kernel or Loam itself provides in a sandbox.
var reserved = []string{"/proc", "/sys", "/dev", "/run/loam", "/.loam"}

// Route is a path in a sandbox and what stands behind it.
type Route struct {
	Path     string   `json:"path"`
	Backend  Backend  `json:"backend"`
	Scope    Scope    `json:"scope,omitempty"`
	Source   string   `json:"source,omitempty"` // NAME[@SNAPSHOT] of a drive, a host directory, or s3://BUCKET/PREFIX/
	Quota    int64    `json:"quota,omitempty"`  // bytes; 0 is unlimited
	Inodes   int64    `json:"inodes,omitempty"`
	ReadOnly bool     `json:"read_only,omitempty"`
	Exclude  []string `json:"exclude,omitempty"` // path.Match patterns for file names

	// Of an S3 route.
	Optional    bool        `json:"optional,omitempty"`    // The sandbox mounts even if it cannot be read.
	Credentials Credentials `json:"credentials,omitempty"` // Empty is OfMount.
}

// Drive returns the drive that the route attaches, and the snapshot it is pinned to, if any.
func (r Route) Drive() (name, snapshot string) {
	name, snapshot, _ = strings.Cut(r.Source, "@")
	return name, snapshot
}

// Routes is a set of routes sorted by path, so that each comes after those it is nested in.
type Routes []Route

func defaultRoutes() Routes {
	return Routes{}.With(
		Route{Path: Workspace, Backend: Volume, Scope: ScopeSandbox},
		Route{Path: Outputs, Backend: Volume, Scope: ScopeSandbox},
		Route{Path: Memories, Backend: Volume, Scope: ScopeUser},
		Route{Path: "/scratch", Backend: Scratch, Scope: ScopeMount},
		Route{Path: "/secrets", Backend: Secret, Scope: ScopeMount, ReadOnly: true},
	)
}

// With returns a copy in which each of more is added, or replaces the route with its path.
func (rs Routes) With(more ...Route) Routes {
	out := slices.Clone(rs)
	for _, route := range more {
		out = slices.DeleteFunc(out, func(r Route) bool { return r.Path == route.Path })
		if route.Backend != none {
			out = append(out, route)
		}
	}
	slices.SortFunc(out, func(a, b Route) int { return strings.Compare(a.Path, b.Path) })
	return out
}

// Find returns the route that serves a path of the sandbox, which is the one with
// the longest prefix, and the rest of the path, rooted at that route.
func (rs Routes) Find(name string) (route Route, rest string, ok bool) {
	name = path.Join("/", name)
	for _, route := range slices.Backward(rs) {
		if within(name, route.Path) {
			return route, path.Join("/", name[len(route.Path):]), true
		}
	}
	return Route{}, "", false
}

// Nested returns where other routes are mounted directly inside the one at parent, relative to it.
func (rs Routes) Nested(parent string) []string {
	var points []string
	for _, route := range rs {
		if outer, ok := rs.around(route); ok && outer.Path == parent {
			points = append(points, strings.TrimPrefix(route.Path[len(parent):], "/"))
		}
	}
	return points
}

// around returns the route that inner is nested in.
func (rs Routes) around(inner Route) (Route, bool) {
	outer, _, ok := rs.Find(path.Dir(inner.Path))
	return outer, ok && inner.Path != "/"
}

func (rs Routes) at(name string) (Route, bool) {
	i := slices.IndexFunc(rs, func(r Route) bool { return r.Path == name })
	if i < 0 {
		return Route{}, false
	}
	return rs[i], true
}

// check judges the routes as a set. It returns the paths that an error is about.
func (rs Routes) check() ([]string, error) {
	if len(rs) > maxRoutes {
		return nil, fmt.Errorf("a sandbox can have at most %d routes; remove some", maxRoutes)
	}
	if _, ok := rs.at(Workspace); !ok {
		return []string{Workspace}, errors.New("commands start in /workspace, so it cannot be taken away; give it a back end")
	}
	for _, route := range rs {
		if outer, ok := rs.around(route); ok && (outer.Backend == Secret || outer.Backend == S3) {
			return []string{route.Path, outer.Path}, fmt.Errorf("the route %q lies inside the %s route %q; move it out", route.Path, outer.Backend, outer.Path)
		}
	}
	return nil, nil
}

// within reports whether the clean path name is dir or lies below it.
func within(name, dir string) bool {
	return name == dir || dir == "/" || strings.HasPrefix(name, dir+"/")
}

// CleanRoutePath returns the canonical form of a path at which a route may stand.
func CleanRoutePath(name string) (string, error) {
	clean, err := cleanPath(name)
	if err != nil {
		return "", fault.Usage.Errorf("%w", err)
	}
	for _, dir := range reserved {
		if within(clean, dir) || clean != "/" && within(dir, clean) {
			return "", fault.Usage.Errorf("a route at %s would cover %s, which is reserved; choose another path", quote(name), dir)
		}
	}
	return clean, nil
}

func cleanPath(name string) (string, error) {
	parts, clean := strings.Split(name, "/"), path.Clean(name)
	switch {
	case !path.IsAbs(name):
		return "", fmt.Errorf("%s is not an absolute path; start it with /", quote(name))
	case slices.Contains(parts, ".."):
		return "", fmt.Errorf("%s contains \"..\"; write the path out", quote(name))
	case strings.ContainsFunc(name, unicode.IsControl):
		return "", fmt.Errorf("%s contains a control character; remove it", quote(name))
	case strings.TrimSpace(clean) != clean:
		return "", fmt.Errorf("%s ends in a space; remove it", quote(clean))
	case len(name) > maxPathBytes || slices.ContainsFunc(parts, func(part string) bool { return len(part) > maxNameBytes }):
		return "", fmt.Errorf("%s is too long; use at most %d bytes, and %d for each name", quote(name), maxPathBytes, maxNameBytes)
	}
	return clean, nil
}

var driveSource = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}(@[A-Za-z0-9][A-Za-z0-9._~-]{0,127})?$`)

func driveName(source string) (string, error) {
	source = strings.TrimPrefix(source, "drive/")
	if !driveSource.MatchString(source) {
		return "", fmt.Errorf("%s does not name a drive; write NAME or NAME@SNAPSHOT", quote(source))
	}
	return source, nil
}

// ParseDrive reads the value of --drive: NAME[@SNAPSHOT]:PATH[:ro].
func ParseDrive(flag string) (Route, error) {
	parts := strings.Split(flag, ":")
	readOnly := len(parts) == 3 && strings.EqualFold(parts[2], "ro")
	if len(parts) != 2 && !readOnly {
		return Route{}, fault.Usage.Errorf("cannot read --drive %s; write NAME[@SNAPSHOT]:PATH[:ro]", quote(flag))
	}
	source, err := driveName(parts[0])
	if err != nil {
		return Route{}, fault.Usage.Errorf("--drive: %w", err)
	}
	at, err := CleanRoutePath(parts[1])
	if err != nil {
		return Route{}, fmt.Errorf("--drive: %w", err)
	}
	return Route{Path: at, Backend: Drive, Source: source, ReadOnly: readOnly || strings.Contains(source, "@")}, nil
}
