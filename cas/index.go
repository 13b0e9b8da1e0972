package cas

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// maxPack is more than any pack that a Writer leaves.
const maxPack = packBytes + 4*maxBlob

// indexer keeps the index abreast of the packs.
type indexer struct {
	closing context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	last atomic.Pointer[chan struct{}] // closed once the index knows every commit so far
	// writing keeps the deletion of a blob's entry from overtaking a newer entry.
	writing sync.Mutex

	// scanning is held while packs are read into the index or dropped, and guards the rest.
	scanning   sync.Mutex
	generation uint64 // of the index that has caught up
	rescanned  bool   // every pack has been read since the last one was dropped
}

func indexKey(space byte, owner keys.Owner, id []byte) []byte {
	return append(binary.BigEndian.AppendUint64(append(make([]byte, 0, 1+NameSize), space), uint64(owner)), id...)
}

func blobEntry(ref Ref) catalog.Entry {
	return catalog.Entry{Key: indexKey(catalog.SpaceBlob, ref.owner, ref.id[:]), Value: ref.hint.encode(nil)}
}

func packEntry(owner keys.Owner, id packID, indexed int64) catalog.Entry {
	return catalog.Entry{Key: indexKey(catalog.SpacePack, owner, id[:]), Value: binary.BigEndian.AppendUint64(nil, uint64(indexed))}
}

func (s *Store) startIndexing() {
	x := &s.indexer
	x.closing, x.stop = context.WithCancel(context.Background())
	x.running.Go(func() {
		for {
			s.catchUp(false)
			select {
			case <-s.index.Resets():
			case <-x.closing.Done():
				return
			}
		}
	})
}

func (s *Store) stopIndexing() {
	s.indexer.stop()
	s.indexer.running.Wait()
	s.awaitIndex()
}

// locate asks the index, which lists only durable blobs, and only the owner's own.
func (s *Store) locate(key *keys.Key, id blobID) (Ref, bool) {
	s.awaitIndex()
	value, _ := s.index.Get(key, indexKey(catalog.SpaceBlob, key.Owner, id[:])) // An index that fails is being rebuilt.
	ref := Ref{Name{key.Owner, id}, decodeLocation(string(value))}
	return ref, s.has(ref.hint)
}

// follow returns a reference whose hint is worth trying, if the index has one at hand.
func (s *Store) follow(ref Ref) Ref {
	if state, _ := s.state(ref.hint.pack); state.writer != nil || ref.hint.end() <= state.size {
		return ref
	}
	if s.isSent(ref.hint.pack) && s.remote.mayHave(ref.hint.pack) {
		return ref
	}
	if key, err := s.ring.Of(ref.owner); err == nil {
		if moved, found := s.locate(key, ref.id); found {
			return moved
		}
	}
	return ref
}

// relocate finds a copy of a blob other than the hinted one, even if the index must be rebuilt for that.
func (s *Store) relocate(key *keys.Key, ref Ref) (moved Ref, found bool, err error) {
	elsewhere := func() bool {
		moved, found = s.locate(key, ref.id)
		found = found && moved != ref
		return found
	}
	if elsewhere() {
		return moved, true, nil
	}
	if s.catchUp(!s.has(ref.hint)); elsewhere() || s.remote == nil {
		return moved, found, nil
	}
	if !s.remote.mayHave(ref.hint.pack) {
		err = s.learnForwarded(key, ref.hint.pack)
	}
	if err == nil && !elsewhere() {
		err = s.learnPacks(key, elsewhere)
	}
	return moved, found && err == nil, err
}

// indexLater indexes committed blobs in order, without keeping a snapshot waiting.
func (s *Store) indexLater(key *keys.Key, entries []catalog.Entry) {
	done := make(chan struct{})
	previous := s.indexer.last.Swap(&done)
	go func() {
		defer close(done)
		if previous != nil {
			<-*previous
		}
		_ = s.apply(key, entries) // An index that fails is rebuilt.
	}()
}

func (s *Store) apply(key *keys.Key, entries []catalog.Entry) error {
	s.indexer.writing.Lock()
	defer s.indexer.writing.Unlock()
	return s.index.Apply(key, entries)
}

