package disk

import (
	"errors"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

// host is the real filesystem.
type host struct{}

func (host) Open(path string, flags int) (Handle, error) {
	// os.OpenFile would spend four more system calls on a poller that files cannot use.
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return hostFile{os.NewFile(uintptr(fd), path), fd}, nil
}

func (host) Mkdir(path string) error      { return os.Mkdir(path, 0o700) }
func (host) Rename(from, to string) error { return os.Rename(from, to) }
func (host) Remove(path string) error     { return os.Remove(path) }

func (host) List(path string) ([]string, error) {
	entries, err := os.ReadDir(path)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (host) Stat(path string) (int64, time.Time, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, time.Time{}, err
	}
	return info.Size(), info.ModTime(), nil
}

func (host) SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (host) Free(path string) (int64, error) {
	var space unix.Statfs_t
	err := unix.Statfs(path, &space)
	return int64(space.Bavail) * space.Bsize, err
}

type hostFile struct {
	*os.File
	fd int
}

func (f hostFile) Sync() error { return unix.Fdatasync(f.fd) }

func (f hostFile) Advise(advice Advice, offset, length int64) {
	switch advice {
	case WillSync:
		_ = unix.SyncFileRange(f.fd, offset, length, unix.SYNC_FILE_RANGE_WRITE)
	case WontRead:
		_ = unix.Fadvise(f.fd, offset, length, unix.FADV_DONTNEED)
	}
}

func (f hostFile) Map(length int64) (Mapping, error) {
	memory, err := unix.Mmap(f.fd, 0, int(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return &hostMapping{f, memory}, err
}

type hostMapping struct {
	file   hostFile
	memory []byte
}

func (m *hostMapping) WriteAt(data []byte, offset int64) (written int, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		// A full or failing disk raises SIGBUS. The system call says which it is.
		if recover() != nil {
			written, err = m.file.WriteAt(data, offset)
		}
	}()
	return copy(m.memory[offset:][:len(data)], data), nil
}

func (m *hostMapping) Close() error { return unix.Munmap(m.memory) }
