package disk

import (
	"fmt"
	"io/fs"
	"syscall"
)

// File is an open file of the home.
type File struct {
	Handle
	dir  Dir
	name string
	// syncFailure is kept because the kernel reports lost pages only once.
	syncFailure error
}

// WriteAt fails with ENOSPC rather than go below its directory's floor.
func (f *File) WriteAt(data []byte, offset int64) (int, error) {
	space := f.dir.space
	if f.dir.floor > 0 && space.room()-int64(len(data)) < f.dir.floor {
		return 0, &fs.PathError{Op: "write", Path: f.dir.Path(f.name), Err: syscall.ENOSPC}
	}
	written, err := f.Handle.WriteAt(data, offset)
	if f.dir.mayRetry(err) {
		written, err = f.Handle.WriteAt(data, offset)
	}
	space.estimate.Add(-int64(written))
	return written, err
}

// Sync makes the content durable. After one failure it fails for good. Calls
// must not overlap with each other or with Close.
func (f *File) Sync() error {
	if f.syncFailure == nil {
		if err := f.Handle.Sync(); err != nil {
			f.syncFailure = fmt.Errorf("sync %s: %w", f.dir.Path(f.name), err)
		}
	}
	return f.syncFailure
}
