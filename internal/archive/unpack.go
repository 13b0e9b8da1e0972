package archive

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// Unpacked says what Unpack did.
type Unpacked struct {
	Entries int
	// Lost counts the files' privileges, and the devices and extended attributes that this user, or this filesystem, cannot have.
	Lost int
}

// RefuseLink fails if a destination is a symbolic link, with or without a slash after it.
func RefuseLink(destination string) error {
	if info, err := os.Lstat(path.Clean(destination)); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return throughLink(destination)
	}
	return nil
}

func throughLink(hostPath string) error {
	return fault.Usage.Errorf("%.300q is a symbolic link, and nothing is written through one; remove it, or choose another destination", hostPath)
}

// Unpack writes a tree into a directory of the host, which it makes if need be.
// Nothing there changes until the whole tree has arrived and is known to fit.
func Unpack(destination string, tree Source) (result Unpacked, err error) {
	if err := RefuseLink(destination); err != nil {
		return result, err
	}
	u := &unpacker{destination: destination, stage: ".loam-" + rand.Text(), dirs: map[string]bool{Top: true}, buffer: make([]byte, bufferBytes)}
	_, err = os.Lstat(destination)
	u.fresh = errors.Is(err, fs.ErrNotExist)
	if err = os.MkdirAll(destination, 0o777); err == nil {
		u.root, err = os.OpenRoot(destination)
	}
	if err != nil {
		return result, u.failed(Top, err)
	}
	defer u.root.Close()
	if err := u.root.Mkdir(u.stage, 0o700); err != nil {
		return result, u.failed(Top, err)
	}
	if err = tree(func(e *Entry) error { return u.failed(e.Name, u.add(e)) }); err == nil {
		err = u.move()
	}
	if err = errors.Join(err, u.root.RemoveAll(u.stage)); err == nil {
		return u.Unpacked, u.finishDirectories()
	}
	if u.fresh {
		_ = os.Remove(destination) // It stays if anything got there.
	}
	return result, err
}

// unpacker builds a tree in a private directory of the destination, and then moves it into place.
type unpacker struct {
	Unpacked
	destination, stage string
	root               *os.Root
	fresh              bool
	buffer             []byte
	// dirs has the staged directories, and says which of them the destination has already.
	dirs  map[string]bool
	moves []string
	// described are the directories whose attributes are set last.
	described []Entry
}

func (u *unpacker) failed(name string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && fault.KindOf(err) == fault.Other {
		return fmt.Errorf("cannot write %.300q: %w; choose another destination", path.Join(u.destination, name), errno)
	}
	return err
}

// admit checks a name against the destination, and stages the directories above it.
func (u *unpacker) admit(name string, fileType uint32) (existing bool, err error) {
	if err := u.mkdir(path.Dir(name)); err != nil || !u.dirs[path.Dir(name)] {
		return false, err
	}
	switch info, err := u.root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return false, err
	case info.Mode().Type() == fs.ModeSymlink && fileType != syscall.S_IFLNK:
		return false, throughLink(path.Join(u.destination, name))
	case info.IsDir() != (fileType == syscall.S_IFDIR):
		return false, fault.Conflict.Errorf("%.300q is in the way, since a file cannot replace a directory nor the reverse; remove it, or choose another destination", path.Join(u.destination, name))
	case info.IsDir():
		return true, nil
	}
	u.moves = append(u.moves, name)
	return false, u.inParent(name, func(file string) error { return unix.Access(path.Dir(file), unix.W_OK) })
}

// mkdir fails where an earlier entry is, so no path leads through a staged link.
func (u *unpacker) mkdir(name string) (err error) {
	if _, staged := u.dirs[name]; staged {
		return nil
	}
	if u.dirs[name], err = u.admit(name, syscall.S_IFDIR); err != nil {
		return err
	}
	return u.root.Mkdir(path.Join(u.stage, name), 0o755)
}

