package fs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/store"
)

// openDirExternal is answered so that the kernel caches no listing.
func (r *request) openDirExternal() error {
	dir, err := r.external.nodes.entry(r.ino())
	if err != nil {
		return err
	}
	output[fuse.OpenOut](r).Fh = r.number()
	return r.session.open(r.number(), inoOf(dir.Key), syscall.O_RDONLY)
}

func (r *request) releaseDirExternal() error {
	in, _ := input[fuse.ReleaseIn](r)
	r.external.listings.Invalidate(in.Fh)
	dir, err := r.external.nodes.entry(r.ino())
	r.external.nodes.closeDir(in.Fh, inoOf(dir.Key))
	return err
}

func (r *request) listExternal(ctx context.Context) error {
	in, _ := input[fuse.ReadIn](r)
	dir, err := r.external.nodes.entry(r.ino())
	if err != nil {
		return err
	}
	entries, err := r.external.entriesAfter(ctx, in.Fh, dir.Key, store.Ino(in.Offset))
	if err != nil {
		return err
	}
	plus, size := r.header.Opcode == opReadDirPlus, int(min(in.Size, maxTransfer))
	out := fuse.NewDirEntryList(r.out[r.replied:][:size], in.Offset)
	// Room is checked first, since an entry counts as a reference of the kernel.
	fits := func(name string) bool { return len(out.Bytes())+smallestEntryPlus+len(name) <= size }
	add := func(name string, cookie store.Ino, attr fuse.Attr) *fuse.EntryOut {
		entry := fuse.DirEntry{Name: name, Off: uint64(cookie), Ino: attr.Ino, Mode: attr.Mode}
		if plus {
			return out.AddDirLookupEntry(entry)
		}
		out.AddDirEntry(entry)
		return nil
	}
	if in.Offset < 1 {
		add(".", 1, r.presentExternal(dir))
	}
	if parent, _ := external.Split(dir.Key); in.Offset < 2 {
		add("..", 2, r.presentExternal(objects.Item{Key: parent}))
	}
	for i, entry := range entries {
		_, name := external.Split(entry.Key)
		if !fits(name) {
			break
		}
		id, err := r.external.nodes.add(entry, plus)
		if err != nil && i == 0 {
			return err
		} else if err != nil {
			break // The next request starts here, and gets the error.
		}
		described := r.entryOut(id, entry)
		if slot := add(name, id, described.Attr); slot != nil {
			*slot = described
		}
	}
	r.replied += len(out.Bytes())
	return nil
}

func (e *externalConn) entriesAfter(ctx context.Context, handle uint64, dir string, cookie store.Ino) ([]objects.Item, error) {
	var last objects.Item
	if cookie >= firstNode {
		var err error
		last, err = e.nodes.entry(cookie)
		if parent, _ := external.Split(last.Key); err != nil || parent != dir {
			return nil, syscall.EINVAL // A seek to an offset that this directory never gave.
		}
	}
	listing, _ := e.listings.SetIfAbsent(handle, e.tree.List(dir))
	return listing.After(ctx, last.Key)
}
