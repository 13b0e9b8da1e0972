package fs

import (
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/store"
)

// The least room that an entry takes in a listing, without and with its attributes.
const (
	smallestEntry     = 32
	smallestEntryPlus = smallestEntry + int(unsafe.Sizeof(fuse.EntryOut{}))
)

func (r *request) readDir() error     { return r.list(false) }
func (r *request) readDirPlus() error { return r.list(true) }

// list needs no handle: the offset is the cookie of the last entry sent.
func (r *request) list(plus bool) error {
	in, _ := input[fuse.ReadIn](r)
	room, smallest := int(min(in.Size, maxTransfer)), smallestEntry
	if plus {
		smallest = smallestEntryPlus
	}
	out := fuse.NewDirEntryList(r.out[r.replied:][:room], in.Offset)
	add := func(name string, cookie uint64, a *store.Attr) (*fuse.EntryOut, bool) {
		entry := fuse.DirEntry{Name: name, Off: cookie, Ino: uint64(a.Ino), Mode: a.Mode}
		if !plus {
			return nil, out.AddDirEntry(entry)
		}
		slot := out.AddDirLookupEntry(entry)
		return slot, slot != nil
	}
	fits := true
	if in.Offset < 1 {
		_, fits = add(".", 1, &store.Attr{Ino: r.ino(), Mode: syscall.S_IFDIR})
	}
	if fits && in.Offset < store.FirstCookie {
		parent, err := r.volume.Parent(r.ino())
		if err != nil {
			return err
		}
		_, fits = add("..", store.FirstCookie, &store.Attr{Ino: parent, Mode: syscall.S_IFDIR})
	}
	entries, err := r.volume.Entries(r.ino(), max(in.Offset, store.FirstCookie), max(1, room/smallest), plus)
	for i := 0; fits && i < len(entries); i++ {
		var slot *fuse.EntryOut
		if slot, fits = add(entries[i].Name, entries[i].Cookie, &entries[i].Attr); slot != nil {
			_ = r.introduce(slot, &entries[i].Attr) // An entry without attributes is valid too.
		}
	}
	r.replied += len(out.Bytes())
	return err
}
