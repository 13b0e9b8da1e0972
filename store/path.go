package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
)

// maxLinks is how many symbolic links one path may pass, as in Linux.
const maxLinks = 40

var errOutside = fmt.Errorf("the path leads out of its volume: %w", syscall.EXDEV)

// Resolve returns the inode at a path from the volume's root. It follows a
// symbolic link in the last component only if follow is set.
func (v *Volume) Resolve(path string, follow bool) (Attr, error) {
	return read(v, func(view view) (Attr, error) { return view.resolve(path, follow) })
}

func (v *view) resolve(path string, follow bool) (Attr, error) {
	root, err := v.attr(Root)
	trail := []Attr{root}
	for links := 0; err == nil && path != ""; {
		name, rest, more := strings.Cut(path, "/")
		here := &trail[len(trail)-1]
		switch {
		case !here.IsDir():
			return Attr{}, syscall.ENOTDIR
		case name == "" || name == ".":
		case name == ".." && len(trail) == 1:
			return Attr{}, errOutside
		case name == "..":
			trail = trail[:len(trail)-1]
		default:
			var a Attr
			if a, err = v.lookup(Place{here.Ino, name}); a.Type() != syscall.S_IFLNK || (!more && !follow) {
				trail = append(trail, a)
				break
			}
			if links++; links > maxLinks {
				return Attr{}, syscall.ELOOP
			}
			var target string
			target, _, err = v.get(prefixKey(a.Ino, kindTarget))
			if rest = target + path[len(name):]; err == nil && strings.HasPrefix(target, "/") {
				return Attr{}, errOutside
			}
		}
		path = rest
	}
	return trail[len(trail)-1], err
}

// Path returns one path of an inode, from the volume's root and without a leading slash.
func (v *Volume) Path(ino Ino) (string, error) {
	return read(v, func(view view) (string, error) {
		at, err := view.parent(ino)
		if err != nil || ino == Root {
			return "", err
		}
		return view.path(at)
	})
}

// path returns the path of a name, from the volume's root and without a leading slash.
func (v *view) path(at Place) (string, error) {
	names := []string{at.Name}
	for at.Dir != Root {
		dir := at.Dir
		var err error
		if at, err = v.parent(dir); err != nil {
			return "", err
		}
		if at.Dir == 0 {
			return "", fault.NotFound.Errorf("inode %d has no name", dir)
		}
		names = append(names, at.Name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/"), nil
}

// Paths returns every path of an inode of a view or a draft.
func (v *Volume) Paths(ino Ino) ([]string, error) { return v.atRest().paths(ino) }

func (v *view) paths(ino Ino) ([]string, error) {
	places, err := v.places(ino, kindParent)
	paths := make([]string, len(places))
	for i := 0; err == nil && i < len(places); i++ {
		paths[i], err = v.path(places[i])
	}
	return paths, err
}

// Lstat returns what a view or a draft has at a path, or the zero Attr. It follows no link on the way.
func (v *Volume) Lstat(name string) (Attr, error) { return v.atRest().lstat(name) }

func (v *view) lstat(name string) (Attr, error) {
	a, err := v.attr(Root)
	for _, component := range components(name) {
		if err == nil {
			a, err = v.find(Place{a.asDirectory(), component})
		}
	}
	return a, err
}

// MkdirAll makes a directory of the symbolic owner, with any that are missing above it. It follows no link.
func (v *Volume) MkdirAll(path string) (Ino, error) {
	dir := Root
	for _, name := range components(path) {
		a, err := v.Lookup(Request{}, Place{dir, name})
		if errors.Is(err, syscall.ENOENT) {
			a.Ino, err = v.Create(Request{}, Place{dir, name}, NewInode{Mode: syscall.S_IFDIR | 0o755, UID: Owner, GID: Owner})
		} else if err == nil && !a.IsDir() {
			err = syscall.ENOTDIR
		}
		if dir = a.Ino; err != nil {
			return 0, err
		}
	}
	return dir, nil
}

func components(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}
