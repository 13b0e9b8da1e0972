package sandbox

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// maxDeleted bounds one deletion, for which all of the volume's writers wait.
const maxDeleted = 250_000

// MaxFileBytes is the size of the largest file that the file API takes or makes.
const MaxFileBytes = 64 << 20

var errFileTooLarge = fault.Refused.Errorf("the file API writes and edits files of up to %s; use a mount, or \"loam import\"", humanize.IBytes(MaxFileBytes))

// A fileChange is one request of the file API that changes something.
type fileChange struct {
	path   string
	follow bool // A link in the last component stands for its target.
	makes  bool // The path need not exist.
	reads  bool // The new content depends on the old.
	apply  func(*target) error
}

// A target is the path that a change applies to, in a draft of its volume.
type target struct {
	node // With no attr if nothing has the path.
	// mountPoints are where any sandbox that writes to the volume has other routes.
	mountPoints []string
	result      client.FileChange
}

// WriteFile makes a regular file, with the directories above it, or gives one new content.
func (m *Manager) WriteFile(tenant string, r ref.Ref, req client.WriteFileRequest, once snapshot.Once) (client.FileChange, error) {
	content, err := io.ReadAll(io.LimitReader(req.Content, MaxFileBytes+1))
	switch {
	case err != nil:
		return client.FileChange{}, fault.Usage.Errorf("the content broke off (%w), so nothing was written; send it again", err)
	case len(content) > MaxFileBytes:
		return client.FileChange{}, errFileTooLarge
	case strings.HasSuffix(req.Path, "/"):
		return client.FileChange{}, fault.Usage.Errorf("%.300q ends in a slash; name a file", req.Path)
	}
	return m.changeFile(tenant, r, once, fileChange{path: req.Path, follow: !req.CreateOnly, makes: true, apply: func(t *target) error {
		if t.attr.Ino == 0 {
			if err := t.create(); err != nil {
				return err
			}
		} else if req.CreateOnly {
			return fault.Conflict.Errorf("%q exists already; edit it, or write it without create_only", t.path)
		} else if err := t.checkRegular(fault.Usage); err != nil {
			return err
		}
		return t.fill(content)
	}})
}

func (t *target) create() error {
	dir, err := t.volume.MkdirAll(path.Dir(t.inside))
	if err != nil {
		return err
	}
	t.result.Created = true
	t.attr.Ino, err = t.volume.Create(store.Request{}, store.Place{Dir: dir, Name: path.Base(t.inside)},
		store.NewInode{Mode: syscall.S_IFREG | 0o644, UID: store.Owner, GID: store.Owner})
	return err
}

// fill keeps the draft's inode, and so the file's mode, owner, extended attributes and other names.
func (t *target) fill(content []byte) error {
	if err := t.volume.SetAttr(store.Request{}, t.attr.Ino, store.SetSize, store.Attr{}); err != nil {
		return err
	}
	t.result.Size = int64(len(content))
	return t.volume.Write(store.Request{}, t.attr.Ino, 0, content, 0)
}

// EditFile replaces a string in a regular file.
func (m *Manager) EditFile(tenant string, r ref.Ref, req client.EditFileRequest, once snapshot.Once) (client.FileChange, error) {
	if req.Old == "" {
		return client.FileChange{}, fault.Usage.Errorf("the string to replace is empty; give some of the file's text, or write the whole file")
	}
	return m.changeFile(tenant, r, once, fileChange{path: req.Path, follow: true, reads: true, apply: func(t *target) error {
		if err := t.checkRegular(fault.Usage); err != nil {
			return err
		}
		if t.attr.Size > MaxFileBytes {
			return errFileTooLarge
		}
		content := make([]byte, t.attr.Size)
		if _, err := t.volume.ReadAt(t.attr.Ino, content, 0); err != nil {
			return err
		}
		old := []byte(req.Old)
		count := bytes.Count(content, old)
		switch {
		case count == 0:
			return fault.Conflict.Errorf("the string to replace is not in %q; read the file again, and copy the text exactly, with its white space", t.path)
		case !req.All && bytes.Contains(content[bytes.Index(content, old)+1:], old): // Count misses those that overlap.
			return fault.Conflict.Errorf("the string to replace is in %q %d times; add text around it until it is unique, or replace all", t.path, max(count, 2))
		case len(content)+count*(len(req.New)-len(old)) > MaxFileBytes:
			return errFileTooLarge
		}
		t.result.Replaced = count
		return t.fill(bytes.ReplaceAll(content, old, []byte(req.New)))
	}})
}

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

