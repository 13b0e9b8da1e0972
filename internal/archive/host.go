package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

const (
	// So many files are opened at once, and so much of each is asked of the disk before its turn.
	openTogether = 32
	readAhead    = 1 << 20
)

// Open returns a host's directory as a tar stream, or its file as it is. The caller closes it.
func Open(hostPath string) (io.ReadCloser, error) {
	info, err := os.Stat(hostPath)
	if err == nil && info.IsDir() {
		return pipe(func(w io.Writer) error { return Write(w, FromHost(hostPath), true) }), nil
	}
	file, err := os.Open(hostPath)
	if err != nil {
		return nil, cannotRead(hostPath, err)
	}
	return file, nil
}

func cannotRead(hostPath string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fault.NotFound.Errorf("%.300q does not exist on the host; check the path", hostPath)
	}
	return fmt.Errorf("cannot read %.300q: %w; make it readable, or move it away", hostPath, causeOf(err))
}

// causeOf strips the paths from an error of the host, since they may be those of descriptors.
func causeOf(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// FromHost reads a file or a directory of the host. It follows no symbolic link below it, not even one swapped in meanwhile.
func FromHost(hostPath string) Source {
	return func(visit func(*Entry) error) error {
		top, err := os.OpenFile(hostPath, unix.O_PATH, 0)
		if err != nil {
			return cannotRead(hostPath, err)
		}
		found := &hostFile{Entry: Entry{Name: Top}}
		found.err = errors.Join(found.open(top), top.Close())
		defer found.close()
		return (&hostWalk{hostPath, visit, map[fileID]string{}}).file(found)
	}
}

type fileID struct{ device, ino uint64 }

type hostWalk struct {
	top   string
	visit func(*Entry) error
	// firstNames finds the earlier name of a hard link.
	firstNames map[fileID]string
}

// hostFile is an entry whose content, or list of names, is ready to be read.
type hostFile struct {
	Entry
	id     fileID
	linked bool
	file   *os.File // Of a directory or a regular file.
	err    error
}

func (w *hostWalk) file(f *hostFile) error {
	if f.err != nil {
		return cannotRead(path.Join(w.top, f.Name), f.err)
	}
	if first, seen := w.firstNames[f.id]; seen {
		f.Entry = Entry{Name: f.Name, LinkTo: first, Mode: f.Mode, Atime: f.Mtime, Mtime: f.Mtime}
	} else if f.linked {
		w.firstNames[f.id] = f.Name
	}
	if err := w.visit(&f.Entry); err != nil || !f.IsDir() {
		return err
	}
	names, err := f.file.Readdirnames(0)
	if err != nil {
		return cannotRead(path.Join(w.top, f.Name), err)
	}
	slices.Sort(names)
	for batch := range slices.Chunk(names, openTogether) {
		if err := w.children(f, batch); err != nil {
			return err
		}
	}
	return nil
}

func (w *hostWalk) children(dir *hostFile, names []string) (err error) {
	files := make([]hostFile, len(names))
	var opening sync.WaitGroup
	for i, name := range names {
		files[i].Name = path.Join(dir.Name, name)
		opening.Go(func() { files[i].err = files[i].openIn(dir.file, name) })
	}
	opening.Wait()
	for i := range files {
		if err == nil {
			err = w.file(&files[i])
		}
		files[i].close()
	}
	return err
}

func (f *hostFile) openIn(dir *os.File, name string) error {
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	handle := os.NewFile(uintptr(fd), name)
	defer handle.Close()
	return f.open(handle)
}

// pathOf names a descriptor for the calls that take none.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// open describes the file behind an O_PATH handle, so that a device or a FIFO is never really opened.
func (f *hostFile) open(handle *os.File) (err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(handle.Fd()), &stat); err != nil {
		return err
	}
	f.Mode, f.UID, f.GID, f.Device = stat.Mode, stat.Uid, stat.Gid, stat.Rdev
	f.Atime, f.Mtime = time.Unix(stat.Atim.Unix()), time.Unix(stat.Mtim.Unix())
	f.id, f.linked = fileID{stat.Dev, stat.Ino}, stat.Nlink > 1 && !f.IsDir()
	if f.Xattrs, err = hostXattrs(pathOf(handle)); err != nil {
		return err
	}
	if f.Type() == syscall.S_IFLNK {
		f.Target, err = sized(func(buffer []byte) (int, error) { return unix.Readlinkat(int(handle.Fd()), "", buffer) }, unix.PathMax)
	}
	if !f.IsDir() && f.Type() != syscall.S_IFREG {
		return err
	}
	fd, err := unix.Open(pathOf(handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if f.file = os.NewFile(uintptr(fd), f.Name); f.IsDir() {
		return nil
	}
	_ = unix.Fadvise(fd, 0, readAhead, unix.FADV_WILLNEED) // Only a hint.
	f.Size = stat.Size
	return f.SetContent(f.file, f.file.Seek)
}

func (f *hostFile) close() {
	if f.file != nil {
		_ = f.file.Close() // It was only read.
	}
}

func hostXattrs(file string) (map[string]string, error) {
	size, err := unix.Listxattr(file, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	const most = 64 << 10 // The kernel's limit, for a list and for a value.
	list, err := sized(func(buffer []byte) (int, error) { return unix.Listxattr(file, buffer) }, most)
	xattrs := map[string]string{}
	for name := range strings.SplitSeq(list, "\x00") {
		if err == nil && name != "" && travels(name) {
			xattrs[name], err = sized(func(buffer []byte) (int, error) { return unix.Getxattr(file, name, buffer) }, most)
		}
	}
	return xattrs, err
}

func sized(read func([]byte) (int, error), most int) (string, error) {
	buffer := make([]byte, most)
	n, err := read(buffer)
	return string(buffer[:max(n, 0)]), err
}
