// Package disk is the one way that stored data reaches the local filesystem.
// It makes the steps that durability depends on explicit.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// Dir is a directory of the home.
type Dir string

// Path returns the path of an entry.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Sub returns a subdirectory, which it makes durably if it is missing.
func (d Dir) Sub(name string) (Dir, error) {
	sub := Dir(d.Path(name))
	err := os.Mkdir(string(sub), 0o700)
	if errors.Is(err, fs.ErrExist) {
		return sub, nil
	}
	if err != nil {
		return "", err
	}
	return sub, d.Sync()
}

// Create makes a file that must not exist. Its name is durable after Sync.
func (d Dir) Create(name string) (*File, error) {
	return d.open(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
}

// Open opens an existing file for reading and writing.
func (d Dir) Open(name string) (*File, error) { return d.open(name, unix.O_RDWR) }

func (d Dir) open(name string, flags int) (*File, error) {
	// os.OpenFile would spend four more system calls on a poller that files cannot use.
	path := d.Path(name)
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &File{File: os.NewFile(uintptr(fd), path), fd: fd}, nil
}

// Names lists the directory in sorted order.
func (d Dir) Names() ([]string, error) {
	entries, err := os.ReadDir(string(d))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// Size returns the length of a file, or zero if there is none.
func (d Dir) Size(name string) (int64, error) {
	info, err := os.Stat(d.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Remove deletes a file if it exists.
func (d Dir) Remove(name string) error {
	if err := os.Remove(d.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sync makes the directory's names durable.
func (d Dir) Sync() error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// SyncFile makes a file that an earlier process wrote durable, with its name.
func (d Dir) SyncFile(name string) error {
	file, err := d.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), d.Sync())
}

// TemporarySuffix marks a file that Publish has not finished.
const TemporarySuffix = ".new"

// Publish durably makes a file that is either whole or absent.
func (d Dir) Publish(name string, content []byte) error {
	temporary := name + TemporarySuffix
	if err := d.Remove(temporary); err != nil {
		return err
	}
	file, err := d.Create(temporary)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, 0)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(d.Path(temporary), d.Path(name)); err != nil {
		return err
	}
	return d.Sync()
}

// Lock takes the exclusive lock of a file, and waits a little for a process
// that is on its way out. Closing the file releases it.
func (d Dir) Lock(name string, patience time.Duration) (*File, error) {
	file, err := d.open(name, unix.O_RDWR|unix.O_CREAT)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err = unix.Flock(file.fd, unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			_ = file.Close()
			return nil, fault.Conflict.Errorf("another process holds %s: stop it first: %w", d.Path(name), err)
		}
	}
}

// File is an open file of the home.
type File struct {
	*os.File
	fd int
	// syncFailure is kept because the kernel reports lost pages only once.
	syncFailure error
}

// Sync makes the content durable. After one failure it fails for good. Calls
// must not overlap with each other or with Close.
func (f *File) Sync() error {
	if f.syncFailure == nil {
		if err := unix.Fdatasync(f.fd); err != nil {
			f.syncFailure = fmt.Errorf("sync %s: %w", f.Name(), err)
		}
	}
	return f.syncFailure
}

// Uncache lets the kernel drop a synced range from memory.
func (f *File) Uncache(offset, length int64) {
	_ = unix.Fadvise(f.fd, offset, length, unix.FADV_DONTNEED) // It is only advice.
}

// StartWriteback asks the kernel to begin writing a range, so that a later Sync has less to wait for.
func (f *File) StartWriteback(offset, length int64) {
	_ = unix.SyncFileRange(f.fd, offset, length, unix.SYNC_FILE_RANGE_WRITE) // Sync reports any failure.
}
