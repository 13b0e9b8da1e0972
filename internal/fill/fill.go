// Package fill puts files into a volume that is not mounted. Everything belongs to
// the symbolic owner, and no symbolic link is followed inside the volume.
package fill

import (
	"archive/tar"
	"bytes"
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
	"github.com/loamfs/loam/store"
)

const (
	// copyBytes is also the size of a run of zeros that becomes a hole.
	copyBytes   = 256 << 10
	xattrPrefix = "SCHILY.xattr."
)

var fileTypes = map[byte]uint32{
	tar.TypeReg: syscall.S_IFREG, tar.TypeGNUSparse: syscall.S_IFREG, tar.TypeCont: syscall.S_IFREG,
	tar.TypeDir: syscall.S_IFDIR, tar.TypeSymlink: syscall.S_IFLNK, tar.TypeFifo: syscall.S_IFIFO,
	tar.TypeChar: syscall.S_IFCHR, tar.TypeBlock: syscall.S_IFBLK,
}

var (
	daemon store.Request
	zeros  [copyBytes]byte
)

// Content writes one file.
func Content(volume *store.Volume, at string, content []byte, mode uint32) error {
	header := &tar.Header{Typeflag: tar.TypeReg, Mode: int64(mode), ModTime: time.Now()}
	return newFiller(volume, at).add(header, bytes.NewReader(content))
}

// filler adds entries below one path. A tar header describes an entry whatever its source.
type filler struct {
	volume *store.Volume
	top    string
	buffer []byte
	// dirTimes are set last, since adding to a directory moves its time.
	dirTimes map[store.Ino]time.Time
}

func newFiller(volume *store.Volume, top string) *filler {
	return &filler{volume: volume, top: top, buffer: make([]byte, copyBytes+bytes.MinRead), dirTimes: map[store.Ino]time.Time{}}
}

// place makes the directories above a name. The Name is empty for the volume's root.
func (f *filler) place(name string) (store.Place, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return store.Place{}, fault.Usage.Errorf("%q leads out of the directory being filled", name)
	}
	above, base := path.Split(path.Join("/", f.top, name))
	dir, err := f.volume.MkdirAll(above)
	if errors.Is(err, syscall.ENOTDIR) {
		err = fault.Usage.Errorf("its path goes through a file or a symbolic link")
	}
	return store.Place{Dir: dir, Name: base}, err
}

func (f *filler) add(header *tar.Header, content io.Reader) error {
	at, err := f.place(header.Name)
	if err == nil {
		err = f.addAt(at, header, content)
	}
	if errors.Is(err, syscall.EDQUOT) {
		err = fault.Refused.Errorf("it does not fit in the route's quota")
	}
	if err != nil && header.Name != "" {
		return fmt.Errorf("entry %q: %w", header.Name, err)
	}
	return err
}

func (f *filler) addAt(at store.Place, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeLink {
		return f.link(at, header.Linkname)
	}
	fileType, known := fileTypes[header.Typeflag]
	if !known {
		return fault.Usage.Errorf("it has the unknown type %q", header.Typeflag)
	}
	ino, err := f.makeWay(at, fileType == syscall.S_IFDIR)
	if err == nil && ino == 0 {
		ino, err = f.volume.Create(daemon, at, store.NewInode{
			Mode: fileType, UID: store.Owner, GID: store.Owner, Target: header.Linkname,
			Device: uint32(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))),
		})
	}
	if err != nil {
		return err
	}
	fields := store.SetMode | store.SetAtime | store.SetMtime
	a := store.Attr{Mode: uint32(header.Mode) & 0o7777, Atime: store.TimeOf(header.ModTime), Mtime: store.TimeOf(header.ModTime)}
	switch fileType {
	case syscall.S_IFREG:
		fields |= store.SetSize
		a.Size, err = f.copy(ino, content)
	case syscall.S_IFLNK:
		a.Mode = 0o777
	case syscall.S_IFDIR:
		f.dirTimes[ino] = header.ModTime
	}
	for record, value := range header.PAXRecords {
		// Nothing would enforce an access control list.
		if name, ok := strings.CutPrefix(record, xattrPrefix); ok && err == nil && !strings.HasPrefix(name, "system.") {
			err = f.volume.SetXattr(daemon, ino, name, value, 0)
		}
	}
	if err != nil {
		return err
	}
	return f.volume.SetAttr(daemon, ino, fields, a)
}

// makeWay removes a file at a name, as a later entry replaces an earlier one. It returns a directory that can stay.
func (f *filler) makeWay(at store.Place, forDir bool) (store.Ino, error) {
	existing, err := store.Attr{Ino: store.Root, Mode: syscall.S_IFDIR}, error(nil)
	if at.Name != "" {
		existing, err = f.volume.Lookup(daemon, at)
	}
	switch {
	case errors.Is(err, syscall.ENOENT):
		return 0, nil
	case err != nil:
		return 0, err
	case !existing.IsDir():
		return 0, f.volume.Unlink(daemon, at)
	case !forDir:
		return 0, fault.Usage.Errorf("a directory is there already: give the file's own path")
	}
	return existing.Ino, nil
}

func (f *filler) link(at store.Place, to string) error {
	source, err := f.place(to)
	if err != nil || source == at {
		return err
	}
	a, err := f.volume.Lookup(daemon, source)
	if errors.Is(err, syscall.ENOENT) || a.IsDir() {
		return fault.Usage.Errorf("it is a hard link to %q, which is not a file before it", to)
	}
	if err == nil {
		_, err = f.makeWay(at, false)
	}
	if err != nil {
		return err
	}
	return f.volume.Link(daemon, a.Ino, at)
}

func (f *filler) copy(ino store.Ino, content io.Reader) (size int64, err error) {
	for {
		block := bytes.NewBuffer(f.buffer[:0])
		length, err := io.CopyN(block, content, copyBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if !bytes.Equal(block.Bytes(), zeros[:]) {
			if err := f.volume.Write(daemon, ino, size, block.Bytes(), 0); err != nil {
				return 0, err
			}
		}
		if size += length; length < copyBytes {
			return size, nil
		}
	}
}

func (f *filler) finish() error {
	for ino, modified := range f.dirTimes {
		if err := f.volume.SetAttr(daemon, ino, store.SetMtime, store.Attr{Mtime: store.TimeOf(modified)}); err != nil {
			return err
		}
	}
	return nil
}
