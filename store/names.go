package store

import "syscall"

// Stat returns an inode's attributes.
func (v *Volume) Stat(ino Ino) (Attr, error) {
	return read(v, func(view view) (Attr, error) { return view.attr(ino) })
}

// Lookup returns the inode that has a name.
func (v *Volume) Lookup(request Request, at Place) (Attr, error) {
	return read(v, func(view view) (Attr, error) {
		v.stale.noteLookup(request, at)
		return view.lookup(at)
	})
}

// Readlink returns a symbolic link's target.
func (v *Volume) Readlink(ino Ino) (string, error) {
	return read(v, func(view view) (string, error) {
		target, ok, err := view.get(prefixKey(ino, kindTarget))
		if err == nil && !ok {
			err = syscall.EINVAL
		}
		return target, err
	})
}

// NewInode describes a file of any type that is to be made.
type NewInode struct {
	Mode, UID, GID, Device uint32
	Target                 string // of a symbolic link
}

// Create makes a file, directory, symbolic link, FIFO, socket or device.
func (v *Volume) Create(request Request, at Place, spec NewInode) (Ino, error) {
	ino, err := v.update(request, func(t *tx) error {
		dir, existing, err := t.directory(at)
		if err != nil {
			return err
		}
		if existing.exists() {
			return syscall.EEXIST
		}
		a, err := t.make(&dir, spec)
		if err != nil {
			return err
		}
		if a.Links = 1; a.IsDir() {
			a.Links = 2
		}
		t.enter(&dir, at.Name, a.child())
		t.putAttr(&a)
		t.touch(&dir)
		return nil
	})
	return Ino(ino), err
}

// CreateUnnamed makes a file for O_TMPFILE, which Link can name later.
func (v *Volume) CreateUnnamed(request Request, in Ino, spec NewInode) (Ino, error) {
	ino, err := v.update(request, func(t *tx) error {
		dir, err := t.liveDirectory(in)
		if err != nil {
			return err
		}
		a, err := t.make(&dir, spec)
		t.addOrphan(a.Ino, linkable)
		t.putAttr(&a)
		return err
	})
	return Ino(ino), err
}

func (t *tx) make(dir *Attr, spec NewInode) (Attr, error) {
	a := t.newInode(spec.Mode, spec.UID, spec.GID)
	t.result = uint64(a.Ino)
	if dir.Mode&syscall.S_ISGID != 0 {
		if a.GID = dir.GID; a.IsDir() {
			a.Mode |= syscall.S_ISGID
		}
	}
	switch a.Type() {
	case syscall.S_IFREG, syscall.S_IFDIR, syscall.S_IFIFO, syscall.S_IFSOCK:
	case syscall.S_IFCHR, syscall.S_IFBLK:
		a.Device = spec.Device
	case syscall.S_IFLNK:
		if spec.Target == "" {
			return a, syscall.ENOENT
		}
		if len(spec.Target) > maxTarget {
			return a, syscall.ENAMETOOLONG
		}
		a.Size = int64(len(spec.Target))
		t.bytes += a.Size
		t.put(prefixKey(a.Ino, kindTarget), spec.Target)
	default:
		return a, syscall.EINVAL
	}
	return a, nil
}

// Link gives a file another name.
func (v *Volume) Link(request Request, ino Ino, at Place) error {
	_, err := v.update(request, func(t *tx) error {
		dir, existing, err := t.directory(at)
		if err != nil {
			return err
		}
		a, err := t.attr(ino)
		switch {
		case err != nil:
			return err
		case existing.exists():
			return syscall.EEXIST
		case a.IsDir():
			return syscall.EPERM
		case a.Links >= maxHardLinks:
			return syscall.EMLINK
		case a.Links == 0:
			mark, _, err := t.get(orphanKey(ino))
			if err != nil {
				return err
			}
			if mark != linkable {
				return syscall.ESTALE // A restore replaced it, and the kernel has yet to hear.
			}
			t.dropOrphan(ino)
		}
		a.Links++
		t.enter(&dir, at.Name, a.child())
		t.note(&a)
		t.touch(&dir)
		return nil
	})
	return err
}

// Unlink removes a name that is not a directory's.
func (v *Volume) Unlink(request Request, at Place) error { return v.remove(request, at, false) }

// Rmdir removes an empty directory.
func (v *Volume) Rmdir(request Request, at Place) error { return v.remove(request, at, true) }

func (v *Volume) remove(request Request, at Place, wantDir bool) error {
	_, err := v.update(request, func(t *tx) error {
		dir, existing, err := t.directory(at)
		if err != nil {
			return err
		}
		if !existing.exists() {
			return syscall.ENOENT
		}
		err = t.displace(&dir, at.Name, existing, wantDir)
		t.touch(&dir)
		return err
	})
	return err
}

// displace takes a name away from an inode, which must be a directory only if wantDir.
func (t *tx) displace(dir *Attr, name string, c child, wantDir bool) error {
	a, err := t.attr(c.ino)
	switch {
	case err != nil:
		return err
	case wantDir && !a.IsDir():
		return syscall.ENOTDIR
	case !wantDir && a.IsDir():
		return syscall.EISDIR
	case a.IsDir() && a.Size > 0:
		return syscall.ENOTEMPTY
	}
	t.leave(dir, name, c)
	a.Ctime = t.now
	return t.unlinked(&a)
}
