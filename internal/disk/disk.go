// Package disk is the one way that stored data reaches the local filesystem.
// It makes the steps that durability depends on explicit.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Dir is a directory of the home.
type Dir struct {
	device Device
	space  *space
	path   string
	// floor is the free space that writes to its files must leave.
	floor int64
}

// At returns a directory of the host.
func At(path string) Dir { return On(nil, path) }

// On returns a directory of a device, or of the host if that is nil.
func On(device Device, path string) Dir {
	if device == nil {
		device = host{}
	}
	return Dir{device: device, space: &space{device: device, dir: path}, path: path}
}

// Path returns the path of an entry.
func (d Dir) Path(name string) string { return filepath.Join(d.path, name) }

// Sub returns a subdirectory, which it makes if it is missing. Its name is durable.
func (d Dir) Sub(name string) (Dir, error) {
	sub := d
	sub.path = d.Path(name)
	if err := d.device.Mkdir(sub.path); err != nil && !errors.Is(err, fs.ErrExist) {
		return sub, err
	}
	return sub, d.Sync() // Also if it exists: the process that made it may have died before this.
}

// Create makes a file that must not exist. Its name is durable after Sync.
func (d Dir) Create(name string) (*File, error) { return d.open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL) }

// Open opens an existing file for reading and writing.
func (d Dir) Open(name string) (*File, error) { return d.open(name, os.O_RDWR) }

func (d Dir) open(name string, flags int) (*File, error) {
	handle, err := d.device.Open(d.Path(name), flags)
	if d.mayRetry(err) {
		handle, err = d.device.Open(d.Path(name), flags)
	}
	if err != nil {
		return nil, err
	}
	return &File{Handle: handle, dir: d, name: name}, nil
}

// ReadFile returns the content of a small file.
func (d Dir) ReadFile(name string) ([]byte, error) {
	size, _, err := d.Stat(name)
	if err != nil {
		return nil, err
	}
	file, err := d.open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	content := make([]byte, size)
	_, err = file.ReadAt(content, 0)
	return content, errors.Join(err, file.Close())
}

// Names lists the directory in sorted order.
func (d Dir) Names() ([]string, error) { return d.device.List(d.path) }

// Stat returns the length of a file and when it was last written.
func (d Dir) Stat(name string) (size int64, modified time.Time, err error) {
	return d.device.Stat(d.Path(name))
}

// Size returns the length of a file, or zero if there is none.
func (d Dir) Size(name string) (int64, error) {
	size, _, err := d.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return size, err
}

// Remove deletes a file if it exists.
func (d Dir) Remove(name string) error {
	if err := d.device.Remove(d.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Rename gives a file another name, in place of any that has it. That is durable after Sync.
func (d Dir) Rename(from, to string) error { return d.Move(from, d, to) }

// Move is Rename into another directory of the same filesystem.
func (d Dir) Move(from string, into Dir, to string) error {
	return d.device.Rename(d.Path(from), into.Path(to))
}

// Sync makes the directory's names durable.
func (d Dir) Sync() error { return d.device.SyncDir(d.path) }

// SyncFile makes a file that an earlier process wrote durable, with its name.
func (d Dir) SyncFile(name string) error {
	file, err := d.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), d.Sync())
}

// TemporarySuffix marks a file that has yet to take its place, as in Publish.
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
	if err := d.Rename(temporary, name); err != nil {
		return err
	}
	return d.Sync()
}
