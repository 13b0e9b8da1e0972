// Package fill moves trees of files into a volume that is not mounted, and out of
// one. What it adds belongs to the symbolic owner, what is equal already stays as
// it is, and no symbolic link is followed inside the volume.
package fill

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

var daemon store.Request

// Content writes one file.
func Content(volume *store.Volume, at string, content []byte, mode uint32) error {
	return File(volume, at, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))), mode)
}

// File writes one file from a reader.
func File(volume *store.Volume, at string, content *io.SectionReader, mode uint32) error {
	now, size := time.Now(), content.Size()
	e := &archive.Entry{Name: archive.Top, Mode: syscall.S_IFREG | mode, Atime: now, Mtime: now, Size: size, Data: archive.Whole(size), Content: content}
	return put(volume, at, func(visit func(*archive.Entry) error) error { return visit(e) })
}

// Host copies a file or a directory of the host.
func Host(volume *store.Volume, at, hostPath string) error {
	return put(volume, at, archive.FromHost(hostPath))
}

// Tar unpacks an archive into a directory.
func Tar(volume *store.Volume, at string, tar io.Reader) error {
	if err := New(volume).Begin(at); err != nil {
		return err
	}
	return put(volume, at, archive.FromTar(tar))
}

// put places a tree at a path.
func put(volume *store.Volume, at string, tree archive.Source) error {
	f := New(volume)
	err := tree(func(e *archive.Entry) error {
		if e.LinkTo != "" {
			return e.Failed(f.Link(path.Join(at, e.Name), path.Join(at, e.LinkTo)))
		}
		return e.Failed(f.Add(path.Join(at, e.Name), e))
	})
	if err != nil {
		return err
	}
	return f.Finish()
}

// Filler adds entries to a volume, and remembers which of them changed it.
type Filler struct {
	volume *store.Volume
	// dirs has every directory that was passed, by its path from "/".
	dirs map[string]store.Ino
	// described has the directories that were entries. Their times are set last, since adding to one moves its time.
	described map[string]directory
	// claimed has the files with several names that an entry has taken for its own.
	claimed map[store.Ino]bool
	// files has the paths that Replay copies.
	files map[string]bool
	// made is the directory that Begin made, if it made one.
	made           string
	changes        int
	incoming, held []byte
}

type directory struct {
	entry   archive.Entry
	changed bool
}

// New returns a filler. It ends with Finish.
func New(volume *store.Volume) *Filler {
	return &Filler{volume: volume, dirs: map[string]store.Ino{"/": store.Root},
		described: map[string]directory{}, claimed: map[store.Ino]bool{}, files: map[string]bool{}}
}

// Changes returns how many entries differed from what the volume had.
func (f *Filler) Changes() int { return f.changes }

// Changed reports whether the volume is any different.
func (f *Filler) Changed() bool { return f.changes > 0 || f.made != "" }

// Begin makes the directory that a tree goes into, so that it is there even if the tree is empty.
func (f *Filler) Begin(name string) error {
	name = path.Join("/", name)
	_, existing, err := f.find(name)
	if err == nil {
		_, err = f.directory(name)
	}
	if err == nil && existing.Ino == 0 {
		f.made = name
	}
	return explain(err)
}

func (f *Filler) directory(name string) (store.Ino, error) {
	if ino, passed := f.dirs[name]; passed {
		return ino, nil
	}
	at, a, err := f.find(name)
	switch {
	case err != nil:
		return 0, err
	case a.Ino == 0:
		a.Ino, err = f.volume.Create(daemon, at, store.NewInode{Mode: syscall.S_IFDIR | 0o755, UID: store.Owner, GID: store.Owner})
	case !a.IsDir():
		err = fault.Usage.Errorf("its path goes through %.300q, which is a file or a symbolic link; remove that, or choose another path", path.Base(name))
	}
	if err == nil {
		f.dirs[name] = a.Ino
	}
	return a.Ino, err
}

// find makes the directories above a name, and returns what has the name, if anything does.
func (f *Filler) find(name string) (at store.Place, a store.Attr, err error) {
	if name == "/" {
		a, err = f.volume.Stat(store.Root)
		return at, a, err
	}
	if at.Dir, err = f.directory(path.Dir(name)); err != nil {
		return at, a, err
	}
	at.Name = path.Base(name)
	if a, err = f.volume.Lookup(daemon, at); errors.Is(err, syscall.ENOENT) {
		return at, store.Attr{}, nil
	}
	return at, a, err
}

// Add makes a path equal to an entry that is no hard link. A directory keeps the names that it has.
func (f *Filler) Add(name string, e *archive.Entry) error {
	name = path.Join("/", name)
	at, existing, err := f.find(name)
	if err != nil {
		return explain(err)
	}
	n := node{Filler: f, at: at, Attr: existing, entry: e}
	if err := n.update(); err != nil {
		return explain(err)
	}
	if e.IsDir() {
		f.dirs[name], f.described[name] = n.Ino, directory{*e, n.changed || f.described[name].changed}
	} else if n.changed {
		f.files[name] = true
	}
	if n.changed {
		f.changes++
	}
	return nil
}

// Link makes a path another name of the file at an earlier one.
func (f *Filler) Link(name, to string) error {
	name, to = path.Join("/", name), path.Join("/", to)
	_, source, err := f.find(to)
	if err == nil && (source.Ino == 0 || source.IsDir()) {
		err = fault.Usage.Errorf("it is a hard link to %.300q, which is not a file before it; make the archive again", path.Base(to))
	}
	if err != nil {
		return explain(err)
	}
	at, existing, err := f.find(name)
	if f.claimed[source.Ino] = true; err != nil || existing.Ino == source.Ino {
		return explain(err)
	}
	if err = f.remove(at, existing); err == nil {
		err = f.volume.Link(daemon, source.Ino, at)
	}
	f.files[to], f.files[name], f.changes = true, true, f.changes+1
	return explain(err)
}

func (f *Filler) remove(at store.Place, existing store.Attr) error {
	if existing.IsDir() {
		return fault.Conflict.Errorf("a directory is there already; remove it, or give the file its own path")
	} else if existing.Ino == 0 {
		return nil
	}
	return f.volume.Unlink(daemon, at)
}

func explain(err error) error {
	errno, _ := err.(syscall.Errno) //nolint:errorlint // A wrapped one is from the host, not from the volume.
	switch errno {
	case syscall.EDQUOT:
		return fault.Refused.Errorf("it does not fit in the route's quota; remove something, or raise the quota")
	case syscall.ENAMETOOLONG, syscall.EFBIG, syscall.EINVAL, syscall.EMLINK, syscall.ENOENT:
		return fault.Usage.Errorf("no volume can hold it (%w); leave it out", err)
	}
	return err
}

// Finish gives the directories their times.
func (f *Filler) Finish() error {
	for name, d := range f.described {
		a, err := f.volume.Stat(f.dirs[name])
		if modified := store.TimeOf(d.entry.Mtime); err == nil && a.Mtime != modified {
			err = f.volume.SetAttr(daemon, a.Ino, store.SetMtime, store.Attr{Mtime: modified})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Replay makes the same changes to another draft, given the state that they led to. It shares that state's data.
func (f *Filler) Replay(into store.Draft, result store.State) error {
	again, copier := New(into.Volume), into.CopierFrom(result)
	if err := again.Begin(f.made); err != nil {
		return err
	}
	for name, d := range f.described {
		if d.changed {
			if err := again.Add(name, &d.entry); err != nil {
				return d.entry.Failed(err)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.files)) {
		if err := copier.Overlay(name, name); err != nil {
			return err
		}
	}
	return again.Finish()
}
