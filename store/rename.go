package store

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Rename moves a name. Its flags are those of renameat2.
func (v *Volume) Rename(request Request, from, to Place, flags uint32) error {
	switch flags {
	case 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE, unix.RENAME_WHITEOUT, unix.RENAME_WHITEOUT | unix.RENAME_NOREPLACE:
	default:
		return syscall.EINVAL
	}
	_, err := v.update(request, func(t *tx) error { return t.rename(from, to, flags) })
	return err
}

func (t *tx) rename(from, to Place, flags uint32) error {
	source, moving, err := t.directory(from)
	if err != nil {
		return err
	}
	other, existing, err := t.directory(to)
	if err != nil {
		return err
	}
	target := &other
	if from.Dir == to.Dir {
		target = &source
	}
	exchange := flags == unix.RENAME_EXCHANGE
	switch {
	case !moving.exists(), exchange && !existing.exists():
		return syscall.ENOENT
	case flags&unix.RENAME_NOREPLACE != 0 && existing.exists():
		return syscall.EEXIST
	case moving.ino == existing.ino:
		return nil
	}

	t.leave(&source, from.Name, moving)
	if exchange {
		t.leave(target, to.Name, existing)
		err = t.arrive(&source, from.Name, existing, to.Dir)
	} else if existing.exists() {
		err = t.displace(target, to.Name, existing, moving.isDir())
	}
	if err != nil {
		return err
	}
	if flags&unix.RENAME_WHITEOUT != 0 {
		whiteout := t.newInode(syscall.S_IFCHR, Owner, Owner)
		whiteout.Links = 1
		t.enter(&source, from.Name, whiteout.child())
		t.putAttr(&whiteout)
	}
	if err := t.arrive(target, to.Name, moving, from.Dir); err != nil {
		return err
	}
	if t.touch(&source); target != &source {
		t.touch(target)
	}
	return nil
}

// arrive gives an inode that has left one directory its new name.
func (t *tx) arrive(dir *Attr, name string, c child, left Ino) error {
	if c.isDir() && dir.Ino != left {
		for above := (Place{Dir: dir.Ino}); above.Dir != 0; {
			if above.Dir == c.ino {
				return syscall.EINVAL
			}
			var err error
			if above, err = t.parent(above.Dir); err != nil {
				return err
			}
		}
	}
	a, err := t.attr(c.ino)
	t.enter(dir, name, c)
	t.note(&a)
	return err
}
