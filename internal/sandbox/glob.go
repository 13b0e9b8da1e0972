package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

const (
	searchTime     = 10 * time.Second
	defaultResults = 1000
	entriesAtOnce  = 1024

	// Matching tries every combination of alternatives, and cannot be interrupted.
	maxPattern, maxBraces, maxCommas = 4096, 4, 32
)

var errEnoughResults = errors.New("the search has reached its limit")

// Glob finds the files and directories of what r names whose paths match a pattern.
func (m *Manager) Glob(ctx context.Context, tenant string, r ref.Ref, req client.GlobRequest) (result client.Globbed, err error) {
	pattern, err := parseGlob(req.Pattern)
	if err != nil {
		return result, err
	}
	result.Files = []client.FoundFile{}
	result.Coverage, err = m.search(ctx, tenant, r, req.Path, pattern, func(_ context.Context, n node) error {
		if len(result.Files) == cmp.Or(req.Limit, defaultResults) {
			return errEnoughResults
		}
		file, err := describeEntry(n.volume, path.Base(n.path), n.attr)
		result.Files = append(result.Files, client.FoundFile{Path: n.path, RawPath: rawBytes(n.path), File: file})
		return err
	})
	return result, err
}

// A glob selects paths, and knows which directories can hold none.
type glob struct {
	pattern string
	base    string // The directories before the first wildcard, with a slash after them.
	depth   int    // The most slashes that a match can have.
}

func parseGlob(pattern string) (glob, error) {
	switch {
	case len(pattern) > maxPattern || strings.Count(pattern, "{") > maxBraces || strings.Count(pattern, ",") > maxCommas:
		return glob{}, fault.Usage.Errorf("a glob may have %d bytes, %d groups in braces and %d commas; search in several steps", maxPattern, maxBraces, maxCommas)
	case pattern == "" || !doublestar.ValidatePattern(pattern):
		return glob{}, fault.Usage.Errorf("invalid glob %.100q; close each [ and {, as in src/**/*.{go,md}", pattern)
	case slices.Contains(strings.Split(pattern, "/"), ".."):
		return glob{}, fault.Usage.Errorf("the glob %.100q has \"..\"; start the search in that directory instead", pattern)
	}
	g := glob{pattern: path.Clean(pattern), depth: maxPath}
	if base, _ := doublestar.SplitPattern(g.pattern); base != "." {
		g.base = strings.TrimSuffix(base, "/") + "/"
	}
	if !strings.Contains(g.pattern, "**") {
		g.depth = strings.Count(g.pattern, "/")
	}
	return g, nil
}

func (g glob) mayMatchBelow(dir string) bool {
	dir += "/"
	return strings.Count(dir, "/") <= g.depth && (strings.HasPrefix(dir, g.base) || strings.HasPrefix(g.base, dir))
}

// A search walks the stored routes in order of name, and follows no link.
type search struct {
	ctx     context.Context
	st      *state
	routes  policy.Routes
	glob    glob
	prefix  string // What a path has before the part that the glob matches.
	visit   func(context.Context, node) error
	skipped []string
}

// search visits what matches below a directory, or the file that top names if its name matches.
func (m *Manager) search(ctx context.Context, tenant string, r ref.Ref, top string, g glob, visit func(context.Context, node) error) (client.Coverage, error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return client.Coverage{}, err
	}
	defer st.close()
	n, err := st.walk(top)
	if err == nil {
		n, err = n.steady()
	}
	if err != nil {
		return client.Coverage{}, err
	}
	ctx, done := context.WithTimeout(ctx, searchTime)
	defer done()
	s := &search{ctx: ctx, st: st, routes: st.settings.routes(), glob: g, visit: visit}
	dir, start := n.path, s.below
	if !n.isDir() {
		dir, start = path.Dir(n.path), s.consider
	}
	if !path.IsAbs(g.pattern) {
		s.prefix = strings.TrimSuffix(dir, "/") + "/"
	}
	err = start(n)
	covered := client.Coverage{TimedOut: err != nil && ctx.Err() != nil, Skipped: orEmpty(s.skipped)}
	if covered.Truncated = covered.TimedOut || errors.Is(err, errEnoughResults); covered.Truncated {
		err = nil
	}
	return covered, err
}

func (s *search) consider(n node) error {
	if !doublestar.MatchUnvalidated(s.glob.pattern, n.path[len(s.prefix):]) {
		return s.ctx.Err()
	}
	return cmp.Or(s.visit(s.ctx, n), s.ctx.Err())
}

func (s *search) below(dir node) error {
	children, err := s.children(dir)
	if err != nil {
		return err
	}
	routed := routeChildren(s.routes, dir.path)
	for _, name := range slices.Sorted(maps.Keys(children)) {
		n, reachable, err := s.child(dir, name, children[name], slices.Contains(routed, name))
		if err == nil {
			err = s.consider(n)
		}
		switch {
		case err != nil || !n.isDir() || !s.glob.mayMatchBelow(n.path[len(s.prefix):]):
		case reachable && len(n.path) <= maxPath:
			err = s.below(n)
		default:
			s.skipped = noted(append(s.skipped, n.path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// children returns a directory's inodes by name. A route that the directory does not store has none.
func (s *search) children(dir node) (map[string]store.Ino, error) {
	children := map[string]store.Ino{}
	for _, name := range routeChildren(s.routes, dir.path) {
		children[name] = 0
	}
	for after := uint64(store.FirstCookie); dir.volume != nil && s.ctx.Err() == nil; {
		entries, err := dir.volume.Entries(dir.attr.Ino, after, entriesAtOnce, false)
		if err != nil || len(entries) == 0 {
			return children, err
		}
		for _, entry := range entries {
			children[entry.Name], after = entry.Ino, entry.Cookie
		}
	}
	return children, s.ctx.Err()
}

func (s *search) child(dir node, name string, ino store.Ino, routed bool) (n node, reachable bool, err error) {
	n = node{path: path.Join(dir.path, name), volume: dir.volume}
	if !routed {
		n.attr, err = n.volume.Stat(ino)
		return n, true, err
	}
	if r, _, ok := s.routes.Find(n.path); ok && !isStored(r) {
		return s.st.bareDir(n.path), false, nil
	}
	if n, err = s.st.lstat(s.routes, n.path); err == nil {
		n, err = n.steady()
	}
	return n, true, err
}
