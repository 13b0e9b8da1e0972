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

// Output is a file of a sandbox, frozen.
type Output struct {
	User  string
	Path  string      // As it was asked for, from the root.
	Route string      // The path of the route that holds it.
	State store.State // A volume that holds the file alone, at /content.
}

// Freeze calls use with a file as it is at this instant. The sandbox cannot be removed until use returns.
func (m *Manager) Freeze(tenant string, r ref.Ref, name string, use func(Output) error) error {
	st, err := m.open(tenant, r)
	if err != nil {
		return err
	}
	defer st.close()
	output := Output{User: st.info.User, Path: path.Clean(st.absolute(name))}
	n, err := st.walk(name)
	if err != nil {
		return err
	}
	if err := n.checkRegular(fault.Refused); err != nil {
		return err
	}
	if asked, _, _ := st.settings.Routes.Find(output.Path); asked.Path != n.route.Path {
		return fault.Refused.Errorf("%q is a link out of its route; name the file that it points to, %q", output.Path, n.path)
	}
	for _, pattern := range n.route.Exclude {
		if excluded, _ := path.Match(pattern, path.Base(n.path)); excluded {
			return fault.Refused.Errorf("the policy excludes %q (%q) from everything that is kept; give the file another name", n.path, pattern)
		}
	}
	output.Route = n.route.Path
	if output.State, err = st.extract(n); err != nil {
		return err
	}
	return use(output)
}
