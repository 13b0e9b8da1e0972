package store

import (
	"encoding/binary"
	"syscall"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

// Ino is an inode number. A volume never gives one to a second file.
type Ino uint64

// Root is the number of the top directory.
const Root Ino = 1

// Owner, as a user or group id, stands for whoever the volume is mounted for.
// No file can really have this id, since chown reads it as "leave as is".
const Owner = ^uint32(0)

// Time is a timestamp with the full range that utimensat accepts.
type Time struct {
	Sec  int64
	Nsec uint32
}

// TimeOf converts a time.
func TimeOf(t time.Time) Time { return Time{t.Unix(), uint32(t.Nanosecond())} }

// Time converts back.
func (t Time) Time() time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

// Attr is an inode's attributes.
type Attr struct {
	Ino Ino
	// Birth tells apart files that got the same number in sibling forks.
	Birth                         uint64
	Mode, UID, GID, Links, Device uint32
	// Size is a file's or a link target's length, or a directory's number of entries.
	Size int64
	// Allocated is the part of a file that is not a hole.
	Allocated           int64
	Atime, Mtime, Ctime Time
	xattrBytes          int64
}

// Type returns the S_IFMT bits.
func (a *Attr) Type() uint32 { return a.Mode & syscall.S_IFMT }

// IsDir reports whether the inode is a directory.
func (a *Attr) IsDir() bool { return a.Type() == syscall.S_IFDIR }

// cost is what the inode counts against a quota of bytes.
func (a *Attr) cost() int64 {
	if a.Type() == syscall.S_IFLNK {
		return a.Size + a.xattrBytes
	}
	return a.Allocated + a.xattrBytes
}

// dropPrivileges clears set-user-id, and set-group-id where it grants a privilege.
func (a *Attr) dropPrivileges() {
	if a.IsDir() {
		return
	}
	a.Mode &^= syscall.S_ISUID
	if a.Mode&syscall.S_IXGRP != 0 {
		a.Mode &^= syscall.S_ISGID
	}
}

func (a *Attr) encode() string {
	var buffer [128]byte
	out := binary.BigEndian.AppendUint64(buffer[:0], a.Birth)
	// Adding one makes the symbolic owner the shortest id.
	for _, field := range [...]uint32{a.Mode, a.UID + 1, a.GID + 1, a.Links, a.Device} {
		out = binary.AppendUvarint(out, uint64(field))
	}
	for _, field := range [...]int64{a.Size, a.Allocated, a.xattrBytes} {
		out = binary.AppendUvarint(out, uint64(field))
	}
	for _, t := range [...]Time{a.Atime, a.Mtime, a.Ctime} {
		out = binary.AppendUvarint(binary.AppendVarint(out, t.Sec), uint64(t.Nsec))
	}
	return string(out)
}

func decodeAttr(ino Ino, value string) (Attr, error) {
	in := wire.Reader{Rest: value}
	a := Attr{Ino: ino, Birth: in.Fixed(8)}
	a.Mode, a.UID, a.GID = uint32(in.Uvarint()), uint32(in.Uvarint())-1, uint32(in.Uvarint())-1
	a.Links, a.Device = uint32(in.Uvarint()), uint32(in.Uvarint())
	a.Size, a.Allocated, a.xattrBytes = int64(in.Uvarint()), int64(in.Uvarint()), int64(in.Uvarint())
	a.Atime = Time{in.Varint(), uint32(in.Uvarint())}
	a.Mtime = Time{in.Varint(), uint32(in.Uvarint())}
	a.Ctime = Time{in.Varint(), uint32(in.Uvarint())}
	if !in.Done() {
		return Attr{}, fault.Damaged.Errorf("the attributes of inode %d are malformed", ino)
	}
	return a, nil
}

// Exists reports whether the attributes are those of an inode.
func (a Attr) Exists() bool { return a.Ino != 0 }

// asDirectory returns the inode number of a directory, and zero for anything else.
func (a *Attr) asDirectory() Ino {
	if !a.IsDir() {
		return 0
	}
	return a.Ino
}
