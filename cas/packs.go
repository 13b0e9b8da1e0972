package cas

import (
	"cmp"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/loamfs/loam/internal/keys"
)

// unknownSize is that of a pack of an earlier run, until the indexer has looked.
const unknownSize = math.MaxInt64

// packState is what the store knows of a pack. The store's mu guards it.
type packState struct {
	owner keys.Owner
	size  int64 // of what has been committed
	// used is when a Writer last added to it, or found there a blob that it wanted.
	used      moment
	writer    *Writer // has it, so that reads may go past size
	finished  bool    // it is on its way to the bucket, so no Writer may take it
	condemned bool    // a sweep is dropping it, so no Writer may come to depend on it
}

func packName(owner keys.Owner, id packID) string { return owner.String() + "-" + id.String() }

func parsePackID(text string) (id packID, ok bool) {
	decoded, _ := hex.DecodeString(text)
	copy(id[:], decoded)
	return id, text == id.String()
}

func parsePackName(name string) (keys.Owner, packID, bool) {
	ownerHex, idHex, _ := strings.Cut(name, "-")
	owner, _ := strconv.ParseUint(ownerHex, 16, 64)
	id, _ := parsePackID(idHex)
	return keys.Owner(owner), id, name == packName(keys.Owner(owner), id)
}

func (l location) end() int64 { return int64(l.offset) + int64(l.length) }

// states returns a copy of what is known of every pack.
func (s *Store) states() map[packID]packState {
	s.mu.Lock()
	defer s.mu.Unlock()
	states := make(map[packID]packState, len(s.packs))
	for id, state := range s.packs {
		states[id] = *state
	}
	return states
}

func (s *Store) state(id packID) (packState, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.packs[id]; state != nil {
		return *state, true
	}
	return packState{}, false
}

// has reports whether a location lies in the durable part of a pack.
func (s *Store) has(l location) bool {
	state, here := s.state(l.pack)
	if !here && s.remote != nil && s.remote.mayHave(l.pack) {
		state.size = maxPack
	}
	return l.end() <= state.size && l.length >= payloadOverhead && l.length <= maxPayload
}

// use keeps a pack from the sweeps that are under way, unless one is dropping it already.
func (s *Store) use(id packID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.packs[id]
	if state == nil || state.condemned {
		return false
	}
	state.used = s.holds.now()
	return true
}

// condemn is the other side of use. It fails for a pack that has been used since a moment.
func (s *Store) condemn(id packID, horizon moment) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.packs[id]
	if state == nil || state.used >= horizon {
		return false
	}
	state.condemned = true
	return true
}

// stopGrowth keeps Writers from adding to a pack.
func (s *Store) stopGrowth(owner keys.Owner, id packID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopGrowthLocked(owner, id)
}

func (s *Store) stopGrowthLocked(owner keys.Owner, id packID) {
	s.unfilled[owner] = slices.DeleteFunc(s.unfilled[owner], func(p *pack) bool { return p.id == id })
}

func (s *Store) pardon(id packID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state := s.packs[id]; state != nil {
		state.condemned = false
	}
}

func (s *Store) setSize(id packID, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.packs[id]
	if state.size != unknownSize {
		s.stored.Add(-state.size)
	}
	state.size = size
	s.stored.Add(size)
}

// remove deletes a pack that no Writer has.
func (s *Store) remove(id packID) error {
	state, _ := s.state(id)
	if err := s.dir.Remove(packName(state.owner, id)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeReaderLocked(id); s.remote != nil {
		s.remote.used[id] = cmp.Or(s.packs[id], &state).used
	}
	delete(s.packs, id)
	if state.size != unknownSize {
		s.stored.Add(-state.size)
	}
	return nil
}
