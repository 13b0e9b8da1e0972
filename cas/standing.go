package cas

import (
	"context"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// Drops tells what collections, on any host, have decided to delete from the bucket. It makes no request.
type Drops interface {
	// Count returns how many have dropped packs of an owner's.
	Count(*keys.Key) (uint64, error)
	// Packs returns what PackList gave for the packs that may yet be deleted.
	Packs(*keys.Key) ([]byte, error)
}

// PackList encodes the packs of some steps.
func PackList(steps []Step) (list []byte) {
	for _, step := range steps {
		list = append(list, step.id[:]...)
	}
	return list
}

// standing is what is known of an owner's packs in the bucket since its last collection.
// The cache and the index prove nothing, since they outlive a pack.
type standing struct {
	drops   uint64
	dropped map[packID]bool
	found   sync.Map // of the packIDs that the bucket has been seen to have
	// sifted says that each cached pack that is gone has been noted as absent.
	sifting, sifted atomic.Bool
}

func (s *Store) standingOf(key *keys.Key) (*standing, error) {
	r := s.remote
	drops, err := r.drops.Count(key)
	if err != nil {
		return nil, err
	}
	if known, ok := r.standings.Load(key.Owner); ok && known.(*standing).drops == drops {
		return known.(*standing), nil
	}
	list, err := r.drops.Packs(key)
	if err != nil {
		return nil, err
	}
	st := &standing{drops: drops, dropped: map[packID]bool{}}
	for id := range slices.Chunk(list[:len(list)-len(list)%len(packID{})], len(packID{})) {
		st.dropped[packID(id)] = true
		r.noteAbsent(packID(id))
	}
	st.sifted.Store(drops == 0)
	r.standings.Store(key.Owner, st)
	return st, nil
}

// Expect prepares, in the background, to deduplicate against an owner's packs in the bucket.
func (s *Store) Expect(key *keys.Key) {
	if st, err := s.standingOf(key); err == nil {
		s.siftLater(key, st)
	}
}

func (s *Store) siftLater(key *keys.Key, st *standing) {
	x := &s.remote.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.sifted.Load() || x.closing.Err() != nil || st.sifting.Swap(true) {
		return
	}
	x.running.Go(func() {
		defer st.sifting.Store(false)
		_, _ = s.listPacks(x.closing, key, st) // Until one succeeds, new data is only stored again.
	})
}

// listPacks returns an owner's packs in the bucket, dropped ones too, and notes what it saw.
func (s *Store) listPacks(ctx context.Context, key *keys.Key, st *standing) (map[packID]objects.Object, error) {
	cached, listed := s.remote.cache.Names(packsOf(key.Owner)), map[packID]objects.Object{}
	err := objects.Walk(ctx, s.remote.bucket, packsOf(key.Owner), "", func(object objects.Object) error {
		if id, ok := parsePackID(path.Base(object.Name)); ok && object.Size <= objects.MaxSize {
			listed[id] = object
		}
		return nil
	})
	if err != nil {
		return nil, unreachable(err)
	}
	for _, name := range cached {
		if id, ok := parsePackID(path.Base(name)); ok && listed[id].Name == "" {
			s.remote.noteAbsent(id)
		}
	}
	st.sifted.Store(true)
	return listed, nil
}

// findPack returns a pack as the bucket lists it, or the zero Object.
func (s *Store) findPack(ctx context.Context, owner keys.Owner, id packID) (objects.Object, error) {
	listed, err := s.remote.bucket.List(ctx, objectName(owner, id), "", 1)
	if err != nil {
		return objects.Object{}, unreachable(err)
	}
	if len(listed) == 0 {
		s.remote.noteAbsent(id)
		return objects.Object{}, nil
	}
	return listed[0], nil
}

// stays reports whether a pack is in the bucket or on its way there, and no collection has dropped it.
func (s *Store) stays(ctx context.Context, key *keys.Key, st *standing, id packID) (bool, error) {
	if st.dropped[id] {
		return false, nil
	}
	if _, found := st.found.Load(id); found || !s.isSent(id) {
		return true, nil
	}
	if !s.remote.mayHave(id) {
		return false, nil
	}
	object, err := s.findPack(ctx, key.Owner, id)
	if object.Name != "" {
		st.found.Store(id, true)
	}
	return object.Name != "", err
}

// keep is use, for a pack that is here or in the bucket.
func (s *Store) keep(id packID) bool {
	if s.use(id) {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.remote.condemned[id] {
		return false
	}
	s.remote.used[id] = s.holds.now()
	return true
}

// useSent is use, for a blob in the cache.
func (s *Store) useSent(key *keys.Key, ref Ref) bool {
	r, id := s.remote, ref.hint.pack
	if !r.cache.Has(ref.inBucket()) {
		return false
	}
	kept := s.keep(id)
	st, err := s.standingOf(key)
	if err != nil {
		return false
	}
	if !st.sifted.Load() {
		s.siftLater(key, st)
		return false
	}
	return kept && !st.dropped[id] && r.mayHave(id)
}