func (u *unpacker) add(e *Entry) error {
	u.Entries++
	staged := path.Join(u.stage, e.Name)
	if e.IsDir() {
		if e.Name != Top || u.fresh {
			u.described = append(u.described, *e)
		}
		return u.mkdir(e.Name)
	}
	fileType := e.Type()
	if e.LinkTo != "" {
		info, err := u.root.Lstat(path.Join(u.stage, e.LinkTo))
		if errors.Is(err, fs.ErrNotExist) { // Its first name was a device that could not be made.
			u.Lost++
			return nil
		} else if err == nil && info.Mode().Type() == fs.ModeSymlink {
			fileType = syscall.S_IFLNK
		}
	}
	moves := len(u.moves)
	if _, err := u.admit(e.Name, fileType); err != nil {
		return err
	}
	if e.LinkTo != "" {
		return u.root.Link(path.Join(u.stage, e.LinkTo), staged)
	}
	return u.inParent(staged, func(file string) error {
		err := u.create(file, e)
		if errors.Is(err, syscall.EPERM) && (fileType == syscall.S_IFCHR || fileType == syscall.S_IFBLK) {
			u.Lost, u.moves = u.Lost+1, u.moves[:moves]
			return nil
		} else if err != nil {
			return err
		}
		u.dropPrivileges(e)
		return u.describe(file, e)
	})
}

// dropPrivileges keeps a program that an agent wrote from running with the rights of whoever exported it.
func (u *unpacker) dropPrivileges(e *Entry) {
	const setID, capabilities = syscall.S_ISUID | syscall.S_ISGID, "security.capability"
	if _, capable := e.Xattrs[capabilities]; capable || e.Mode&setID != 0 {
		e.Mode, u.Lost = e.Mode&^setID, u.Lost+1
		delete(e.Xattrs, capabilities)
	}
}

// inParent gives use a short path to a name, whose directory was reached without leaving the destination.
func (u *unpacker) inParent(name string, use func(file string) error) error {
	dir, err := u.root.OpenFile(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(pathOf(dir) + "/" + path.Base(name))
}

func (u *unpacker) create(name string, e *Entry) error {
	if e.Type() == syscall.S_IFLNK {
		return unix.Symlink(e.Target, name)
	} else if e.Type() != syscall.S_IFREG {
		return unix.Mknod(name, e.Type()|0o600, int(e.Device))
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for i := 0; err == nil && i < len(e.Data); i++ {
		_, err = io.CopyBuffer(io.NewOffsetWriter(file, e.Data[i].Offset), io.LimitReader(e.Content, e.Data[i].Length), u.buffer)
	}
	if err == nil && total(e.Data) < e.Size {
		err = file.Truncate(e.Size)
	}
	return errors.Join(err, file.Close())
}

// describe sets the mode after the attributes, which need write access.
func (u *unpacker) describe(file string, e *Entry) error {
	if os.Geteuid() == 0 && (e.UID != 0 || e.GID != 0) {
		if err := unix.Lchown(file, int(e.UID), int(e.GID)); err != nil {
			return err
		}
	}
	for name, value := range e.Xattrs {
		// A volume holds larger attributes than ext4, which then says that it has no space.
		switch err := unix.Lsetxattr(file, name, []byte(value), 0); err {
		case nil:
		case unix.ENOTSUP, unix.EPERM, unix.ENOSPC, unix.E2BIG, unix.ERANGE:
			u.Lost++
		default:
			return err
		}
	}
	if e.Type() != syscall.S_IFLNK {
		if err := unix.Chmod(file, e.Mode&0o7777); err != nil {
			return err
		}
	}
	times := []unix.Timespec{{Sec: e.Atime.Unix(), Nsec: int64(e.Atime.Nanosecond())}, {Sec: e.Mtime.Unix(), Nsec: int64(e.Mtime.Nanosecond())}}
	return unix.UtimesNanoAt(unix.AT_FDCWD, file, times, unix.AT_SYMLINK_NOFOLLOW)
}

func (u *unpacker) move() error {
	for _, name := range u.moves {
		if err := u.root.Rename(path.Join(u.stage, name), name); err != nil {
			return u.failed(name, err)
		}
	}
	return nil
}

// finishDirectories goes upwards, since a mode may close a directory. It works
// through descriptors, because others can reach the directories by now.
func (u *unpacker) finishDirectories() error {
	slices.SortStableFunc(u.described, func(a, b Entry) int { return depth(b.Name) - depth(a.Name) })
	for _, e := range u.described {
		dir, err := u.root.OpenFile(e.Name, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err == nil {
			err = errors.Join(u.describe(pathOf(dir)+"/", &e), dir.Close())
		}
		if err != nil {
			return u.failed(e.Name, err)
		}
	}
	return nil
}

func depth(name string) int {
	if name == Top {
		return 0
	}
	return 1 + strings.Count(name, "/")
}