// changeFile applies a change to the live state that r names, whole or not at all.
func (m *Manager) changeFile(tenant string, r ref.Ref, once snapshot.Once, change fileChange) (client.FileChange, error) {
	st, err := m.openSource(tenant, r)
	if err != nil {
		return client.FileChange{}, err
	}
	defer st.close()
	if done, found, err := st.recallChange(once); found || err != nil {
		return done, err
	}
	t, p, err := st.aim(change)
	if err != nil {
		return client.FileChange{}, err
	}
	outcome := func(stillOpen []string) client.FileChange {
		t.result.StillOpen = orEmpty(noted(stillOpen))
		return t.result
	}
	amendment := snapshot.Amendment{
		Volume: p.volume, Route: t.route.Path, Once: once,
		Outcome: func(stillOpen []string) any { return outcome(stillOpen) },
		Edit: func(draft *store.Volume) (err error) {
			t.volume = draft
			if t.attr, err = draft.Resolve(t.inside, false); errors.Is(err, syscall.ENOENT) && change.makes {
				t.attr, err = store.Attr{}, nil
			}
			if err != nil {
				return err
			}
			return change.apply(t)
		},
	}
	if change.reads {
		amendment.Reads = t.inside
	}
	stillOpen, err := p.history.Amend(amendment)
	if err != nil {
		return client.FileChange{}, t.explain(err)
	}
	return outcome(stillOpen), nil
}

// recallChange looks in every history that a change may have gone to.
func (st *state) recallChange(once snapshot.Once) (done client.FileChange, found bool, err error) {
	if once == "" {
		return done, false, nil
	}
	shared, err := st.companions()
	for _, h := range append(slices.Collect(maps.Values(shared)), st.history) {
		if err == nil && !found {
			done, found, err = snapshot.Recall[client.FileChange](once, h)
		}
	}
	return done, found, err
}

// aim finds where a change goes, or says why it may not.
func (st *state) aim(change fileChange) (*target, place, error) {
	switch {
	case st.snapshot != nil:
		return nil, place{}, fault.Usage.Errorf("a snapshot cannot change; leave out the @ to change the live state")
	case change.path == "":
		return nil, place{}, fault.Usage.Errorf("the path is missing; name a file, such as %s/notes.md", policy.Workspace)
	}
	last, missing, err := st.walkAsFarAsExists(change.path, change.follow)
	if len(missing) == 0 && err != nil {
		return nil, place{}, err
	}
	t := &target{node: node{path: path.Join(last.path, path.Join(missing...))}}
	t.result.Path = t.path
	var routed bool
	switch t.route, t.inside, routed = st.settings.routes().Find(t.path); {
	case slices.Contains(missing, ".."), routed && err != nil && !change.makes:
		return nil, place{}, err
	case !routed:
		return nil, place{}, fault.Refused.Errorf("%.300q is in no route of %q; listing / shows the routes", t.path, st.ref)
	case t.route.ReadOnly:
		return nil, place{}, fault.Refused.Errorf("%q has %s read-only; write somewhere else", st.ref, t.route.Path)
	}
	p, err := st.writablePlace(t.route)
	if err != nil {
		return nil, p, err
	}
	ofVolume, err := decodeSettings(p.history.Info().Settings)
	t.mountPoints = union(mountPoints(st.settings.Routes, t.route.Path), ofVolume.MountPoints)
	return t, p, err
}

// writablePlace gives a shared volume what a mount would: its existence, and the route's limits.
func (st *state) writablePlace(r policy.Route) (place, error) {
	if isOwn(r) {
		return st.place(r)
	}
	m, routes := st.manager, st.settings.routes()
	if err := m.ensureShared(st.tenant, st.info.User, routes); err != nil {
		return place{}, err
	}
	if err := st.checkSharedRewrite(r, Limits{}); err != nil {
		return place{}, err
	}
	p, err := st.place(r)
	if err != nil || m.mountOf(st.info.Name, "") != nil {
		return p, err
	}
	m.limiting.Lock()
	defer m.limiting.Unlock()
	info := p.history.Info()
	s, err := decodeSettings(info.Settings)
	if err != nil {
		return p, err
	}
	return p, reconfigure(p.history, s.limitedBy(r, routes, len(m.connections.Writers(info.ID, rootPath)) == 0), nil)
}

// explain words what the volume refused.
func (t *target) explain(err error) error {
	switch {
	case fault.KindOf(err) != fault.Other:
		return err
	case errors.Is(err, store.ErrBeingWritten):
		return fault.Conflict.Errorf("a process has %q open for writing, and an edit would lose what it writes next; try again when it has closed the file", t.path)
	case errors.Is(err, syscall.ENAMETOOLONG):
		return fault.Usage.Errorf("a name in %.300q has more than %d bytes; shorten it", t.path, store.MaxName)
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EXDEV), errors.Is(err, syscall.ELOOP):
		return fault.NotFound.Errorf("%q, or a directory above it, was removed or replaced meanwhile; try again", t.path)
	}
	return err
}
