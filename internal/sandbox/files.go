package sandbox

import (
	"io"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

var fileTypes = map[uint32]string{
	syscall.S_IFREG: "file", syscall.S_IFDIR: "dir", syscall.S_IFLNK: "symlink", syscall.S_IFIFO: "fifo",
	syscall.S_IFSOCK: "socket", syscall.S_IFCHR: "char", syscall.S_IFBLK: "block",
}

// ListFiles lists a directory by name, or describes a file.
func (m *Manager) ListFiles(tenant string, r ref.Ref, name string) ([]client.File, error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, err
	}
	defer st.close()
	n, err := st.walk(name)
	if err != nil {
		return nil, err
	}
	if !n.isDir() {
		return []client.File{describeFile(path.Base(name), n.attr)}, nil
	}
	attrs := map[string]store.Attr{}
	if n.volume != nil {
		if err := n.volume.List(n.attr.Ino, func(name string, attr store.Attr) bool { attrs[name] = attr; return true }); err != nil {
			return nil, err
		}
	}
	files := make([]client.File, 0, len(attrs))
	for name, attr := range attrs {
		file := describeFile(name, attr)
		if attr.Mode&syscall.S_IFMT == syscall.S_IFLNK {
			if file.Target, err = n.volume.Readlink(attr.Ino); err != nil {
				return nil, err
			}
		}
		files = append(files, file)
	}
	for _, name := range routeChildren(st.settings.Routes, n.path) {
		if _, stored := attrs[name]; !stored {
			files = append(files, client.File{Name: name, Type: fileTypes[syscall.S_IFDIR], Mode: 0o755, ModTime: st.info.Created})
		}
	}
	slices.SortFunc(files, func(a, b client.File) int { return strings.Compare(a.Name, b.Name) })
	return files, nil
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

// ReadFile opens a regular file. The caller calls done when it has read it.
func (m *Manager) ReadFile(tenant string, r ref.Ref, name string) (content *io.SectionReader, done func(), err error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, nil, err
	}
	n, err := st.walk(name)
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
