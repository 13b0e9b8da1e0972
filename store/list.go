package store

import "syscall"

// DirEntry is one name of a directory.
type DirEntry struct {
	Name string
	// Cookie is where a listing goes on after this entry.
	Cookie uint64
	// Attr has only the inode number and the type, unless attributes were asked for.
	Attr
}

// Entries returns about limit entries that follow a cookie. A name that exists
// throughout a listing appears in it exactly once.
func (v *Volume) Entries(dir Ino, after uint64, limit int, withAttrs bool) ([]DirEntry, error) {
	for {
		entries, err := read(v, func(view view) ([]DirEntry, error) { return view.entries(dir, after, limit) })
		if err != nil || !withAttrs || len(entries) == 0 {
			return entries, err
		}
		// One by one, since each may need a node from the disk, and a query that misses starts again.
		found := entries[:0]
		for _, entry := range entries {
			after = entry.Cookie
			if entry.Attr, err = v.Stat(entry.Ino); err == nil {
				found = append(found, entry)
			} else if err != syscall.ESTALE { //nolint:errorlint // A wrapped one is from the host's disk.
				return nil, err
			}
		}
		if len(found) > 0 {
			return found, nil
		}
	}
}

func (v *view) entries(dir Ino, after uint64, limit int) (entries []DirEntry, err error) {
	err = v.scan(numberedKey(dir, kindEntry, after+1, ""), prefixKey(dir, kindEntry+1), func(key, value string) bool {
		cookie, name := splitNumbered(key)
		// Names whose hashes collide stay in one batch.
		if len(entries) >= limit && cookie != entries[len(entries)-1].Cookie {
			return false
		}
		c := decodeChild(value)
		entries = append(entries, DirEntry{name, cookie, Attr{Ino: c.ino, Mode: c.fileType}})
		return true
	})
	return entries, err
}

// List visits a directory's entries in no particular order, until visit returns false.
func (v *Volume) List(dir Ino, visit func(name string, a Attr) bool) error {
	const batch = 256
	for after := uint64(FirstCookie); ; {
		entries, err := v.Entries(dir, after, batch, true)
		if err != nil || len(entries) == 0 {
			return err
		}
		for _, entry := range entries {
			if !visit(entry.Name, entry.Attr) {
				return nil
			}
			after = entry.Cookie
		}
	}
}

// Parent returns the directory above one, or the directory itself if there is none.
func (v *Volume) Parent(dir Ino) (Ino, error) {
	at, err := read(v, func(view view) (Place, error) { return view.parent(dir) })
	if at.Dir == 0 {
		return dir, err
	}
	return at.Dir, err
}
