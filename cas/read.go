package cas

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

const (
	maxOpenPacks = 128
	// maxStretch is the most that one read of neighbouring entries takes in.
	maxStretch = 3 << 19
	// longStretch is part of a large file, which the kernel caches through the mount and reads ahead in.
	longStretch = 512 << 10
)

var stretches = sync.Pool{New: func() any { return new([]byte) }}

// Part asks for the bytes of a chunk from an offset on, as many as fill Out.
type Part struct {
	Chunk  Ref
	Offset int64
	Out    []byte
}

// View passes a verified blob to visit, which must not keep it.
func (s *Store) View(ref Ref, visit func(blob []byte) error) error {
	key, err := s.ring.Of(ref.owner)
	if err != nil {
		return err
	}
	blob := buffers.Get().(*[]byte)
	defer buffers.Put(blob)
	ref = s.follow(ref)
	for err = s.load(key, ref, blob); errors.Is(err, fault.Damaged); err = s.load(key, ref, blob) {
		// The blob may have moved since, or a sound copy may lie elsewhere.
		moved, found, failure := s.relocate(key, ref)
		if !found {
			return cmp.Or(failure, err)
		}
		ref = moved
	}
	if err != nil {
		return err
	}
	return visit(*blob)
}

func (s *Store) load(key *keys.Key, ref Ref, blob *[]byte) error {
	err := s.loadOnce(key, ref, blob)
	if errors.Is(err, errMalformed) && s.isSent(ref.hint.pack) {
		s.remote.cache.Forget(ref.inBucket()) // The damage may be the cache's alone.
		return s.loadOnce(key, ref, blob)
	}
	return err
}

func (s *Store) loadOnce(key *keys.Key, ref Ref, blob *[]byte) (err error) {
	payload := buffers.Get().(*[]byte)
	defer buffers.Put(payload)
	if ref.hint.length > maxPayload {
		err = errMalformed
	} else if err = s.readPack(ref, resize(payload, int(ref.hint.length))); err == nil {
		*blob, err = decodePayload((*blob)[:0], key, ref.id, *payload)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		err = fault.Damaged.Errorf("it is missing")
	}
	if err != nil {
		return fmt.Errorf("blob %s in %s: %w", ref, s.where(ref), err)
	}
	return nil
}

// Read fills parts of chunks, and updates their hints. Those that follow one another in a pack cost one read.
func (s *Store) Read(parts []Part) error {
	for len(parts) > 0 {
		if chunk, ok := s.chunks.GetIfPresent(parts[0].Chunk.Name); ok {
			if err := parts[0].fill(chunk); err != nil {
				return err
			}
			parts = parts[1:]
			continue
		}
		parts[0].Chunk = s.follow(parts[0].Chunk)
		count, length := 1, parts[0].Chunk.hint.length
		for ; count < len(parts) && length < maxStretch; count++ {
			if parts[count].Chunk = s.follow(parts[count].Chunk); !parts[count].Chunk.hint.follows(parts[count-1].Chunk.hint) {
				break
			}
			length += uint32(entryHeaderSize) + parts[count].Chunk.hint.length
		}
		err := errMalformed
		if length <= maxStretch+maxPayload {
			err = s.readStretch(parts[:count], int(length))
		}
		if errors.Is(err, fault.Unreachable) {
			return err
		}
		if err != nil {
			// One by one, each finds a moved blob or says what is wrong.
			for _, part := range parts[:count] {
				if err := s.View(part.Chunk, part.fill); err != nil {
					return err
				}
			}
		}
		s.noteRead(parts[:count])
		parts = parts[count:]
	}
	return nil
}

func (l location) follows(previous location) bool {
	return l.pack == previous.pack && l.length <= maxPayload && l.offset == previous.offset+previous.length+uint32(entryHeaderSize)
}

func (p Part) fill(chunk []byte) error {
	if p.Offset+int64(len(p.Out)) > int64(len(chunk)) {
		return fault.Damaged.Errorf("blob %s is shorter than its extent", p.Chunk)
	}
	copy(p.Out, chunk[p.Offset:])
	return nil
}

func (s *Store) readStretch(parts []Part, length int) error {
	first := parts[0].Chunk
	decode := func(stretch []byte) error { return s.decodeStretch(parts, stretch) }
	if length >= longStretch && !s.isSent(first.hint.pack) && s.dir.ViewUncached(packName(first.owner, first.hint.pack), int64(first.hint.offset), length, decode) == nil {
		return nil
	}
	buffer := stretches.Get().(*[]byte)
	defer stretches.Put(buffer)
	if err := s.readPack(first, resize(buffer, length)); err != nil {
		return err
	}
	return decode(*buffer)
}

func (s *Store) decodeStretch(parts []Part, stretch []byte) error {
	first := parts[0].Chunk
	key, err := s.ring.Of(first.owner)
	if err != nil {
		return err
	}
	chunk := buffers.Get().(*[]byte)
	defer buffers.Put(chunk)
	for _, part := range parts {
		payload := stretch[part.Chunk.hint.offset-first.hint.offset:][:part.Chunk.hint.length]
		if part.Offset == 0 && len(payload) == len(part.Out)+payloadOverhead && payload[0] == codecPlain {
			if _, err := decodePayload(part.Out[:0], key, part.Chunk.id, payload); err != nil {
				return err
			}
			continue
		}
		if *chunk, err = decodePayload((*chunk)[:0], key, part.Chunk.id, payload); err != nil {
			return err
		}
		if err := part.fill(*chunk); err != nil {
			return err
		}
		// The kernel keeps what it reads, so only the unread rest of a chunk is worth keeping here.
		if len(part.Out) < len(*chunk) && len(parts) <= 2 {
			s.chunks.Set(part.Chunk.Name, bytes.Clone(*chunk))
		}
	}
	return nil
}

// readPack fills out from where a reference's hint points.
func (s *Store) readPack(ref Ref, out []byte) error {
	for !s.isSent(ref.hint.pack) {
		file, err := s.reader(ref)
		if errors.Is(err, fs.ErrNotExist) && s.remote != nil {
			break // It has just been sent.
		} else if err != nil {
			return err
		}
		if _, err = file.ReadAt(out, int64(ref.hint.offset)); !errors.Is(err, os.ErrClosed) {
			return err
		}
	}
	return s.remote.readPack(ref, out)
}

func (s *Store) reader(ref Ref) (*disk.File, error) {
	id := ref.hint.pack
	s.mu.Lock()
	file := s.readers[id]
	s.mu.Unlock()
	if file != nil {
		return file, nil
	}
	file, err := s.openPack(packName(ref.owner, id))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if raced := s.readers[id]; raced != nil {
		return raced, file.Close()
	}
	if s.packs[id] == nil {
		return nil, errors.Join(fs.ErrNotExist, file.Close()) // An open descriptor would keep a dropped pack's space.
	}
	for victim := range s.readers {
		if len(s.readers) < maxOpenPacks {
			break
		}
		s.closeReaderLocked(victim)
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
