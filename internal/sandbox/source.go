package sandbox

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/transcript"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Source is what a ref names, held open to promote from. It cannot be removed until Close.
type Source struct{ st *state }

// OpenSource opens what r names.
func (m *Manager) OpenSource(tenant string, r ref.Ref) (Source, error) {
	st, err := m.open(tenant, r)
	return Source{st}, err
}

// Close ends OpenSource.
func (s Source) Close() { s.st.close() }

// History returns the history that the source is a state of.
func (s Source) History() *snapshot.History { return s.st.history }

// Snapshot returns the id of the snapshot that the source shows, or "" while it is live.
func (s Source) Snapshot() snapshot.ID { return snapshot.ID(s.st.ref.Snapshot) }

// Disposable reports whether the sandbox is ephemeral.
func (s Source) Disposable() bool { return s.st.settings.Ephemeral }

// TranscriptPosition returns how many entries have been appended to the transcript.
func (s Source) TranscriptPosition() (int64, error) { return transcript.Position(s.st.transcript()) }

// Number returns that of the snapshot that the source shows, or 0 while it is live.
func (s Source) Number() uint64 { return cmp.Or(s.st.snapshot, &snapshot.Snapshot{}).Number }

// DescendsFrom reports whether one of the sandbox's snapshots leads to the source: no restore undid it.
// Its number answers once it has been removed.
func (s Source) DescendsFrom(id snapshot.ID, number uint64) bool {
	ancestry := s.st.history.Ancestry()
	if s.st.snapshot != nil {
		ancestry = s.st.snapshot.Ancestry
	}
	if snap, err := s.st.history.Resolve(string(id)); err == nil {
		number = snap.Number
	}
	return ancestry.Has(s.st.info.ID, number)
}

// Take snapshots a live source, which then shows that snapshot.
func (s Source) Take(req snapshot.Request) error {
	if s.st.snapshot != nil {
		return nil
	}
	snap, err := s.st.take(req)
	if err != nil {
		return err
	}
	return s.st.pin(snap)
}

// Absolute returns a path as it reads from the sandbox's root.
func (s Source) Absolute(name string) string { return path.Clean(s.st.absolute(name)) }

// OutputDirs returns where deliverables go: the stored, writable routes named outputs, wherever
// the policy put them. With none, it is the directory of that name in the workspace.
func (s Source) OutputDirs() (dirs []string) {
	name := path.Base(policy.Outputs)
	for _, r := range s.st.settings.routes() {
		if path.Base(r.Path) == name && isStored(r) && !r.ReadOnly {
			dirs = append(dirs, r.Path)
		}
	}
	if dirs == nil {
		return []string{path.Join(policy.Workspace, name)}
	}
	return dirs
}

