package artifact

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const writeBlock = 256 << 10

// draft runs work on a copy of a state under a user's key, in a new directory. It returns that directory.
func (s *Store) draft(p producer, from store.State, work func(*store.Volume, store.Ino) error) (snapshot.Subtree, error) {
	part := snapshot.Subtree{Path: ref.NewID()}
	d, err := s.library.Draft(p.tenant, p.personal.User(), map[string]store.State{"": from})
	if err != nil {
		return part, err
	}
	defer d.Discard()
	dir, err := d.Volume("").MkdirAll(part.Path)
	if err == nil {
		err = work(d.Volume(""), dir)
	}
	if err != nil {
		return part, err
	}
	states, err := d.Finish()
	part.State = states[""]
	return part, err
}

// An appender writes a new file from start to end.
type appender struct {
	volume *store.Volume
	ino    store.Ino
	size   int64
}

func create(volume *store.Volume, at store.Place) (*appender, error) {
	ino, err := volume.Create(store.Request{}, at, store.NewInode{Mode: syscall.S_IFREG | 0o644, UID: store.Owner, GID: store.Owner})
	return &appender{volume: volume, ino: ino}, err
}

func (a *appender) Write(data []byte) (int, error) { return len(data), a.add(data) }

func (a *appender) add(data []byte) (err error) {
	for err == nil && len(data) > 0 {
		block := data[:min(len(data), writeBlock)]
		err = a.volume.Write(store.Request{}, a.ino, a.size, block, 0)
		a.size, data = a.size+int64(len(block)), data[len(block):]
	}
	return err
}

// share adds a file of the same volume without copying its chunks.
func (a *appender) share(file store.Attr) error {
	for offset := int64(0); offset < file.Size; {
		shared, err := a.volume.CopyRange(store.Request{}, file.Ino, offset, a.ino, a.size, file.Size-offset)
		if err != nil {
			return err
		}
		offset, a.size = offset+shared, a.size+shared
	}
	return nil
}

// pack stores a directory as a tar file that shares its files' chunks, beside a manifest of their
// hashes. From then on it is a file like any other, which has ranges and a hash that sha256sum confirms.
func (s *Store) pack(ctx context.Context, p producer, c *candidate) (snapshot.Subtree, error) {
	manifest, err := c.manifest(ctx)
	if err != nil {
		return snapshot.Subtree{}, err
	}
	return s.draft(p, c.frozen.Part.State, func(volume *store.Volume, dir store.Ino) error {
		listing, err := create(volume, store.Place{Dir: dir, Name: manifestPath})
		if err == nil {
			err = json.NewEncoder(listing).Encode(manifest)
		}
		if err != nil {
			return err
		}
		archive, err := create(volume, store.Place{Dir: dir, Name: contentPath})
		if err != nil {
			return err
		}
		return c.asTar(archive.add, archive.share)
	})
}

func (c *candidate) manifest(ctx context.Context) (files []client.ArtifactFile, err error) {
	for _, m := range c.members {
		if !m.isFile() {
			continue
		}
		digest, err := proof.Hash(ctx, c.frozen.Volume.Reader(m.attr), m.attr.Size)
		if err != nil {
			return nil, err
		}
		file := client.ArtifactFile{Path: strings.ToValidUTF8(m.path, "\uFFFD"), Size: m.attr.Size, BLAKE3: digest.BLAKE3, SHA256: digest.SHA256}
		if !utf8.ValidString(m.path) {
			file.RawPath = []byte(m.path)
		}
		files = append(files, file)
	}
	return files, nil
}

// receive stores a stream as a file that no sandbox has.
func (s *Store) receive(p producer, content io.Reader) (f sandbox.Frozen, err error) {
	f.Part, err = s.draft(p, store.State{}, func(volume *store.Volume, dir store.Ino) error {
		file, err := create(volume, store.Place{Dir: dir, Name: contentPath})
		if err == nil {
			_, err = io.CopyBuffer(file, content, make([]byte, writeBlock))
		}
		return err
	})
	if err != nil {
		return f, err
	}
	f.Part.Path += "/" + contentPath
	f.Volume = s.library.View(f.Part.State)
	f.Attr, err = f.Volume.Resolve(f.Part.Path, false)
	return f, err
}
