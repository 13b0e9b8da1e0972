package cas

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// BucketPrefixes returns where a bucket has an owner's blobs, and what goes with them.
func BucketPrefixes(owner keys.Owner) []string {
	return []string{packsOf(owner), forwardsOf(owner), readsOf(owner)}
}

// Footprint returns how many packs of some owners' this disk has, their size, and the size of what is cached of theirs.
func (s *Store) Footprint(of func(keys.Owner) bool) (packs int, packBytes, cacheBytes int64) {
	for id, state := range s.states() {
		if !of(state.owner) {
			continue
		}
		if size, err := s.dir.Size(packName(state.owner, id)); err == nil {
			packs, packBytes = packs+1, packBytes+size
		}
	}
	for _, name := range s.cachedOf(of) {
		cacheBytes += s.remote.cache.Held(name)
	}
	return packs, packBytes, cacheBytes
}

func (s *Store) cachedOf(of func(keys.Owner) bool) (names []string) {
	if s.remote == nil {
		return nil
	}
	for _, name := range s.remote.cache.Names(packsPrefix) {
		ownerHex, _, _ := strings.Cut(strings.TrimPrefix(name, packsPrefix), "/")
		if owner, err := strconv.ParseUint(ownerHex, 16, 64); err == nil && of(keys.Owner(owner)) {
			names = append(names, name)
		}
	}
	return names
}

// Purge deletes what this host has of the blobs of erased owners. No upload of theirs is under way once it returns.
func (s *Store) Purge(ctx context.Context) (err error) {
	found := false
	for id, state := range s.states() {
		if !s.ring.Erased(state.owner) {
			continue
		}
		if writer := s.stopWriting(id); writer != nil {
			writer.Abandon() // It can add nothing more.
		}
		if found = true; s.remote == nil {
			err = cmp.Or(err, s.discard(id))
		}
	}
	if found {
		err = cmp.Or(err, s.Flush(ctx), s.dir.Sync()) // The sender discards them.
	}
	for _, name := range s.cachedOf(s.ring.Erased) {
		s.remote.cache.Forget(objects.Range{Name: name, End: math.MaxInt64})
	}
	s.awaitIndex()
	return err
}

// ForgetChunks empties the cache in memory, which holds them decrypted.
func (s *Store) ForgetChunks() { s.chunks.InvalidateAll() }

// discard is remove, for a pack that may be being indexed, or be gone.
func (s *Store) discard(id packID) error {
	s.indexer.scanning.Lock()
	defer s.indexer.scanning.Unlock()
	if _, here := s.state(id); !here {
		return nil
	}
	return s.remove(id)
}
