package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// backendRules says which keys make sense for a back end, beside path, backend and read_only.
type backendRules struct {
	keys   []string
	scopes []Scope
	source func(string) (string, error)
}

var backends = map[Backend]backendRules{
	Volume:  {keys: []string{"scope", "quota", "inodes", "exclude", "retention"}, scopes: []Scope{ScopeSandbox, ScopeUser, ScopeTenant}},
	Drive:   {keys: []string{"scope", "source", "quota", "inodes", "exclude", "retention"}, scopes: []Scope{ScopeUser, ScopeTenant}, source: driveName},
	Scratch: {keys: []string{"scope", "quota", "inodes"}, scopes: []Scope{ScopeMount, ScopeSandbox}},
	Secret:  {keys: []string{"scope"}, scopes: []Scope{ScopeMount, ScopeSandbox}},
	Host:    {keys: []string{"scope", "source"}, scopes: []Scope{ScopeTenant}, source: cleanPath},
	S3:      {keys: []string{"scope", "source", "optional", "credentials"}, scopes: []Scope{ScopeMount, ScopeSandbox}, source: s3Prefix},
	none:    {},
}

// readRoutes reads the [[route]] tables of a file that changes base. The file's kind decides what retention does.
func readRoutes(top table, base Routes, retention func(table, Route)) []Route {
	var routes []Route
	lines := map[string]int{}
	for i, t := range top.tables("route", "path", "backend", "scope", "source", "quota", "inodes", "read_only", "exclude", "optional", "credentials", "retention") {
		if i == maxRoutes {
			t.failf("path", "a sandbox can have at most %d routes; remove some", maxRoutes)
			return nil
		}
		route := readRoute(t, base)
		if first, twice := lines[route.Path]; twice {
			t.failf("path", "duplicate route %q, first given on line %d; keep one", route.Path, first)
		}
		retention(t, route)
		lines[route.Path] = t.line("path")
		routes = append(routes, route)
	}
	if about, err := base.With(routes...).check(); err != nil {
		line := top.line("route")
		for _, name := range about {
			line = max(line, lines[name])
		}
		top.doc.failf(line, "%w", err)
	}
	return routes
}

func readRoute(t table, base Routes) Route {
	var route Route
	t.require("path", "a route")
	read(t, "path", &route.Path, textAs(CleanRoutePath))

	// Giving /memories a quota must not make it private by accident, so a
	// route keeps the back end and scope of the default that it replaces.
	replaced, replaces := base.at(route.Path)
	route.Backend = Volume
	if replaces {
		route.Backend = replaced.Backend
	}
	read(t, "backend", &route.Backend, keyword(Volume, Drive, Scratch, Secret, Host, S3, none))
	rules := backends[route.Backend]
	for _, key := range []string{"scope", "source", "quota", "inodes", "exclude", "optional", "credentials", "retention"} {
		if t.has(key) && !slices.Contains(rules.keys, key) {
			t.failf(key, "%s does not apply to the %s back end; remove it or change backend", key, route.Backend)
		}
	}

	var scope Scope
	read(t, "scope", &scope, keyword(rules.scopes...))
	if rules.source != nil {
		t.require("source", "the "+string(route.Backend)+" back end")
		read(t, "source", &route.Source, textAs(rules.source))
	}
	read(t, "quota", &route.Quota, size)
	read(t, "inodes", &route.Inodes, atLeast[int64](1))
	readList(t, "exclude", &route.Exclude, textAs(namePattern))
	read(t, "optional", &route.Optional, boolean)
	read(t, "credentials", &route.Credentials, keyword(OfMount, OfDaemon, Anonymous))

	_, snapshot := route.Drive()
	alwaysReadOnly := route.Backend == Secret || route.Backend == S3 || route.Backend == Drive && snapshot != ""
	route.ReadOnly = alwaysReadOnly
	read(t, "read_only", &route.ReadOnly, boolean)
	if alwaysReadOnly && !route.ReadOnly {
		t.failf("read_only", "secrets, s3 routes and a drive's snapshots cannot be writable; remove read_only")
	}

	switch {
	case route.Backend == Scratch || route.Backend == Secret || route.Backend == S3:
		route.Scope = ScopeMount
	case route.Backend != Volume:
		// A drive or a host directory is shared by whoever attaches it.
	case scope != "":
		route.Scope = scope
	case replaced.Backend == Volume:
		route.Scope = replaced.Scope
	default:
		route.Scope = ScopeSandbox
	}
	if route.Path == "/" && route.Backend != Volume && route.Backend != Drive {
		t.failf("path", "only a volume or a drive can be the root of a sandbox; change path or backend")
	}
	return route
}

func namePattern(pattern string) (string, error) {
	if pattern == "" || strings.Contains(pattern, "/") {
		return "", fmt.Errorf("%s is not a file name; give a directory a scratch route instead", quote(pattern))
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return "", fmt.Errorf("%s is not a valid pattern; close each [ and escape \\ as \\\\", quote(pattern))
	}
	return pattern, nil
}
