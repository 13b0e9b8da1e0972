package cas

import (
	"context"
	"encoding/binary"
	"errors"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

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
	likelyIndex     = 32 << 10
	parallelIndexes = 16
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

// learnPacks reads into the index each of an owner's packs in the bucket that it does not know.
func (s *Store) learnPacks(key *keys.Key) error {
	_, err, _ := s.remote.learning.Do(key.Owner.String(), func() (any, error) {
		readers, ctx := errgroup.WithContext(s.remote.sender.closing)
		readers.SetLimit(parallelIndexes)
		listed := objects.Walk(ctx, s.remote.bucket, packsOf(key.Owner), "", func(object objects.Object) error {
			if _, id, ok := parsePackName(key.Owner.String() + "-" + path.Base(object.Name)); ok && object.Size <= objects.MaxSize {
				readers.Go(func() error { return s.learnPack(ctx, key, id, object) })
			}
			return ctx.Err()
		})
		if err := readers.Wait(); err != nil {
			return nil, err
		}
		return nil, listed
	})
	if err != nil {
		return unreachable(err)
	}
	return nil
}

func (s *Store) learnPack(ctx context.Context, key *keys.Key, id packID, object objects.Object) error {
	s.remote.absent.Delete(id)
	learnt := packEntry(key.Owner, id, object.Size)
	if known, _ := s.index.Get(key, learnt.Key); slices.Equal(known, learnt.Value) || !s.isSent(id) {
		return nil
	}
	readTail := func(length int64) ([]byte, error) {
		tail := make([]byte, min(length, object.Size))
		count, err := s.remote.bucket.Read(ctx, object.Name, object.Size-int64(len(tail)), tail)
		return tail[:count], err
	}
	tail, err := readTail(likelyIndex)
	if size, _ := packIndexSize(id, tail); size > likelyIndex {
		tail, err = readTail(size)
	}
	var index []indexEntry
	if err == nil {
		index, err = decodePackIndex(key, id, tail)
	}
	if errors.Is(err, fault.Damaged) || errors.Is(err, objects.ErrMissing) {
		s.log.Error("cannot index a pack", "pack", s.remote.bucket.URL(object.Name), "error", err)
		return nil
	} else if err != nil {
		return err
	}
	entries := make([]catalog.Entry, 0, len(index)+1)
	for _, entry := range index {
		entries = append(entries, blobEntry(Ref{Name{key.Owner, entry.id}, location{id, entry.offset, entry.length}}))
	}
	return s.apply(key, append(entries, learnt))
}