func (s *Store) awaitIndex() {
	if last := s.indexer.last.Load(); last != nil {
		<-*last
	}
}

// CatchUp returns once the index knows every pack.
func (s *Store) CatchUp() { s.catchUp(false) }

// catchUp indexes what the index says it lacks. If it was reset, or if doubted
// because it has lost a blob that was moved, it is told everything again.
func (s *Store) catchUp(doubted bool) {
	x := &s.indexer
	x.scanning.Lock()
	defer x.scanning.Unlock()
	generation := s.index.Generation()
	whole := (generation > 1 && generation != x.generation) || (doubted && !x.rescanned)
	if !whole && generation == x.generation {
		return
	}
	for id, state := range s.states() {
		if state.size != unknownSize {
			continue
		}
		// A pack that cannot be seen is reported by the read that needs it.
		if size, err := s.dir.Size(packName(state.owner, id)); err == nil {
			s.setSize(id, size)
		}
	}
	var buffer []byte
	sound := true
	for id, state := range s.states() {
		if x.closing.Err() != nil {
			return
		}
		if err := s.indexPack(id, state, whole, &buffer); err != nil {
			s.log.Error("cannot index a pack", "pack", packName(state.owner, id), "error", err)
			sound = sound && errors.Is(err, fault.Damaged)
		}
	}
	x.generation, x.rescanned = generation, whole && sound
}

func (s *Store) indexPack(id packID, state packState, whole bool, buffer *[]byte) error {
	key, err := s.ring.Of(state.owner)
	if errors.Is(err, keys.ErrErased) {
		return nil
	} else if err != nil {
		return err
	}
	from, name := int64(disk.HeaderSize), packName(state.owner, id)
	indexed, err := s.index.Get(key, indexKey(catalog.SpacePack, key.Owner, id[:]))
	if len(indexed) == 8 && !whole {
		from = int64(binary.BigEndian.Uint64(indexed))
	}
	if err != nil || from >= min(state.size, maxPack) {
		return err
	}
	// A killed worker leaves blobs unsynced, and deduplication will trust whatever is indexed.
	if err := s.dir.SyncFile(name); err != nil {
		return err
	}
	file, err := s.openPack(name)
	if err != nil {
		return err
	}
	defer file.Close()
	length, err := file.ReadAt(resize(buffer, int(min(state.size, maxPack)-from)), from)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var entries []catalog.Entry
	scanEntries(key, (*buffer)[:length], func(blob blobID, offset, length int) {
		entries = append(entries, blobEntry(Ref{Name{key.Owner, blob}, location{id, uint32(from) + uint32(offset), uint32(length)}}))
	})
	return s.apply(key, append(entries, packEntry(key.Owner, id, from+int64(length))))
}

// prune deletes the entries of packs that are gone.
func (s *Store) prune(key *keys.Key) (err error) {
	for _, space := range []byte{catalog.SpaceBlob, catalog.SpacePack} {
		prefix := indexKey(space, key.Owner, nil)
		for from := prefix; from != nil && err == nil; {
			from, err = s.prunePage(key, prefix, from)
		}
	}
	return err
}

func (s *Store) prunePage(key *keys.Key, prefix, from []byte) (next []byte, err error) {
	s.indexer.writing.Lock()
	defer s.indexer.writing.Unlock()
	page, next, err := s.index.Page(key, prefix, from)
	if err != nil {
		return nil, err
	}
	var deletions []catalog.Entry
	for _, entry := range page {
		if s.isGone(entry) {
			deletions = append(deletions, catalog.Entry{Key: entry.Key})
		}
	}
	return next, s.index.Apply(key, deletions)
}

func (s *Store) isGone(entry catalog.Entry) bool {
	if entry.Key[0] == catalog.SpaceBlob {
		return !s.has(decodeLocation(string(entry.Value)))
	}
	id := packID(entry.Key[len(entry.Key)-len(packID{}):])
	_, exists := s.state(id)
	return !exists && (s.remote == nil || !s.remote.mayHave(id))
}
