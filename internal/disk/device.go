package disk

import (
	"io"
	"time"
)

// Device is the filesystem under a home. Tests put a simulated one in the host's place.
// Only Handle.Sync and SyncDir make anything durable.
type Device interface {
	// Open takes the flags of open(2).
	Open(path string, flags int) (Handle, error)
	Mkdir(path string) error
	Rename(from, to string) error
	Remove(path string) error
	// List returns a directory's names in sorted order.
	List(path string) ([]string, error)
	Stat(path string) (size int64, modified time.Time, err error)
	SyncDir(path string) error
	// Free returns how many more bytes can be written.
	Free(path string) (int64, error)
}

// Handle is an open file of a Device.
type Handle interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
	// Map returns a way to overwrite the file's first bytes that needs no system call.
	Map(length int64) (Mapping, error)
	// Advise cannot fail, since Sync reports whatever went wrong.
	Advise(advice Advice, offset, length int64)
}

// Mapping writes to a file, as WriteAt on its Handle would.
type Mapping interface {
	io.WriterAt
	io.Closer
}

// Advice says what will happen to a range of a file.
type Advice int

const (
	// WillSync starts writing it out, so that Sync has less to wait for.
	WillSync Advice = iota
	// WontRead lets the kernel drop what is synced of it from memory.
	WontRead
)
