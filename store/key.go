package store

import (
	"encoding/binary"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/loamfs/loam/internal/wire"
)

// kind is the byte after the inode number in a key. Numbers in keys are eight
// bytes, big-endian, so that everything about one inode lies together and in order.
type kind byte

const (
	kindAttr   kind = iota // -> attributes
	kindTarget             // -> a symbolic link's target
	kindXattr              // name -> value
	kindParent             // directory, name -> nothing
	kindEntry              // cookie, name -> inode number, type
	kindExtent             // end offset -> bytes, or a part of a chunk

	// These belong to inode 0, which is the volume itself.
	kindOrphan   // inode number -> linkable, superseded, or nothing
	kindExcluded // directory, name -> nothing
	kindPatterns // -> the patterns by which kindExcluded was indexed
)

const (
	volumeIno  Ino = 0
	prefixSize     = 8 + 1
	// linkable marks an orphan that was made without a name, and may yet get one.
	linkable = "l"
	// superseded marks an orphan whose edited copy has taken its names, so that nobody may begin to change it.
	superseded = "s"
)

func appendPrefix(out []byte, ino Ino, k kind) []byte {
	return append(binary.BigEndian.AppendUint64(out, uint64(ino)), byte(k))
}

func prefixKey(ino Ino, k kind) string {
	var buffer [prefixSize]byte
	return string(appendPrefix(buffer[:0], ino, k))
}

func numberedKey(ino Ino, k kind, number uint64, name string) string {
	var buffer [prefixSize + 8 + 47]byte
	return string(append(binary.BigEndian.AppendUint64(appendPrefix(buffer[:0], ino, k), number), name...))
}

func splitKey(key string) (Ino, kind) {
	var prefix [prefixSize]byte
	copy(prefix[:], key)
	return Ino(binary.BigEndian.Uint64(prefix[:])), kind(prefix[8])
}

// splitNumbered returns what numberedKey put after the prefix.
func splitNumbered(key string) (number uint64, name string) {
	in := wire.Reader{Rest: key}
	in.Take(prefixSize)
	return in.Fixed(8), in.Rest
}

// FirstCookie is below the cookie of every name, and leaves room for "." and "..".
const FirstCookie = 2

// cookieOf orders a directory by a hash of the name, as ext4 does. A listing can
// then go on from a number alone, whatever was added or removed meanwhile.
func cookieOf(name string) uint64 { return xxhash.Sum64String(name)>>2 + FirstCookie + 1 }

func entryKey(dir Ino, name string) string { return numberedKey(dir, kindEntry, cookieOf(name), name) }

func xattrKey(ino Ino, name string) string { return prefixKey(ino, kindXattr) + name }

func orphanKey(ino Ino) string { return numberedKey(volumeIno, kindOrphan, uint64(ino), "") }

// Place is a name in a directory.
type Place struct {
	Dir  Ino
	Name string
}

func (p Place) key(ino Ino, k kind) string { return numberedKey(ino, k, uint64(p.Dir), p.Name) }

func placeOf(key string) Place {
	dir, name := splitNumbered(key)
	return Place{Ino(dir), name}
}

// child is what a directory entry points to. The zero child is no entry.
type child struct {
	ino      Ino
	fileType uint32
}

func (c child) exists() bool { return c.ino != 0 }
func (c child) isDir() bool  { return c.fileType == syscall.S_IFDIR }

func (a *Attr) child() child { return child{a.Ino, a.Type()} }

func (c child) encode() string {
	var buffer [binary.MaxVarintLen64 + 1]byte
	return string(append(binary.AppendUvarint(buffer[:0], uint64(c.ino)), byte(c.fileType>>12)))
}

func decodeChild(value string) child {
	in := wire.Reader{Rest: value}
	return child{Ino(in.Uvarint()), uint32(in.Fixed(1)) << 12}
}
