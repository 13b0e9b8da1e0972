// Package cas stores blobs by the keyed hash of their content: compressed,
// encrypted and gathered into packs, one owner to a pack. It knows nothing of
// files. It is part of the daemon, not a Go API: use package client.
package cas

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

const (
	chunkCacheBytes = 32 << 20
	maxOpenPacks    = 128
)

// Store is the blobs of one home. It is safe for concurrent use.
type Store struct {
	dir   disk.Dir
	ring  *keys.Ring
	index *catalog.Catalog
	log   *slog.Logger

	chunks *otter.Cache[Name, []byte]
	stored atomic.Int64

	stopIndexing context.CancelFunc
	indexed      chan struct{} // closed once the index knows the packs of earlier runs

	mu       sync.Mutex
	readers  map[packID]*disk.File
	unfilled map[keys.Owner][]*pack // synced packs with room, that no Writer holds
}

// Open opens the packs in dir, and indexes in the background any that the index
// lacks. Reads do not wait for that, since references carry their locations.
func Open(dir disk.Dir, ring *keys.Ring, index *catalog.Catalog, log *slog.Logger) (*Store, error) {
	packs, err := dir.Names()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Store{
		dir: dir, ring: ring, index: index, log: log,
		chunks: otter.Must(&otter.Options[Name, []byte]{
			MaximumWeight: chunkCacheBytes,
			Weigher:       func(_ Name, chunk []byte) uint32 { return uint32(len(chunk)) + 128 },
		}),
		stopIndexing: cancel,
		indexed:      make(chan struct{}),
		readers:      map[packID]*disk.File{},
		unfilled:     map[keys.Owner][]*pack{},
	}
	go s.indexPacks(ctx, packs)
	return s, nil
}

// Close releases the store. Every Writer must have ended.
func (s *Store) Close() (err error) {
	s.stopIndexing()
	<-s.indexed
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, file := range s.readers {
		err = errors.Join(err, file.Close())
		delete(s.readers, id)
	}
	return err
}

// StoredBytes returns the size of all packs.
func (s *Store) StoredBytes() int64 { return s.stored.Load() }

// View passes a verified blob to visit, which must not keep it.
func (s *Store) View(ref Ref, visit func(blob []byte) error) error {
	key, err := s.ring.Of(ref.owner)
	if err != nil {
		return err
	}
	payload, scratch := buffers.Get().(*[]byte), buffers.Get().(*[]byte)
	defer buffers.Put(payload)
	defer buffers.Put(scratch)
	blob, err := s.load(key, ref, payload, scratch)
	if errors.Is(err, fault.Damaged) {
		// The hint may be stale, or a sound copy may lie elsewhere.
		<-s.indexed
		if moved, found, _ := s.locate(key, ref.id); found && moved != ref {
			blob, err = s.load(key, moved, payload, scratch)
		}
	}
	if err != nil {
		return err
	}
	return visit(blob)
}

// ReadAt fills out from a part of a chunk.
func (s *Store) ReadAt(ref Ref, out []byte, offset int64) error {
	fill := func(chunk []byte) error {
		if offset+int64(len(out)) > int64(len(chunk)) {
			return fault.Damaged.Errorf("blob %s is shorter than its extent", ref)
		}
		copy(out, chunk[offset:])
		return nil
	}
	if chunk, ok := s.chunks.GetIfPresent(ref.Name); ok {
		return fill(chunk)
	}
	return s.View(ref, func(chunk []byte) error {
		// The kernel keeps what it reads, so only the unread rest of a chunk is worth keeping here.
		if len(out) < len(chunk) {
			s.chunks.Set(ref.Name, bytes.Clone(chunk))
		}
		return fill(chunk)
	})
}

func (s *Store) load(key *keys.Key, ref Ref, payload, scratch *[]byte) (blob []byte, err error) {
	name := packName(ref.owner, ref.hint.pack)
	if ref.hint.length > maxPayload {
		err = errMalformed
	} else if err = s.readPack(name, ref.hint, resize(payload, int(ref.hint.length))); err == nil {
		blob, err = decodePayload(key, ref.id, *payload, scratch)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		err = fault.Damaged.Errorf("it is missing")
	}
	if err != nil {
		return nil, fmt.Errorf("blob %s in %s: %w", ref, s.dir.Path(name), err)
	}
	return blob, nil
}

func (s *Store) readPack(name string, at location, out []byte) error {
	for {
		file, err := s.reader(name, at.pack)
		if err != nil {
			return err
		}
		if _, err = file.ReadAt(out, int64(at.offset)); !errors.Is(err, os.ErrClosed) {
			return err
		}
	}
}

func (s *Store) reader(name string, id packID) (*disk.File, error) {
	s.mu.Lock()
	file := s.readers[id]
	s.mu.Unlock()
	if file != nil {
		return file, nil
	}
	file, err := s.openPack(name)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if raced := s.readers[id]; raced != nil {
		return raced, file.Close()
	}
	for victim, open := range s.readers {
		if len(s.readers) < maxOpenPacks {
			break
		}
		_ = open.Close() // Nothing was written through it, and readPack retries.
		delete(s.readers, victim)
	}
	s.readers[id] = file
	return file, nil
}

func (s *Store) openPack(name string) (*disk.File, error) {
	file, err := s.dir.Open(name)
	if err != nil {
		return nil, err
	}
	header := make([]byte, disk.HeaderSize)
	if _, err = file.ReadAt(header, 0); err == nil {
		err = packFormat.Check(s.dir.Path(name), header)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func packName(owner keys.Owner, id packID) string { return owner.String() + "-" + id.String() }
