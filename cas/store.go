// Package cas stores blobs by the keyed hash of their content: compressed,
// encrypted and gathered into packs, one owner to a pack. It knows nothing of
// files. It is part of the daemon, not a Go API: use package client.
package cas

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

const chunkCacheBytes = 32 << 20

// Store is the blobs of one home. It is safe for concurrent use.
type Store struct {
	dir   disk.Dir
	ring  *keys.Ring
	index *catalog.Catalog
	log   *slog.Logger

	chunks *otter.Cache[Name, []byte]
	stored atomic.Int64

	holds holds

	indexer indexer
	remote  *remote // nil if there is no bucket

	mu       sync.Mutex
	packs    map[packID]*packState
	readers  map[packID]*disk.File
	unfilled map[keys.Owner][]*pack // synced packs with room, that no Writer holds
}

// Open opens the packs in dir, and indexes in the background any that the index
// lacks. Reads do not wait for that, since references carry their locations.
func Open(dir disk.Dir, ring *keys.Ring, index *catalog.Catalog, log *slog.Logger) (*Store, error) {
	return open(dir, ring, index, log, nil)
}

func open(dir disk.Dir, ring *keys.Ring, index *catalog.Catalog, log *slog.Logger, remote *remote) (*Store, error) {
	names, err := dir.Names()
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir: dir, ring: ring, index: index, log: log, remote: remote,
		chunks: otter.Must(&otter.Options[Name, []byte]{
			MaximumWeight: chunkCacheBytes,
			Executor:      func(upkeep func()) { upkeep() }, // A goroutine would wake a thread on a request's path.
			Weigher:       func(_ Name, chunk []byte) uint32 { return uint32(len(chunk)) + 128 },
		}),
		packs:    map[packID]*packState{},
		readers:  map[packID]*disk.File{},
		unfilled: map[keys.Owner][]*pack{},
	}
	for _, name := range names {
		if owner, id, ok := parsePackName(name); ok {
			s.packs[id] = &packState{owner: owner, size: unknownSize}
		}
	}
	s.startIndexing()
	return s, nil
}

// Close releases the store. Every Writer must have ended.
func (s *Store) Close() error {
	if s.remote != nil {
		s.indexer.stop() // An upload may be waiting for it.
		s.stopSending()
		s.remote.cache.Close()
	}
	s.stopIndexing()
	s.closeReaders()
	s.mu.Lock()
	defer s.mu.Unlock()
	for owner, packs := range s.unfilled {
		for _, p := range packs {
			if file, err := s.dir.Open(packName(owner, p.id)); err == nil {
				p.padding.Trim(file, p.size)
				_ = file.Close()
			}
		}
	}
	clear(s.unfilled)
	return nil
}

func (s *Store) closeReaders() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.readers {
		s.closeReaderLocked(id)
	}
}

func (s *Store) closeReaderLocked(id packID) {
	if file := s.readers[id]; file != nil {
		_ = file.Close() // Nothing was written through it, and readPack retries.
		delete(s.readers, id)
	}
}

// StoredBytes returns the size of all packs on this host, cached parts included.
func (s *Store) StoredBytes() int64 { return s.stored.Load() + s.RemoteStatus().CacheBytes }
