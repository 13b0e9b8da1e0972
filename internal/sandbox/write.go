package sandbox

import (
	"bytes"
	"io"
	"path"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// MaxFileBytes is the size of the largest file that the file API takes or makes.
const MaxFileBytes = 64 << 20

var errFileTooLarge = fault.Refused.Errorf("the file API writes and edits files of up to %s; use a mount, or \"loam import\"", humanize.IBytes(MaxFileBytes))

// WriteFile makes a regular file, with the directories above it, or gives one new content.
func (m *Manager) WriteFile(tenant string, r ref.Ref, req client.WriteFileRequest, once snapshot.Once) (client.FileChange, error) {
	content, err := io.ReadAll(io.LimitReader(req.Content, MaxFileBytes+1))
	switch {
	case err != nil:
		return client.FileChange{}, fault.Usage.Errorf("the content broke off (%w), so nothing was written; send it again", err)
	case len(content) > MaxFileBytes:
		return client.FileChange{}, errFileTooLarge
	case strings.HasSuffix(req.Path, "/"):
		return client.FileChange{}, fault.Usage.Errorf("%.300q ends in a slash; name a file", req.Path)
	}
	return m.changeFile(tenant, r, once, fileChange{path: req.Path, follow: !req.CreateOnly, makes: true, apply: func(t *target) error {
		if t.attr.Ino == 0 {
			if err := t.create(); err != nil {
				return err
			}
		} else if req.CreateOnly {
			return fault.Conflict.Errorf("%q exists already; edit it, or write it without create_only", t.path)
		} else if err := t.checkRegular(fault.Usage); err != nil {
			return err
		}
		return t.fill(content)
	}})
}

func (t *target) create() error {
	dir, err := t.volume.MkdirAll(path.Dir(t.inside))
	if err != nil {
		return err
	}
	t.result.Created = true
	t.attr.Ino, err = t.volume.Create(store.Request{}, store.Place{Dir: dir, Name: path.Base(t.inside)},
		store.NewInode{Mode: syscall.S_IFREG | 0o644, UID: store.Owner, GID: store.Owner})
	return err
}

// fill keeps the draft's inode, and so the file's mode, owner, extended attributes and other names.
func (t *target) fill(content []byte) error {
	if err := t.volume.SetAttr(store.Request{}, t.attr.Ino, store.SetSize, store.Attr{}); err != nil {
		return err
	}
	t.result.Size = int64(len(content))
	return t.volume.Write(store.Request{}, t.attr.Ino, 0, content, 0)
}

// EditFile replaces a string in a regular file.
func (m *Manager) EditFile(tenant string, r ref.Ref, req client.EditFileRequest, once snapshot.Once) (client.FileChange, error) {
	if req.Old == "" {
		return client.FileChange{}, fault.Usage.Errorf("the string to replace is empty; give some of the file's text, or write the whole file")
	}
	return m.changeFile(tenant, r, once, fileChange{path: req.Path, follow: true, reads: true, apply: func(t *target) error {
		if err := t.checkRegular(fault.Usage); err != nil {
			return err
		}
		if t.attr.Size > MaxFileBytes {
			return errFileTooLarge
		}
		content := make([]byte, t.attr.Size)
		if _, err := t.volume.ReadAt(t.attr.Ino, content, 0); err != nil {
			return err
		}
		old := []byte(req.Old)
		count := bytes.Count(content, old)
		switch {
		case count == 0:
			return fault.Conflict.Errorf("the string to replace is not in %q; read the file again, and copy the text exactly, with its white space", t.path)
		case !req.All && bytes.Contains(content[bytes.Index(content, old)+1:], old): // Count misses those that overlap.
			return fault.Conflict.Errorf("the string to replace is in %q %d times; add text around it until it is unique, or replace all", t.path, max(count, 2))
		case len(content)+count*(len(req.New)-len(old)) > MaxFileBytes:
			return errFileTooLarge
		}
		t.result.Replaced = count
		return t.fill(bytes.ReplaceAll(content, old, []byte(req.New)))
	}})
}
