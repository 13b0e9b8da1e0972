package cas

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

func indexKey(space byte, owner keys.Owner, id []byte) []byte {
	return append(binary.BigEndian.AppendUint64(append(make([]byte, 0, 1+NameSize), space), uint64(owner)), id...)
}

func blobEntry(ref Ref) catalog.Entry {
	return catalog.Entry{Key: indexKey(catalog.SpaceBlob, ref.owner, ref.id[:]), Value: ref.hint.encode(nil)}
}

func packEntry(owner keys.Owner, id packID, indexed int64) catalog.Entry {
	return catalog.Entry{Key: indexKey(catalog.SpacePack, owner, id[:]), Value: binary.BigEndian.AppendUint64(nil, uint64(indexed))}
}

// locate asks the index, which lists only durable blobs, and only the owner's own.
func (s *Store) locate(key *keys.Key, id blobID) (Ref, bool, error) {
	s.awaitIndex()
	value, err := s.index.Get(key, indexKey(catalog.SpaceBlob, key.Owner, id[:]))
	return Ref{Name{key.Owner, id}, decodeLocation(string(value))}, value != nil, err
}

// indexLater indexes committed blobs in order, without keeping a snapshot waiting.
func (s *Store) indexLater(key *keys.Key, entries []catalog.Entry) {
	done := make(chan struct{})
	previous := s.lastIndexed.Swap(&done)
	go func() {
		defer close(done)
		if previous != nil {
			<-*previous
		}
		if err := s.index.Apply(key, entries); err != nil {
			s.log.Error("cannot index new blobs, which may be stored twice", "error", err)
		}
	}()
}

func (s *Store) awaitIndex() {
	if last := s.lastIndexed.Load(); last != nil {
		<-*last
	}
}

func (s *Store) indexPacks(ctx context.Context, names []string) {
	defer close(s.indexed)
	sizes := make([]int64, len(names))
	for i, name := range names {
		sizes[i], _ = s.dir.Size(name) // A pack that cannot be seen is reported by the read that needs it.
		s.stored.Add(sizes[i])
	}
	for i, name := range names {
		if ctx.Err() != nil {
			return
		}
		if err := s.indexPack(name, sizes[i]); err != nil {
			s.log.Error("cannot index a pack", "pack", name, "error", err)
		}
	}
}

func (s *Store) indexPack(name string, size int64) error {
	var id packID
	ownerHex, idHex, _ := strings.Cut(name, "-")
	owner, err := strconv.ParseUint(ownerHex, 16, 64)
	decoded, _ := hex.DecodeString(idHex)
	if err != nil || len(decoded) != len(id) {
		return errors.New("its name is not a pack's")
	}
	copy(id[:], decoded)
	key, err := s.ring.Of(keys.Owner(owner))
	if err != nil {
		return err
	}
	from := int64(disk.HeaderSize)
	indexed, err := s.index.Get(key, indexKey(catalog.SpacePack, key.Owner, id[:]))
	if err != nil {
		return err
	}
	if len(indexed) == 8 {
		from = int64(binary.BigEndian.Uint64(indexed))
	}
	if from >= size {
		return nil
	}
	// A killed worker leaves blobs unsynced, and deduplication will trust whatever is indexed.
	if err := s.dir.SyncFile(name); err != nil {
		return err
	}
	file, err := s.openPack(name)
	if err != nil {
		return err
	}
	entries, err := scanPack(io.NewSectionReader(file, from, size-from), key, id, from)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return s.index.Apply(key, append(entries, packEntry(key.Owner, id, size)))
}

// scanPack lists the entries that verify, and stops at a torn tail.
func scanPack(content io.Reader, key *keys.Key, id packID, offset int64) (entries []catalog.Entry, err error) {
	in := bufio.NewReaderSize(content, 256<<10)
	var header [entryHeaderSize]byte
	var payload, scratch []byte
	for {
		if _, err = io.ReadFull(in, header[:]); err != nil {
			break
		}
		offset += int64(entryHeaderSize)
		ref := Ref{
			Name: Name{key.Owner, blobID(header[:len(blobID{})])},
			hint: location{id, uint32(offset), binary.BigEndian.Uint32(header[len(blobID{}):])},
		}
		if ref.hint.length == 0 || ref.hint.length > maxPayload {
			return entries, nil
		}
		if _, err = io.ReadFull(in, resize(&payload, int(ref.hint.length))); err != nil {
			break
		}
		offset += int64(ref.hint.length)
		if scratch, err = decodePayload(scratch[:0], key, ref.id, payload); err == nil {
			entries = append(entries, blobEntry(ref))
		} else if !errors.Is(err, fault.Damaged) {
			break
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return entries, err
}
