package store

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// maxXattrBytes bounds all of one inode's attributes. ext4 allows about 4 KiB.
	maxXattrBytes = 128 << 10
	// xattrOverhead is counted for each attribute, which bounds their number too.
	xattrOverhead = 64
)

func xattrCost(name, value string) int64 { return int64(len(name) + len(value) + xattrOverhead) }

// Xattr returns an extended attribute.
func (v *Volume) Xattr(ino Ino, name string) (string, error) {
	return read(v, func(view view) (string, error) {
		// The kernel asks before each file's first write, and this spares a search of the tree.
		if a, err := view.attr(ino); err != nil || a.xattrBytes == 0 {
			return "", cmp.Or[error](err, syscall.ENODATA)
		}
		value, ok, err := view.get(xattrKey(ino, name))
		if err == nil && !ok {
			err = syscall.ENODATA
		}
		return value, err
	})
}

// Xattrs returns the names of an inode's extended attributes.
func (v *Volume) Xattrs(ino Ino) ([]string, error) {
	rows, err := read(v, func(view view) ([]row, error) { return view.rows(ino, kindXattr) })
	names := make([]string, len(rows))
	for i, r := range rows {
		names[i] = r.key[prefixSize:]
	}
	return names, err
}

// SetXattr sets an extended attribute. Its flags are those of setxattr.
func (v *Volume) SetXattr(request Request, ino Ino, name, value string, flags uint32) error {
	return v.changeXattr(request, ino, name, rowValue{value: value}, flags)
}

// RemoveXattr removes an extended attribute.
func (v *Volume) RemoveXattr(request Request, ino Ino, name string) error {
	return v.changeXattr(request, ino, name, rowValue{deleted: true}, unix.XATTR_REPLACE)
}

func (v *Volume) changeXattr(request Request, ino Ino, name string, to rowValue, flags uint32) error {
	_, err := v.update(request, func(t *tx) error {
		a, err := t.attr(ino)
		if err != nil {
			return err
		}
		key := xattrKey(ino, name)
		old, exists, err := t.get(key)
		var growth int64
		switch {
		case err != nil:
			return err
		case exists && flags&unix.XATTR_CREATE != 0:
			return syscall.EEXIST
		case !exists && flags&unix.XATTR_REPLACE != 0:
			return syscall.ENODATA
		case exists:
			growth = -xattrCost(name, old)
		}
		if !to.deleted {
			growth += xattrCost(name, to.value)
		}
		if a.xattrBytes += growth; a.xattrBytes > maxXattrBytes {
			return syscall.ENOSPC
		}
		t.bytes += growth
		t.pending = append(t.pending, row{key, to})
		t.note(&a)
		return nil
	})
	return err
}
