package fs

import (
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/store"
)

func (r *request) open() error {
	in, _ := input[fuse.OpenIn](r)
	truncates := in.Flags&syscall.O_TRUNC != 0
	if r.config.ReadOnly && (truncates || in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY) {
		return syscall.EROFS
	}
	if truncates || in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		if err := r.volume.BeginOpen(r.header.Pid, r.ino()); err != nil {
			return err
		}
		defer r.volume.EndOpen(r.ino())
	}
	if truncates {
		fields := store.SetSize
		if in.Mode&fuse.OPEN_KILL_SUIDGID != 0 { // go-fuse's name for the second flags field.
			fields |= store.DropPrivileges
		}
		if err := r.volume.SetAttr(r.change(), r.ino(), fields, store.Attr{}); err != nil {
			return err
		}
	}
	r.volume.NoteOpen(r.ino())
	return r.replyOpen(r.ino(), in.Flags)
}

func (r *request) replyOpen(ino store.Ino, flags uint32) error {
	*output[fuse.OpenOut](r) = fuse.OpenOut{Fh: r.number(), OpenFlags: fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}
	return r.session.open(r.number(), ino, flags&syscall.O_ACCMODE)
}

func (r *request) release() error {
	in, _ := input[fuse.ReleaseIn](r)
	r.session.release(in.Fh)
	return nil
}

func (r *request) read() error {
	in, _ := input[fuse.ReadIn](r)
	length, err := r.volume.ReadAt(r.ino(), r.out[r.replied:][:min(in.Size, maxTransfer)], int64(in.Offset))
	r.replied += length
	return err
}

func (r *request) writeData() error {
	in, data := input[fuse.WriteIn](r)
	var fields store.Field
	if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 {
		fields = store.DropPrivileges
	}
	output[fuse.WriteOut](r).Size = uint32(len(data))
	if err := r.volume.Write(r.change(), r.ino(), int64(in.Offset), data, fields); err != nil {
		return err
	}
	// After a buffered write the kernel sends FSYNC for O_SYNC, but not after a direct one.
	if in.Flags&syscall.O_DIRECT != 0 && in.Flags&syscall.O_DSYNC != 0 {
		return r.volume.Sync()
	}
	return nil
}

func (r *request) fallocate() error {
	in, _ := input[fuse.FallocateIn](r)
	return r.volume.Fallocate(r.change(), r.ino(), int64(in.Offset), int64(in.Length), in.Mode)
}

func (r *request) seek() error {
	in, _ := input[fuse.LseekIn](r)
	offset, err := r.volume.Seek(r.ino(), int64(in.Offset), int(in.Whence))
	output[fuse.LseekOut](r).Offset = uint64(offset)
	return err
}

func (r *request) copyRange() error {
	in, _ := input[fuse.CopyFileRangeIn](r)
	const longest = math.MaxInt32 &^ (blockSize - 1) // What the reply and the system call can report.
	copied, err := r.volume.CopyRange(r.change(), r.ino(), int64(in.OffIn), store.Ino(in.NodeIdOut), int64(in.OffOut), int64(min(in.Len, longest)))
	output[fuse.WriteOut](r).Size = uint32(copied)
	return err
}

func (r *request) fsync() error { return r.volume.Sync() }
