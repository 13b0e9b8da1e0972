package sandbox

import (
	"cmp"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

// A cursor is the cookie of the last entry that was listed.
const cursorBase = 36

var fileTypes = map[uint32]string{
	syscall.S_IFREG: "file", syscall.S_IFDIR: "dir", syscall.S_IFLNK: "symlink", syscall.S_IFIFO: "fifo",
	syscall.S_IFSOCK: "socket", syscall.S_IFCHR: "char", syscall.S_IFBLK: "block",
}

// ListFiles lists the part of a directory that follows a cursor, or describes a file.
func (m *Manager) ListFiles(tenant string, r ref.Ref, name, cursor string, limit int) (page client.FilePage, err error) {
	after, err := strconv.ParseUint(cmp.Or(cursor, "0"), cursorBase, 63)
	if err != nil {
		return page, fault.Usage.Errorf("invalid cursor %.40q; give the next of an earlier reply", cursor)
	}
	st, err := m.open(tenant, r)
	if err != nil {
		return page, err
	}
	defer st.close()
	n, err := st.walk(name)
	if err != nil {
		return page, err
	}
	if !n.isDir() {
		return client.FilePage{Type: fileTypes[n.attr.Type()], Files: []client.File{describeFile(path.Base(name), n.attr)}}, nil
	}
	page = client.FilePage{Type: fileTypes[syscall.S_IFDIR], Files: []client.File{}}
	if n.volume != nil {
		err = n.list(&page, max(after, store.FirstCookie), limit)
	}
	for _, name := range routeChildren(st.settings.Routes, n.path) {
		if cursor == "" && !n.has(name) {
			page.Files = append(page.Files, describeFile(name, st.bareDir(name).attr))
		}
	}
	slices.SortFunc(page.Files, func(a, b client.File) int { return strings.Compare(a.Name, b.Name) })
	return page, err
}

func (n node) has(name string) bool {
	if n.volume == nil {
		return false
	}
	_, err := n.volume.Lookup(store.Request{}, store.Place{Dir: n.attr.Ino, Name: name})
	return err == nil
}

func (n node) list(page *client.FilePage, after uint64, limit int) error {
	entries, err := n.volume.Entries(n.attr.Ino, after, limit, true)
	if err != nil || len(entries) == 0 {
		return err
	}
	for _, entry := range entries {
		file, err := describeEntry(n.volume, entry.Name, entry.Attr)
		if err != nil {
			return err
		}
		page.Files, after = append(page.Files, file), entry.Cookie
	}
	more, err := n.volume.Entries(n.attr.Ino, after, 1, false)
	if page.Truncated = len(more) > 0; page.Truncated {
		page.Next = strconv.FormatUint(after, cursorBase)
	}
	return err
}

// describeEntry is describeFile with a link's target.
func describeEntry(volume *store.Volume, name string, attr store.Attr) (file client.File, err error) {
	if file = describeFile(name, attr); attr.Type() == syscall.S_IFLNK {
		file.Target, err = volume.Readlink(attr.Ino)
	}
	return file, err
}

func describeFile(name string, attr store.Attr) client.File {
	file := client.File{Name: name, Type: fileTypes[attr.Mode&syscall.S_IFMT], Mode: attr.Mode &^ syscall.S_IFMT, Size: attr.Size, ModTime: attr.Mtime.Time()}
	if !utf8.ValidString(name) {
		file.RawName = []byte(name)
	}
	// A file's time can be set beyond the years that JSON's dates can spell.
	if year := file.ModTime.Year(); year < 0 || year > 9999 {
		file.ModTime = store.Time{}.Time()
	}
	return file
}

// ReadFile opens a regular file as it is at this instant. The caller calls done when it has read it.
func (m *Manager) ReadFile(tenant string, r ref.Ref, name string) (content *io.SectionReader, done func(), err error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, nil, err
	}
	n, err := st.walk(name)
	if err == nil {
		n, err = n.steady()
	}
	if err == nil {
		err = n.checkRegular(fault.Usage)
	}
	if err != nil {
		st.close()
		return nil, nil, err
	}
	return n.volume.Reader(n.attr), st.close, nil
}

func (n node) checkRegular(kind fault.Kind) error {
	if format := n.attr.Mode & syscall.S_IFMT; format != syscall.S_IFREG {
		return kind.Errorf("%q is a %s; name a regular file", n.path, fileTypes[format])
	}
	return nil
}
