// Package cas stores blobs by the keyed hash of their content: compressed,
// encrypted and gathered into packs, one owner to a pack. It knows nothing of
// files. It is part of the daemon, not a Go API: use package client.
package cas

import (
	"context"
	"errors"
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

	stopIndexing context.CancelFunc
	indexed      chan struct{}                 // closed once the index knows the packs of earlier runs
	lastIndexed  atomic.Pointer[chan struct{}] // closed once it knows every commit so far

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
	s.awaitIndex()
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, file := range s.readers {
		err = errors.Join(err, file.Close())
		delete(s.readers, id)
	}
	for owner, packs := range s.unfilled {
		for _, p := range packs {
			if file, err := s.dir.Open(packName(owner, p.id)); err == nil {
				p.padding.Trim(file, p.size)
				_ = file.Close()
			}
		}
	}
	clear(s.unfilled)
	return err
}

// StoredBytes returns the size of all packs.
func (s *Store) StoredBytes() int64 { return s.stored.Load() }

func packName(owner keys.Owner, id packID) string { return owner.String() + "-" + id.String() }
