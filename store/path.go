package store

import (
	"fmt"
	"strings"
	"syscall"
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
