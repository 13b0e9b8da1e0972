package main

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/loamfs/loam/internal/fault"
)

// save replaces a regular file only once all of content has arrived. Anything
// else, such as a device or a link, is written through.
func save(path string, content io.Reader) (written int64, err error) {
	old, err := os.Lstat(path)
	if err == nil && !old.Mode().IsRegular() {
		return writeFile(path, os.O_TRUNC, 0o666, content)
	}
	mode := fs.FileMode(0o666)
	if err == nil {
		mode = old.Mode().Perm()
	}
	partial := filepath.Join(filepath.Dir(path), ".loam-"+rand.Text())
	if written, err = writeFile(partial, os.O_EXCL, mode, content); err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial) // It may never have been made.
	}
	return written, err
}

func writeFile(path string, flag int, mode fs.FileMode, content io.Reader) (int64, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, mode)
	if err != nil {
		return 0, err
	}
	written, err := io.Copy(file, content)
	return written, errors.Join(err, file.Close())
}

// readInput calls read with a file, or for "-" with stdin.
func readInput[T any](path string, read func(io.Reader) (T, error)) (result T, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
	}
	if err == nil {
		defer file.Close()
		result, err = read(file)
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		kind := fault.Usage
		if errors.Is(err, fs.ErrNotExist) {
			kind = fault.NotFound
		}
		err = kind.Errorf("cannot read %.300q: %w; check the path", path, cause.Err)
	}
	return result, err
}
