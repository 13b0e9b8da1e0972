// Package archive carries trees of files as streams of entries, and turns those
// into tar streams and directories of the host, and back. It reaches the host
// with the rights of the process that calls it.
package archive

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// Top is the name of the entry that all others are below.
const Top = "."

// maxPath is the kernel's limit. It bounds nesting too.
const maxPath = 4095

// Entry is one name of a tree.
type Entry struct {
	// Name is a clean, relative path.
	Name string
	// LinkTo makes the entry a hard link to an earlier one. No field below counts then.
	LinkTo       string
	Mode         uint32 // With the file type.
	UID, GID     uint32
	Atime, Mtime time.Time
	Xattrs       map[string]string
	Target       string // Of a symbolic link.
	Device       uint64
	Size         int64
	// Data has the parts of a regular file that are not holes, in order. Content
	// gives their bytes one after another, until the entry's visit returns.
	Data    []Extent
	Content io.Reader
}

// Extent is a range of a file.
type Extent struct{ Offset, Length int64 }

// End returns the offset just past the extent.
func (x Extent) End() int64 { return x.Offset + x.Length }

// Type returns the S_IFMT bits.
func (e *Entry) Type() uint32 { return e.Mode & syscall.S_IFMT }

// IsDir reports whether the entry is a directory.
func (e *Entry) IsDir() bool { return e.Type() == syscall.S_IFDIR }

// Source visits the entries of a tree, and stops at the first error.
type Source func(visit func(*Entry) error) error

// Whole returns the data of a file that has no holes.
func Whole(size int64) []Extent {
	if size == 0 {
		return nil
	}
	return []Extent{{0, size}}
}

func total(data []Extent) (length int64) {
	for _, x := range data {
		length += x.Length
	}
	return length
}

// SetContent sets Data and Content from a file of e.Size bytes, whose seek knows SEEK_DATA and SEEK_HOLE.
func (e *Entry) SetContent(file io.ReaderAt, seek func(offset int64, whence int) (int64, error)) error {
	var parts []io.Reader
	for offset := int64(0); offset < e.Size; {
		start, err := seek(offset, unix.SEEK_DATA)
		if errors.Is(err, syscall.ENXIO) || err == nil && start >= e.Size {
			break
		}
		if err == nil {
			offset, err = seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		x := Extent{start, min(offset, e.Size) - start}
		e.Data, parts = append(e.Data, x), append(parts, io.NewSectionReader(file, x.Offset, x.Length))
	}
	e.Content = io.MultiReader(parts...)
	return nil
}

// Failed names the entry in an error.
func (e *Entry) Failed(err error) error {
	if err == nil || e.Name == Top {
		return err
	}
	return fmt.Errorf("entry %.300q: %w", e.Name, err)
}

func cleanName(name string) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", fault.Usage.Errorf("the archive's %.300q leads out of the target; make the archive with relative names and no \"..\"", name)
	}
	name = path.Clean(name)
	return name, checkLength(name)
}

func checkLength(name string) error {
	if len(name) > maxPath {
		return fault.Usage.Errorf("the path that begins %.100q is longer than the %d bytes that one may have; shorten it", name, maxPath)
	}
	return nil
}

// travels leaves out access control lists, which nothing would enforce, labels that
// mean something only on one host, and the attributes of other systems than Linux.
func travels(xattr string) bool {
	space, _, _ := strings.Cut(xattr, ".")
	return space == "user" || space == "trusted" || space == "security" && xattr != "security.selinux"
}
