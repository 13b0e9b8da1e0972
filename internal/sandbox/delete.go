package sandbox

import (
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// maxDeleted bounds one deletion, for which all of the volume's writers wait.
const maxDeleted = 250_000

// DeleteFile removes a file, a link or a directory.
func (m *Manager) DeleteFile(tenant string, r ref.Ref, req client.DeleteFileRequest, once snapshot.Once) (client.FileChange, error) {
	// With its slash, the name of a link would stand for the directory that it points to.
	name := req.Path
	for len(name) > 1 && strings.HasSuffix(name, "/") {
		name = name[:len(name)-1]
	}
	if base := path.Base(name); name != "" && (base == "." || base == "..") {
		return client.FileChange{}, fault.Usage.Errorf("%.300q ends in %q; name the directory itself", req.Path, base)
	}
	return m.changeFile(tenant, r, once, fileChange{path: name, apply: func(t *target) error {
		below := func(point string) bool { return strings.HasPrefix("/"+point+"/", t.inside+"/") }
		switch {
		case t.inside == rootPath || slices.ContainsFunc(t.mountPoints, below):
			return fault.Refused.Errorf("%q is a route, or has one below it; delete what is inside", t.path)
		case t.isDir() && t.attr.Size > 0 && !req.Recursive:
			return fault.Conflict.Errorf("the directory %q is not empty; delete it recursively", t.path)
		}
		return t.delete()
	}})
}

// delete does not recurse, since a tree can be of any depth.
func (t *target) delete() error {
	parent, err := t.volume.Resolve(path.Dir(t.inside), false)
	type entry struct {
		at   store.Place
		attr store.Attr
	}
	all := []entry{{store.Place{Dir: parent.Ino, Name: path.Base(t.inside)}, t.attr}}
	for i := 0; err == nil && i < len(all); i++ {
		dir := all[i].attr
		switch {
		case !dir.IsDir():
		case int64(len(all))+dir.Size > maxDeleted:
			return fault.Refused.Errorf("%q holds more than %d files; delete it in parts, or through a mount", t.path, maxDeleted)
		default:
			err = t.volume.List(dir.Ino, func(name string, attr store.Attr) bool {
				all = append(all, entry{store.Place{Dir: dir.Ino, Name: name}, attr})
				return true
			})
		}
	}
	for i := len(all) - 1; err == nil && i >= 0; i-- {
		if e := all[i]; e.attr.IsDir() {
			err = t.volume.Rmdir(store.Request{}, e.at)
		} else {
			err = t.volume.Unlink(store.Request{}, e.at)
		}
	}
	t.result.Deleted = len(all)
	return err
}
