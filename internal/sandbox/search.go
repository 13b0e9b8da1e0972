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
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

const (
	searchTime     = 10 * time.Second
	defaultResults = 1000
	entriesAtOnce  = 1024
)

var errEnoughResults = errors.New("the search has reached its limit")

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
