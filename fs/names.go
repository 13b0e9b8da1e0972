package fs

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/store"
)

func (r *request) lookup() error {
	_, payload := input[fuse.InHeader](r)
	a, err := r.volume.Lookup(store.Request{Thread: r.header.Pid}, r.place(payload))
	if err == syscall.ENOENT { //nolint:errorlint // A wrapped one is from the host's disk.
		output[fuse.EntryOut](r).EntryValid = forever // Without a node id, the absence is cached.
		return nil
	}
	if err != nil {
		return err
	}
	return r.introduce(output[fuse.EntryOut](r), &a)
}

func (r *request) forget() error {
	in, _ := input[fuse.ForgetIn](r)
	r.forgetOne(r.ino(), in.Nlookup)
	return errNoReply
}

func (r *request) batchForget() error {
	type batch struct {
		fuse.InHeader
		count, _ uint32
	}
	type forgotten struct{ ino, references uint64 }
	in, payload := input[batch](r)
	for _, f := range unsafe.Slice(as[forgotten](payload), min(int(in.count), len(payload)/int(unsafe.Sizeof(forgotten{})))) {
		r.forgetOne(store.Ino(f.ino), f.references)
	}
	return errNoReply
}

func (r *request) forgetOne(ino store.Ino, references uint64) {
	if r.external != nil {
		r.external.nodes.forget(ino, references)
		return
	}
	if !r.session.forget(ino, references) {
		return
	}
	if err := r.volume.Reclaim(ino); err != nil {
		r.pool.log.Warn("an unlinked file stays until the unmount", "mount", r.config.MountPoint, "inode", ino, "error", err)
	}
}

func (r *request) readlink() error {
	target, err := r.volume.Readlink(r.ino())
	r.write(target)
	return err
}

func (r *request) newInode(mode uint32) store.NewInode {
	return store.NewInode{Mode: mode, UID: stored(r.header.Uid, r.config.UID), GID: stored(r.header.Gid, r.config.GID)}
}

func (r *request) make(payload []byte, spec store.NewInode) error {
	ino, err := r.volume.Create(r.change(), r.place(payload), spec)
	if err != nil {
		return err
	}
	return r.replyEntry(ino)
}

func (r *request) symlink() error {
	_, payload := input[fuse.InHeader](r)
	spec := r.newInode(syscall.S_IFLNK | 0o777)
	_, rest := cutName(payload)
	spec.Target, _ = cutName(rest)
	return r.make(payload, spec)
}

func (r *request) mknod() error {
	in, payload := input[fuse.MknodIn](r)
	spec := r.newInode(in.Mode)
	spec.Device = in.Rdev
	return r.make(payload, spec)
}

func (r *request) mkdir() error {
	in, payload := input[fuse.MkdirIn](r)
	return r.make(payload, r.newInode(syscall.S_IFDIR|in.Mode&^syscall.S_IFMT))
}

func (r *request) create() error {
	in, payload := input[fuse.CreateIn](r)
	ino, err := r.volume.Create(r.change(), r.place(payload), r.newInode(syscall.S_IFREG|in.Mode&^syscall.S_IFMT))
	if errors.Is(err, syscall.EEXIST) && in.Flags&syscall.O_EXCL == 0 {
		return syscall.ESTALE // A restore brought the name back. The kernel looks again, and opens it.
	}
	if err != nil {
		return err
	}
	return r.replyCreated(ino, in.Flags)
}

func (r *request) createUnnamed() error {
	in, _ := input[fuse.CreateIn](r)
	ino, err := r.volume.CreateUnnamed(r.change(), r.ino(), r.newInode(syscall.S_IFREG|in.Mode&^syscall.S_IFMT))
	if err != nil {
		return err
	}
	return r.replyCreated(ino, in.Flags)
}

func (r *request) replyCreated(ino store.Ino, flags uint32) error {
	if err := r.replyEntry(ino); err != nil {
		return err
	}
	return r.replyOpen(ino, flags)
}

func (r *request) link() error {
	in, payload := input[fuse.LinkIn](r)
	if err := r.volume.Link(r.change(), store.Ino(in.Oldnodeid), r.place(payload)); err != nil {
		return err
	}
	return r.replyEntry(store.Ino(in.Oldnodeid))
}

func (r *request) unlink() error {
	_, payload := input[fuse.InHeader](r)
	return r.volume.Unlink(r.change(), r.place(payload))
}

func (r *request) rmdir() error {
	_, payload := input[fuse.InHeader](r)
	return r.volume.Rmdir(r.change(), r.place(payload))
}

func (r *request) rename() error {
	type plainRename struct {
		fuse.InHeader
		newDir uint64
	}
	in, payload := input[plainRename](r)
	return r.move(payload, in.newDir, 0)
}

func (r *request) renameWithFlags() error {
	in, payload := input[fuse.RenameIn](r)
	return r.move(payload, in.Newdir, in.Flags)
}

func (r *request) move(names []byte, newDir uint64, flags uint32) error {
	oldName, rest := cutName(names)
	newName, _ := cutName(rest)
	return r.volume.Rename(r.change(), store.Place{Dir: r.ino(), Name: oldName}, store.Place{Dir: store.Ino(newDir), Name: newName}, flags)
}
