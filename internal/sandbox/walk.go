package sandbox

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

// The kernel's limits.
const (
	maxPath  = 4095
	maxLinks = 40
)

// A node is a file as the sandbox sees it.
type node struct {
	path   string // With no symbolic link in it.
	route  policy.Route
	inside string        // The path within the route.
	volume *store.Volume // Nil for a directory that only leads to routes.
	attr   store.Attr
}

func (n node) isDir() bool { return n.attr.Mode&syscall.S_IFMT == syscall.S_IFDIR }

// absolute returns name as a path from the root. A relative one starts where a run does.
func (st *state) absolute(name string) string {
	switch {
	case path.IsAbs(name):
		return name
	case st.ref.Kind == ref.Sandbox && name != "":
		return policy.Workspace + "/" + name
	}
	return "/" + name
}

// walk finds a file as the sandbox's own processes would. Symbolic links are
// followed through its stored routes alone, so they never lead to the host.
func (st *state) walk(name string) (node, error) {
	n, _, err := st.walkAsFarAsExists(name, true)
	if err != nil {
		return node{}, err
	}
	return n, nil
}

// walkAsFarAsExists is walk, and follows a link in the last component only if asked to. Where a
// name is absent it fails, but also returns that name's directory and the components from there on.
func (st *state) walkAsFarAsExists(name string, follow bool) (at node, missing []string, err error) {
	if len(name) > maxPath || strings.ContainsRune(name, 0) {
		return at, nil, fault.Usage.Errorf("invalid path %.100q; give at most %d bytes with no NUL", name, maxPath)
	}
	routes := st.settings.routes()
	at, err = st.lstat(routes, "/")
	todo, links := strings.Split(st.absolute(name), "/"), 0
	for err == nil && len(todo) > 0 {
		if !at.isDir() {
			return at, nil, fault.NotFound.Errorf("%q in %q is not a directory; check the path with \"loam ls\"", at.path, st.ref)
		}
		parent := at
		if at, err = st.lstat(routes, path.Join(at.path, todo[0])); errors.Is(err, fault.NotFound) {
			return parent, todo, err
		}
		if todo = todo[1:]; err != nil || at.attr.Type() != syscall.S_IFLNK || len(todo) == 0 && !follow {
			continue
		}
		if links++; links > maxLinks {
			return at, nil, fault.Usage.Errorf("%q leads through more than %d symbolic links; look for a loop", name, maxLinks)
		}
		var target string
		target, err = at.volume.Readlink(at.attr.Ino)
		if at, todo = parent, append(strings.Split(target, "/"), todo...); err == nil && path.IsAbs(target) {
			at, err = st.lstat(routes, "/")
		}
	}
	return at, nil, err
}

func (st *state) lstat(routes policy.Routes, name string) (node, error) {
	n := node{path: name}
	r, inside, routed := routes.Find(name)
	if routed && !isStored(r) {
		return n, fault.Refused.Errorf("Loam does not store the files of the %s route %q; reach them through a mount", r.Backend, r.Path)
	}
	if routed {
		p, err := st.place(r)
		if errors.Is(err, fault.NotFound) && r.Backend == policy.Volume && st.snapshot == nil {
			p, err = place{frozen: &store.State{}}, nil // A shared volume is made at its first mount.
		}
		if err != nil {
			return n, err
		}
		volume := p.open(st.manager.library)
		attr, err := volume.Resolve(inside, false)
		if err == nil {
			return node{path: name, route: r, inside: inside, volume: volume, attr: attr}, nil
		}
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ENAMETOOLONG) {
			return n, fmt.Errorf("read %q: %w", name, err)
		}
	}
	switch {
	case len(routeChildren(routes, name)) > 0:
		return st.bareDir(name), nil
	case !routed:
		return n, fault.NotFound.Errorf("%.300q is in no route of %q; listing / shows the routes", name, st.ref)
	}
	return n, fault.NotFound.Errorf("no file %.300q in %q; \"loam ls\" shows what there is", name, st.ref)
}

// bareDir stands for a directory that no volume stores.
func (st *state) bareDir(name string) node {
	return node{path: name, attr: store.Attr{Mode: syscall.S_IFDIR | 0o755, Mtime: store.TimeOf(st.info.Created)}}
}

// steady returns a node in a view of its volume that later changes leave alone. The view has every store
// made so far through a shared mapping.
func (n node) steady() (_ node, err error) {
	if n.volume == nil || !n.volume.Durable() {
		return n, nil
	}
	if err := n.volume.Flush(); err != nil {
		return n, err
	}
	n.volume = n.volume.Instant()
	n.attr, err = n.volume.Resolve(n.inside, false)
	if _, gone := errors.AsType[syscall.Errno](err); gone && fault.KindOf(err) == fault.Other {
		err = fault.NotFound.Errorf("%q was removed while it was being read; try again", n.path)
	}
	return n, err
}

// routeChildren returns the names in dir that are routes or lead to one.
func routeChildren(routes policy.Routes, dir string) (names []string) {
	for _, r := range routes {
		if below, ok := strings.CutPrefix(r.Path, strings.TrimSuffix(dir, "/")+"/"); ok && below != "" {
			if name, _, _ := strings.Cut(below, "/"); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// extract returns a node, as it is at this instant, as a volume of its own.
func (st *state) extract(n node) (store.State, error) {
	p, err := st.place(n.route)
	if err != nil {
		return store.State{}, err
	}
	frozen, err := p.freeze()
	if err != nil {
		return store.State{}, err
	}
	extracted, err := st.manager.library.Extract(frozen, n.inside)
	if errors.Is(err, syscall.ENOENT) {
		err = fault.NotFound.Errorf("%q was removed while it was being read; try again", n.path)
	}
	return extracted, err
}