// Outputs returns the path of everything but the directories below the OutputDirs of a
// snapshot, in order. It refuses more than limit names, and follows no link.
func (s Source) Outputs(limit int) (paths []string, err error) {
	routes, queue, tops := s.st.settings.routes(), s.OutputDirs(), map[string]bool{}
	for _, dir := range queue {
		tops[dir] = true
	}
	for room := limit; len(queue) > 0; queue = queue[1:] {
		n, err := s.st.lstat(routes, queue[0])
		switch {
		case errors.Is(err, fault.NotFound), errors.Is(err, fault.Refused): // A route that is not stored has no outputs.
			continue
		case err != nil:
		case !n.isDir() || len(n.path) > maxPath:
			paths = append(paths, n.path)
		case n.volume != nil:
			err = n.volume.List(n.attr.Ino, func(name string, _ store.Attr) bool {
				if below := path.Join(n.path, name); !tops[below] {
					queue, room = append(queue, below), room-1
				}
				return room >= 0
			})
		}
		if room < 0 {
			err = fault.Refused.Errorf("a turn takes at most %d files and directories; move them elsewhere, and promote that directory as one artifact", limit)
		}
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(paths)
	return paths, nil
}

// Frozen is a regular file or a directory as it was at one instant.
type Frozen struct {
	Path   string // As it was asked for, from the root.
	Part   snapshot.Subtree
	Volume *store.Volume // Of the Part's state.
	Attr   store.Attr
}

// Freeze returns a file or a directory as it is now, or says why it cannot be kept.
func (s Source) Freeze(name string) (Frozen, error) {
	f := Frozen{Path: s.Absolute(name)}
	n, err := s.find(name, f.Path)
	if err != nil {
		return f, err
	}
	p, err := s.st.place(n.route)
	if err != nil {
		return f, err
	}
	f.Part.Path = n.inside
	if f.Part.State, err = p.freeze(); err != nil {
		return f, err
	}
	if f.Part.State.Root.IsZero() {
		return f, fault.NotFound.Errorf("the files of %q have been removed; name another path", n.route.Path)
	}
	if p.frozen == nil { // This leaves out the excluded files.
		if f.Part.State, err = s.st.manager.library.Extract(f.Part.State, rootPath); err != nil {
			return f, err
		}
	}
	f.Volume = s.st.manager.library.View(f.Part.State)
	f.Attr, err = f.Volume.Resolve(n.inside, false)
	if _, gone := errors.AsType[syscall.Errno](err); gone && !errors.Is(err, fault.Damaged) || err == nil && f.Attr.Type() != n.attr.Type() {
		return f, fault.NotFound.Errorf("%q was removed or replaced while it was being read; try again", n.path)
	}
	return f, err
}

func (s Source) find(name, asked string) (node, error) {
	routes := s.st.settings.routes()
	route, _, _ := routes.Find(asked)
	n, err := s.st.walk(name)
	if errors.Is(err, fault.NotFound) {
		if link, missing := s.st.lstat(routes, asked); missing == nil && link.attr.Type() == syscall.S_IFLNK {
			return n, fault.Refused.Errorf("%q is a symbolic link that leads out of the stored files, or to nothing; put a copy of the file there", asked)
		}
		if excluded := checkExcluded(route, asked); excluded != nil && s.st.snapshot != nil {
			return n, excluded
		}
	}
	switch {
	case err != nil:
		return n, err
	case n.volume == nil:
		return n, fault.Refused.Errorf("%q only leads to routes; name a file or a directory inside one", n.path)
	case route.Path != n.route.Path:
		return n, fault.Refused.Errorf("%q is a symbolic link out of its volume; name what it points to, %q", asked, n.path)
	case n.attr.Type() == syscall.S_IFREG:
		return n, checkExcluded(route, n.path)
	case !n.isDir():
		return n, fault.Refused.Errorf("%q is a %s; name a regular file or a directory", n.path, FileKind(n.attr))
	}
	for _, inner := range routes {
		if isStored(inner) && inner.Path != n.path && strings.HasPrefix(inner.Path, strings.TrimSuffix(n.path, "/")+"/") {
			return n, fault.Refused.Errorf("%q holds the route %q; name a directory that lies in one volume", n.path, inner.Path)
		}
	}
	return n, nil
}

func checkExcluded(route policy.Route, name string) error {
	for _, pattern := range route.Exclude {
		if excluded, _ := path.Match(pattern, path.Base(name)); excluded {
			return ErrExcluded(name)
		}
	}
	return nil
}

// ErrExcluded refuses a file that no snapshot holds.
func ErrExcluded(name string) error {
	return fault.Refused.Errorf("the policy excludes %.300q from everything that is kept; give the file another name", name)
}

// FileKind words the type of a file that holds no bytes.
func FileKind(a store.Attr) string {
	return map[uint32]string{syscall.S_IFIFO: "FIFO", syscall.S_IFSOCK: "socket", syscall.S_IFCHR: "character device", syscall.S_IFBLK: "block device"}[a.Type()]
}
