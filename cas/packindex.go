package cas

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// In the bucket a pack ends with its own index, for the hints that lead nowhere:
//
//	box((id[32] offset[4] length[4])...) boxLength[4] header[8]
//
// The box's associated data is the magic and the pack's id.
var packIndexFormat = disk.Format{Name: "pack index", Magic: "loampix", Version: 1}

const (
	indexEntrySize = len(blobID{}) + 4 + 4
	footerSize     = 4 + disk.HeaderSize
	// likelyIndex holds the index of a pack of whole chunks, so that one request gets it.
	likelyIndex = 32 << 10
	// relearnings is how many collections one read may outlast.
	relearnings = 3
)

type indexEntry struct {
	id blobID
	extent
}

func indexContext(id packID) []byte { return append([]byte(packIndexFormat.Magic), id[:]...) }

func appendPackIndex(out []byte, key *keys.Key, id packID, entries []indexEntry) []byte {
	plain := make([]byte, 0, len(entries)*indexEntrySize)
	for _, entry := range entries {
		plain = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(append(plain, entry.id[:]...), entry.offset), entry.length)
	}
	box := key.Seal(plain, indexContext(id))
	return append(binary.BigEndian.AppendUint32(append(out, box...), uint32(len(box))), packIndexFormat.Header()...)
}

// packIndexBytes returns the size of an index of so many entries.
func packIndexBytes(entries int) int64 {
	return int64(entries*indexEntrySize + keys.BoxOverhead + footerSize)
}

// packIndexSize returns how many of a pack's last bytes are its index, given some of them.
func packIndexSize(id packID, tail []byte) (int64, error) {
	if err := packIndexFormat.Check("pack "+id.String(), tail[max(len(tail)-disk.HeaderSize, 0):]); err != nil {
		return 0, err
	}
	if len(tail) < footerSize {
		return 0, errMalformed
	}
	return int64(binary.BigEndian.Uint32(tail[len(tail)-footerSize:])) + footerSize, nil
}

func decodePackIndex(key *keys.Key, id packID, tail []byte) (entries []indexEntry, err error) {
	size, err := packIndexSize(id, tail)
	if err != nil {
		return nil, err
	}
	if size > int64(len(tail)) {
		return nil, errMalformed
	}
	plain, sound := key.Unseal(tail[len(tail)-int(size):len(tail)-footerSize], indexContext(id))
	if !sound || len(plain)%indexEntrySize != 0 {
		return nil, errMalformed
	}
	for encoded := range slices.Chunk(plain, indexEntrySize) {
		at := encoded[len(blobID{}):]
		entries = append(entries, indexEntry{blobID(encoded), extent{binary.BigEndian.Uint32(at), binary.BigEndian.Uint32(at[4:])}})
	}
	return entries, nil
}

// learnPacks reads an owner's packs in the bucket into the index, until found reports success.
func (s *Store) learnPacks(key *keys.Key, found func() bool) error {
	r, ctx := s.remote, s.remote.sender.closing
	// The index has one location for each blob, so a pack that has gone may hide a copy in one that is known.
	for attempt := 0; ; attempt++ {
		again, absences := attempt > 0, r.absences.Load()
		_, err, _ := r.learning.Do(fmt.Sprint(key.Owner, again, absences), func() (any, error) {
			st, err := s.standingOf(key)
			if err != nil {
				return nil, err
			}
			listed, err := s.listPacks(ctx, key, st)
			if err != nil {
				return nil, err
			}
			return nil, s.learnListed(ctx, key, st, listed, again)
		})
		if again && err == nil {
			r.relearnt.Store(key.Owner, absences)
		}
		if last, _ := r.relearnt.LoadOrStore(key.Owner, uint64(0)); err != nil || found() || last == r.absences.Load() || attempt == relearnings {
			return err
		}
	}
}

// learnListed reads into the index the packs that it does not know, or again all.
func (s *Store) learnListed(ctx context.Context, key *keys.Key, st *standing, listed map[packID]objects.Object, again bool) error {
	readers, ctx := inParallel(ctx)
	for id, object := range listed {
		if !st.dropped[id] {
			s.remote.absent.Delete(id)
			readers.Go(func() error { return s.learnPack(ctx, key, id, object, again) })
		}
	}
	return readers.Wait()
}

func (s *Store) learnPack(ctx context.Context, key *keys.Key, id packID, object objects.Object, again bool) error {
	learnt := packEntry(key.Owner, id, object.Size)
	if known, _ := s.index.Get(key, learnt.Key); !again && slices.Equal(known, learnt.Value) || !s.isSent(id) {
		return nil
	}
	index, err := s.readPackIndex(ctx, key, id, object)
	switch {
	case errors.Is(err, objects.ErrMissing):
		s.remote.noteAbsent(id) // A collection has just dropped it.
		return nil
	case errors.Is(err, fault.Damaged):
		s.log.Error("cannot index a pack", "pack", s.remote.bucket.URL(object.Name), "error", err)
		return nil
	case err != nil:
		return unreachable(err)
	}
	entries := make([]catalog.Entry, 0, len(index)+1)
	for _, entry := range index {
		entries = append(entries, blobEntry(Ref{Name{key.Owner, entry.id}, location{id, entry.offset, entry.length}}))
	}
	return s.apply(key, append(entries, learnt))
}

func (s *Store) readPackIndex(ctx context.Context, key *keys.Key, id packID, object objects.Object) ([]indexEntry, error) {
	readTail := func(length int64) ([]byte, error) {
		tail := make([]byte, min(length, object.Size))
		count, err := s.remote.bucket.Read(ctx, object.Name, object.Size-int64(len(tail)), tail)
		return tail[:count], err
	}
	tail, err := readTail(likelyIndex)
	if size, _ := packIndexSize(id, tail); size > likelyIndex {
		tail, err = readTail(size)
	}
	if err != nil {
		return nil, err
	}
	return decodePackIndex(key, id, tail)
}
