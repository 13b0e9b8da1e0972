package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

// unfinished starts the name of a file that is not yet an object.
const unfinished = ".unfinished-"

// directory keeps each object as a file. It creates by link(2), which is atomic on shared filesystems too.
type directory string

// OpenDirectory returns the store in a directory, which must exist.
func OpenDirectory(path string) (Store, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return nil, fault.NotFound.Errorf("%s is not a directory: create it first", path)
	}
	return directory(filepath.Clean(path)), nil
}

func (d directory) URL(name string) string { return "file://" + d.path(name) }

func (d directory) path(name string) string { return filepath.Join(string(d), name) }

// on runs an operation on an object's file, and names the object in its error.
func (d directory) on(ctx context.Context, name string, operation func(path string) error) error {
	if err := errors.Join(ctx.Err(), checkName(name)); err != nil {
		return err
	}
	err := operation(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		if _, gone := os.Stat(string(d)); gone != nil {
			return fault.Unreachable.Errorf("%s cannot be reached: %v", d.URL(""), gone)
		}
		err = ErrMissing
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.URL(name), err)
	}
	return nil
}

func (d directory) Create(ctx context.Context, name string, content []byte) error {
	return d.write(ctx, name, content, func(written, target string) error {
		err := os.Link(written, target)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		existing, err := readWhole(target)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !bytes.Equal(existing, content) {
			return ErrExists
		}
		return err
	})
}

func (d directory) Put(ctx context.Context, name string, content []byte) error {
	return d.write(ctx, name, content, os.Rename)
}

// write makes content durable under a temporary name, and has publish give it its own.
func (d directory) write(ctx context.Context, name string, content []byte, publish func(written, target string) error) error {
	return d.on(ctx, name, func(target string) (err error) {
		if err := checkSize(int64(len(content))); err != nil {
			return err
		}
		parent := disk.At(string(d))
		for _, part := range strings.Split(name, "/")[:strings.Count(name, "/")] {
			if parent, err = parent.Sub(part); err != nil {
				return err
			}
		}
		file, err := os.CreateTemp(parent.Path(""), unfinished)
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		_, err = file.Write(content)
		if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
		if err := publish(file.Name(), target); err != nil {
			return err
		}
		return parent.Sync()
	})
}

func (d directory) Get(ctx context.Context, name string) (content []byte, err error) {
	err = d.on(ctx, name, func(path string) error {
		content, err = readWhole(path)
		return err
	})
	return content, err
}

func readWhole(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err == nil {
		err = checkSize(info.Size())
	}
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func (d directory) Read(ctx context.Context, name string, offset int64, out []byte) (count int, err error) {
	err = d.on(ctx, name, func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if count, err = file.ReadAt(out, offset); errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return count, err
}

func (d directory) Delete(ctx context.Context, name string) error {
	err := d.on(ctx, name, func(path string) error {
		if err := os.Remove(path); err != nil {
			return err
		}
		return disk.At(filepath.Dir(path)).Sync()
	})
	if errors.Is(err, ErrMissing) {
		return nil
	}
	return err
}

func (d directory) List(ctx context.Context, prefix, after string, limit int) (page []Object, err error) {
	var descend func(parent string) error
	descend = func(parent string) error {
		entries, err := os.ReadDir(d.path(parent))
		if err = errors.Join(ctx.Err(), err); err != nil {
			return err
		}
		// With its slash, a directory sorts where the names in it do.
		names := make([]string, len(entries))
		for i, entry := range entries {
			if names[i] = parent + entry.Name(); entry.IsDir() {
				names[i] += "/"
			}
		}
		slices.Sort(names)
		for _, name := range names {
			switch {
			case len(page) >= limit:
				return nil
			case strings.HasSuffix(name, "/"):
				if (strings.HasPrefix(name, prefix) || strings.HasPrefix(prefix, name)) && (name > after || strings.HasPrefix(after, name)) {
					err = descend(name)
				}
			case strings.HasPrefix(name, prefix) && name > after && !strings.HasPrefix(path.Base(name), unfinished):
				var info fs.FileInfo
				if info, err = os.Stat(d.path(name)); err == nil {
					page = append(page, Object{name, info.Size(), info.ModTime()})
				}
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	}
	if err = descend(""); errors.Is(err, fs.ErrNotExist) {
		err = fault.Unreachable.Errorf("%s cannot be reached: %v", d.URL(""), err)
	}
	return page, err
}
