package fs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/store"
)

// forever is how long the kernel may cache, in seconds. A restore says what to forget.
const forever = 10 * 365 * 24 * 60 * 60

func shown(stored, owner uint32) uint32 {
	if stored == store.Owner {
		return owner
	}
	return stored
}

func stored(shown, owner uint32) uint32 {
	if shown == owner {
		return store.Owner
	}
	return shown
}

func (c *Conn) present(a *store.Attr) fuse.Attr {
	size, allocated := a.Size, a.Allocated
	if a.IsDir() {
		size, allocated = blockSize, blockSize
	}
	return fuse.Attr{
		Ino: uint64(a.Ino), Size: uint64(size), Blocks: blocks(allocated) * (blockSize / 512),
		Atime: uint64(a.Atime.Sec), Mtime: uint64(a.Mtime.Sec), Ctime: uint64(a.Ctime.Sec),
		Atimensec: a.Atime.Nsec, Mtimensec: a.Mtime.Nsec, Ctimensec: a.Ctime.Nsec,
		Mode: a.Mode, Nlink: a.Links, Rdev: a.Device,
		Owner: fuse.Owner{Uid: shown(a.UID, c.config.UID), Gid: shown(a.GID, c.config.GID)},
		// Programs size their buffers by this, and each write is a round trip.
		Blksize: 64 << 10,
	}
}

// introduce fills in an entry, which the kernel counts as one more reference.
func (c *Conn) introduce(out *fuse.EntryOut, a *store.Attr) error {
	if err := c.session.remember(a.Ino); err != nil {
		return err
	}
	*out = fuse.EntryOut{NodeId: uint64(a.Ino), EntryValid: forever, AttrValid: forever, Attr: c.present(a)}
	return nil
}

func (r *request) replyEntry(ino store.Ino) error {
	a, err := r.volume.Stat(ino)
	if err != nil {
		return err
	}
	return r.introduce(output[fuse.EntryOut](r), &a)
}

func (r *request) getAttr() error {
	a, err := r.volume.Stat(r.ino())
	*output[fuse.AttrOut](r) = fuse.AttrOut{AttrValid: forever, Attr: r.present(&a)}
	return err
}

var settable = [...]struct {
	valid uint32
	field store.Field
}{
	{fuse.FATTR_MODE, store.SetMode}, {fuse.FATTR_UID, store.SetUID}, {fuse.FATTR_GID, store.SetGID},
	{fuse.FATTR_SIZE, store.SetSize}, {fuse.FATTR_ATIME, store.SetAtime}, {fuse.FATTR_MTIME, store.SetMtime},
	{fuse.FATTR_KILL_SUIDGID, store.DropPrivileges},
}

func (r *request) setAttr() error {
	in, _ := input[fuse.SetAttrIn](r)
	var fields store.Field
	for _, s := range settable {
		if in.Valid&s.valid != 0 {
			fields |= s.field
		}
	}
	// The kernel asks for no field when a write, a fallocate or chown(-1, -1) should only drop the set-id bits.
	if fields == 0 {
		fields = store.DropPrivileges
	}
	to := store.Attr{
		Mode: in.Mode, UID: stored(in.Uid, r.config.UID), GID: stored(in.Gid, r.config.GID), Size: int64(in.Size),
		Atime: store.Time{Sec: int64(in.Atime), Nsec: in.Atimensec},
		Mtime: store.Time{Sec: int64(in.Mtime), Nsec: in.Mtimensec},
	}
	// The kernel's clock is coarse, and could set a time before that of the last write.
	now := store.TimeOf(time.Now())
	if in.Valid&fuse.FATTR_ATIME_NOW != 0 {
		to.Atime = now
	}
	if in.Valid&fuse.FATTR_MTIME_NOW != 0 {
		to.Mtime = now
	}
	if err := r.volume.SetAttr(r.change(), r.ino(), fields, to); err != nil {
		return err
	}
	return r.getAttr()
}
