package fill

import (
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/store"
)

// Entries reads a file, or a directory and all below it, from a volume that does
// not change. The top has the given name, and the symbolic owner becomes root.
// A name that is hidden is left out, with all below it.
func Entries(volume *store.Volume, top store.Attr, name string, hidden func(name string) bool) archive.Source {
	return func(visit func(*archive.Entry) error) error {
		firstNames := map[store.Ino]string{}
		// A tree can be too deep to recurse into.
		for stack := []store.DirEntry{{Name: name, Attr: top}}; len(stack) > 0; {
			next := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			e := &archive.Entry{Name: next.Name, LinkTo: firstNames[next.Ino], Mode: next.Mode, Atime: next.Atime.Time(), Mtime: next.Mtime.Time()}
			if e.LinkTo == "" {
				if err := describe(e, volume, next.Attr); err != nil {
					return e.Failed(err)
				}
			}
			if err := visit(e); err != nil {
				return err
			}
			if !next.IsDir() {
				if next.Links > 1 && e.LinkTo == "" {
					firstNames[next.Ino] = next.Name
				}
				continue
			}
			first := len(stack)
			err := volume.List(next.Ino, func(name string, a store.Attr) bool {
				if name = path.Join(next.Name, name); !hidden(name) {
					stack = append(stack, store.DirEntry{Name: name, Attr: a})
				}
				return true
			})
			if err != nil {
				return e.Failed(err)
			}
			slices.SortFunc(stack[first:], func(a, b store.DirEntry) int { return strings.Compare(b.Name, a.Name) })
		}
		return nil
	}
}

func describe(e *archive.Entry, volume *store.Volume, a store.Attr) (err error) {
	if a.UID != store.Owner {
		e.UID = a.UID
	}
	if a.GID != store.Owner {
		e.GID = a.GID
	}
	e.Device = uint64(a.Device)
	switch a.Type() {
	case syscall.S_IFLNK:
		e.Target, err = volume.Readlink(a.Ino)
	case syscall.S_IFREG:
		e.Size = a.Size
		err = e.SetContent(volume.Reader(a), func(offset int64, whence int) (int64, error) { return volume.Seek(a.Ino, offset, whence) })
	}
	if err == nil {
		e.Xattrs, err = xattrsOf(volume, a.Ino)
	}
	return err
}

func xattrsOf(volume *store.Volume, ino store.Ino) (map[string]string, error) {
	names, err := volume.Xattrs(ino)
	xattrs := make(map[string]string, len(names))
	for i := 0; err == nil && i < len(names); i++ {
		xattrs[names[i]], err = volume.Xattr(ino, names[i])
	}
	return xattrs, err
}
