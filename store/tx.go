package store

import (
	"math/rand/v2"
	"strings"
	"syscall"
)

// tx is one operation's view of a volume, and the change that it builds.
type tx struct {
	view
	volume  *Volume
	request Request
	now     Time
	totals
	spans  []span
	result uint64
	spare  []row
}

func (t *tx) put(key, value string) { t.pending = append(t.pending, row{key, rowValue{value: value}}) }

func (t *tx) delete(key string) { t.pending = append(t.pending, row{key, rowValue{deleted: true}}) }

func (t *tx) putAttr(a *Attr) { t.put(prefixKey(a.Ino, kindAttr), a.encode()) }

// touch stores an inode whose content changed.
func (t *tx) touch(a *Attr) {
	a.Mtime, a.Ctime = t.now, t.now
	t.putAttr(a)
}

// note stores an inode whose attributes or names changed.
func (t *tx) note(a *Attr) {
	a.Ctime = t.now
	t.putAttr(a)
}

func (t *tx) newIno() Ino {
	t.nextIno++
	return t.nextIno - 1
}

func (t *tx) newInode(mode, uid, gid uint32) Attr {
	return Attr{Ino: t.newIno(), Birth: rand.Uint64(), Mode: mode, UID: uid, GID: gid, Atime: t.now, Mtime: t.now, Ctime: t.now}
}

// directory returns a directory in which a name may be changed, and what the name points to.
func (t *tx) directory(at Place) (Attr, child, error) {
	if at.Name == "" || at.Name == "." || at.Name == ".." || strings.ContainsAny(at.Name, "/\x00") {
		return Attr{}, child{}, syscall.EINVAL
	}
	if t.volume.stale.misleads(t.request, at) {
		return Attr{}, child{}, syscall.ESTALE
	}
	dir, err := t.liveDirectory(at.Dir)
	if err != nil {
		return dir, child{}, err
	}
	c, err := t.child(at)
	return dir, c, err
}

func (t *tx) liveDirectory(ino Ino) (Attr, error) {
	dir, err := t.attr(ino)
	switch {
	case err != nil:
		return dir, err
	case !dir.IsDir():
		return dir, syscall.ENOTDIR
	case dir.Links == 0:
		return dir, syscall.ENOENT
	}
	return dir, nil
}

// addName writes the rows of a name. The counts in both inodes are the caller's.
func (t *tx) addName(at Place, c child) {
	t.inodes++
	t.put(entryKey(at.Dir, at.Name), c.encode())
	t.put(at.key(c.ino, kindParent), "")
	if !c.isDir() && t.volume.rules.excludes(at.Name) {
		t.put(at.key(volumeIno, kindExcluded), "")
	}
}

// dropName reverses addName.
func (t *tx) dropName(at Place, c child) {
	t.inodes--
	t.delete(entryKey(at.Dir, at.Name))
	t.delete(at.key(c.ino, kindParent))
	if !c.isDir() && t.volume.rules.excludes(at.Name) {
		t.delete(at.key(volumeIno, kindExcluded))
	}
}

func (t *tx) addOrphan(ino Ino, mark string) {
	t.inodes++
	t.put(orphanKey(ino), mark)
}

func (t *tx) dropOrphan(ino Ino) {
	t.inodes--
	t.delete(orphanKey(ino))
}

// enter adds a name and counts it in its directory, which the caller stores.
func (t *tx) enter(dir *Attr, name string, c child) {
	t.addName(Place{dir.Ino, name}, c)
	dir.Size++
	if c.isDir() {
		dir.Links++
	}
}

// leave reverses enter.
func (t *tx) leave(dir *Attr, name string, c child) {
	t.dropName(Place{dir.Ino, name}, c)
	dir.Size--
	if c.isDir() {
		dir.Links--
	}
}

// unlinked stores an inode that has lost a name. With none left it is freed, or
// becomes an orphan for as long as the kernel refers to it.
func (t *tx) unlinked(a *Attr) error {
	if a.Links--; a.IsDir() {
		a.Links = 0
	}
	if a.Links == 0 {
		if t.volume.kernel == nil {
			return t.free(a)
		}
		t.addOrphan(a.Ino, "")
	}
	t.putAttr(a)
	return nil
}

// free deletes an inode that has no name.
func (t *tx) free(a *Attr) error {
	t.delete(prefixKey(a.Ino, kindAttr))
	if a.Type() == syscall.S_IFLNK {
		t.delete(prefixKey(a.Ino, kindTarget))
	}
	if a.Allocated > 0 {
		t.spans = append(t.spans, hole(a.Ino, 0, maxFileSize))
	}
	t.bytes -= a.cost()
	return t.dropXattrs(a)
}

func (t *tx) dropXattrs(a *Attr) error {
	if a.xattrBytes == 0 {
		return nil
	}
	xattrs, err := t.rows(a.Ino, kindXattr)
	for _, xattr := range xattrs {
		t.delete(xattr.key)
	}
	return err
}
