package fill

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/store"
)

// blockBytes is how much of a file is compared, and if it differs written, at once.
const blockBytes = 256 << 10

// The kernel could not hand a larger extended attribute to a program.
const maxXattrName, maxXattrValue = 255, 64 << 10

// A node is a name of the volume on its way to being equal to an entry. Only what differs is written.
type node struct {
	*Filler
	store.Attr // As it was found. Of a new inode, only the number.
	at         store.Place
	entry      *archive.Entry
	changed    bool
}

func (n *node) update() error {
	reusable, err := n.reusable()
	if err == nil && !reusable {
		err = n.replace()
	}
	if err == nil && n.entry.Type() == syscall.S_IFREG {
		err = n.updateContent()
	}
	if err == nil {
		err = n.updateXattrs(reusable)
	}
	if err != nil {
		return err
	}
	e := n.entry
	want := store.Attr{Mode: e.Mode & 0o7777, Size: e.Size, Atime: store.TimeOf(e.Atime), Mtime: store.TimeOf(e.Mtime)}
	fields := store.SetMode | store.SetAtime | store.SetMtime
	if e.Type() == syscall.S_IFLNK {
		want.Mode = 0o777
	} else if e.Type() == syscall.S_IFREG {
		fields |= store.SetSize
	}
	// The time of access is no difference: reading the source moves it.
	if !n.changed && n.Mode&0o7777 == want.Mode && n.Mtime == want.Mtime && (fields&store.SetSize == 0 || n.Size == want.Size) {
		if n.Links > 1 {
			n.claimed[n.Ino] = true
		}
		return nil
	}
	if err := n.own(); err != nil {
		return err
	}
	return n.volume.SetAttr(daemon, n.Ino, fields, want)
}

func (n *node) reusable() (bool, error) {
	e := n.entry
	if n.Ino == 0 || n.Type() != e.Type() || uint64(n.Device) != e.Device || n.claimed[n.Ino] && !e.IsDir() {
		return false, nil
	}
	if e.Type() != syscall.S_IFLNK {
		return true, nil
	}
	target, err := n.volume.Readlink(n.Ino)
	return target == e.Target, err
}

func (n *node) replace() error {
	if err := n.remove(n.at, n.Attr); err != nil {
		return err
	}
	e := n.entry
	ino, err := n.volume.Create(daemon, n.at, store.NewInode{Mode: e.Type(), UID: store.Owner, GID: store.Owner, Target: e.Target, Device: uint32(e.Device)})
	n.Attr, n.changed = store.Attr{Ino: ino}, true
	return err
}

// own comes before every change. A file that has other names leaves them the old inode, as it would under tar.
func (n *node) own() error {
	if n.changed = true; n.IsDir() || n.Links < 2 {
		return nil
	}
	old := n.Attr
	err := n.replace()
	for offset := int64(0); err == nil && old.Type() == syscall.S_IFREG && offset < old.Size; {
		var copied int64
		copied, err = n.volume.CopyRange(daemon, old.Ino, offset, n.Ino, offset, old.Size-offset)
		offset, n.Size = offset+copied, old.Size
	}
	if err != nil {
		return err
	}
	return n.updateXattrs(false)
}

func (n *node) updateContent() error {
	if n.incoming == nil {
		n.incoming, n.held = make([]byte, blockBytes), make([]byte, blockBytes)
	}
	var offset int64
	for _, x := range n.entry.Data {
		if err := n.updateHole(offset, x.Offset); err != nil {
			return err
		}
		for offset = x.Offset; offset < x.End(); {
			block := n.incoming[:min(blockBytes, x.End()-offset)]
			if _, err := io.ReadFull(n.entry.Content, block); err != nil {
				return err
			}
			if err := n.updateBlock(offset, block); err != nil {
				return err
			}
			offset += int64(len(block))
		}
	}
	return n.updateHole(offset, n.entry.Size)
}

func (n *node) updateBlock(offset int64, block []byte) error {
	if offset+int64(len(block)) <= n.Size {
		// What cannot be read is written again.
		held := n.held[:len(block)]
		if _, err := n.volume.ReadAt(n.Ino, held, offset); err == nil && bytes.Equal(held, block) {
			return nil
		}
	}
	if err := n.own(); err != nil {
		return err
	}
	return n.volume.Write(daemon, n.Ino, offset, block, 0)
}

func (n *node) updateHole(start, end int64) error {
	if start == end || start >= n.Size {
		return nil
	}
	data, err := n.volume.Seek(n.Ino, start, unix.SEEK_DATA)
	if errors.Is(err, syscall.ENXIO) || err == nil && data >= end {
		return nil
	} else if err == nil {
		err = n.own()
	}
	if err != nil {
		return err
	}
	return n.volume.Fallocate(daemon, n.Ino, start, end-start, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE)
}

// updateXattrs leaves a directory those that the entry lacks, as it leaves its names.
func (n *node) updateXattrs(mayHaveSome bool) (err error) {
	var have map[string]string
	if mayHaveSome {
		if have, err = xattrsOf(n.volume, n.Ino); err != nil {
			return err
		}
	}
	var differing []string
	for name, value := range n.entry.Xattrs {
		if old, ok := have[name]; !ok || old != value {
			differing = append(differing, name)
		}
	}
	for name := range have {
		if _, wanted := n.entry.Xattrs[name]; !wanted && !n.IsDir() {
			differing = append(differing, name)
		}
	}
	if len(differing) == 0 {
		return nil
	}
	ino := n.Ino
	if err := n.own(); err != nil || n.Ino != ino { // A new inode has them already.
		return err
	}
	for _, name := range slices.Sorted(slices.Values(differing)) {
		if value, wanted := n.entry.Xattrs[name]; !wanted {
			err = n.volume.RemoveXattr(daemon, n.Ino, name)
		} else if name == "" || len(name) > maxXattrName || strings.ContainsRune(name, 0) || len(value) > maxXattrValue {
			err = syscall.EINVAL
		} else {
			err = n.volume.SetXattr(daemon, n.Ino, name, value, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
