package cas

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

const (
	// maxUploads bounds memory, since each holds its pack.
	maxUploads = 4
	// A pack that is not full waits between one and two of these for more blobs, unless Flush wants it.
	sendInterval = 4 * time.Second
)

// sender moves packs to the bucket.
type sender struct {
	closing context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// The store's mu guards the rest.
	unsent   map[packID]*unsentPack
	queue    []packID
	uploads  int
	progress chan struct{} // closed and replaced when an upload ends
	failures int
	failure  error // the last
}

type unsentPack struct {
	bytes int64
	since time.Time
	due   bool // it is in the queue or on its way
}

func (s *Store) startSending() {
	x := &s.remote.sender
	x.closing, x.stop = context.WithCancel(context.Background())
	x.unsent, x.progress = map[packID]*unsentPack{}, make(chan struct{})
	for id, state := range s.states() {
		size, modified, err := s.dir.Stat(packName(state.owner, id))
		if err != nil {
			modified = time.Now() // Its upload will say what is wrong.
		}
		x.unsent[id] = &unsentPack{bytes: size, since: modified}
	}
	x.running.Go(func() {
		for before, tick := time.Now(), time.Tick(sendInterval); ; {
			s.mu.Lock()
			horizon := s.holds.horizon()
			maps.DeleteFunc(s.remote.used, func(_ packID, at moment) bool { return at < horizon })
			for id, pack := range x.unsent {
				if pack.since.Before(before) {
					s.queueLocked(id)
				}
			}
			s.mu.Unlock()
			s.remote.cache.Trim() // Other programs may need the disk.
			select {
			case now := <-tick:
				before = now.Add(-sendInterval)
			case <-x.closing.Done():
				return
			}
		}
	})
}

func (s *Store) stopSending() {
	s.mu.Lock()
	s.remote.sender.stop()
	s.mu.Unlock()
	s.remote.sender.running.Wait()
}

// noteCommittedLocked has a pack sent: at once if it is full.
func (s *Store) noteCommittedLocked(p *pack) {
	x := &s.remote.sender
	if x.unsent[p.id] == nil {
		x.unsent[p.id] = &unsentPack{since: time.Now()}
	}
	if x.unsent[p.id].bytes = p.size; p.size >= packBytes {
		s.queueLocked(p.id)
	}
}

func (s *Store) queueLocked(id packID) {
	x := &s.remote.sender
	if x.unsent[id].due || x.closing.Err() != nil {
		return
	}
	x.unsent[id].due, x.queue = true, append(x.queue, id)
	if x.uploads < maxUploads {
		x.uploads++
		x.running.Go(s.sendQueued)
	}
}

// Flush returns once every blob that was committed before the call is in the bucket, if there is one. It fails
// as soon as an upload does, so an outage holds it for objects.Patience. The store then goes on trying.
func (s *Store) Flush(ctx context.Context) error {
	if s.remote == nil {
		return nil
	}
	x := &s.remote.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	var wanted []packID
	for id := range x.unsent {
		wanted = append(wanted, id)
		s.queueLocked(id)
	}
	for failures := x.failures; len(wanted) > 0; {
		if x.failures != failures {
			return x.failure
		}
		if err := errors.Join(ctx.Err(), x.closing.Err()); err != nil {
			return fault.Unreachable.Errorf("%d packs have yet to reach %s: %w", len(wanted), s.remote.bucket.URL(""), err)
		}
		progress := x.progress
		s.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		case <-x.closing.Done():
		}
		s.mu.Lock()
		wanted = slices.DeleteFunc(wanted, func(id packID) bool { return x.unsent[id] == nil })
	}
	return nil
}

func (s *Store) sendQueued() {
	x := &s.remote.sender
	var buffer []byte
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(x.queue) > 0 && x.closing.Err() == nil {
		id := x.queue[0]
		x.queue = x.queue[1:]
		s.mu.Unlock()
		err := s.send(x.closing, id, &buffer)
		if err != nil && x.closing.Err() == nil {
			s.log.Warn("cannot upload a pack", "error", err)
		}
		s.mu.Lock()
		if err == nil {
			delete(x.unsent, id)
		} else {
			// The others would most likely fail too. The next interval or Flush queues them again.
			for _, id := range append(x.queue, id) {
				x.unsent[id].due = false
			}
			x.queue, x.failure = nil, err
			x.failures++
		}
		close(x.progress)
		x.progress = make(chan struct{})
	}
	x.uploads--
}

// send uploads a pack with its index, and only then moves it to the cache. After a crash in between, it is sent again.
func (s *Store) send(ctx context.Context, id packID, buffer *[]byte) error {
	err := s.finish(id)
	s.catchUp(false)
	state, _ := s.state(id)
	if s.ring.Erased(state.owner) && state.writer == nil {
		return s.discard(id)
	} else if err != nil {
		return err
	}
	name := packName(state.owner, id)
	key, err := s.ring.Of(state.owner)
	if err != nil {
		return err
	}
	content, index, err := s.readForUpload(key, name, state.size, buffer)
	if err != nil {
		return fmt.Errorf("upload %s: %w", s.dir.Path(name), err)
	}
	object := objectName(key.Owner, id)
	*buffer = appendPackIndex(content, key, id, index)
	if err = s.remote.bucket.Create(ctx, object, *buffer); errors.Is(err, objects.ErrExists) {
		err = s.confirmSent(ctx, key, id, index)
	}
	if err != nil {
		return err
	}
	s.indexer.scanning.Lock()
	defer s.indexer.scanning.Unlock()
	if file, err := s.dir.Open(name); err == nil {
		_, _ = file.Truncate(int64(len(content))), file.Close() // Padding would only waste the cache.
	}
	_ = s.remote.cache.Adopt(object, s.dir, name, int64(len(content))) // Or else the file just goes.
	return s.remove(id)
}

// finish ends a pack's growth. If a Writer has it, that commits early what it has put there.
func (s *Store) finish(id packID) error {
	if writer := s.stopWriting(id); writer != nil {
		return writer.letGo(id)
	}
	return nil
}

// stopWriting keeps any further Writer from taking a pack, and returns the one that has it.
func (s *Store) stopWriting(id packID) *Writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.packs[id]
	if state == nil {
		return nil
	}
	state.finished = true
	s.stopGrowthLocked(state.owner, id)
	return state.writer
}

// readForUpload returns a pack without its padding, and its sound entries. Damaged bytes go too, as they are.
func (s *Store) readForUpload(key *keys.Key, name string, size int64, buffer *[]byte) (content []byte, index []indexEntry, err error) {
	file, err := s.dir.Open(name)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	const roomForIndex = 1 << 20
	size = min(size, maxPack)
	length, err := file.ReadAt(resize(buffer, int(size+min(size, roomForIndex)))[:size], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	content = (*buffer)[:length]
	end := len(bytes.TrimRight(content, "\x00"))
	scanEntries(key, content, func(id blobID, offset, length int) {
		index, end = append(index, indexEntry{id, extent{uint32(offset), uint32(length)}}), max(end, offset+length)
	})
	return content[:end], index, nil
}

// confirmSent checks that the object of an earlier upload has all of a pack's entries.
func (s *Store) confirmSent(ctx context.Context, key *keys.Key, id packID, index []indexEntry) error {
	name := objectName(key.Owner, id)
	object, err := s.remote.bucket.Get(ctx, name)
	if err != nil {
		return err
	}
	sent, _ := decodePackIndex(key, id, object)
	present := make(map[indexEntry]bool, len(sent))
	for _, entry := range sent {
		present[entry] = true
	}
	if slices.ContainsFunc(index, func(entry indexEntry) bool { return !present[entry] }) {
		return fault.Damaged.Errorf("%s lacks some of %s: it is damaged, or came from a copy of this home; delete it, and it is sent again",
			s.remote.bucket.URL(name), s.dir.Path(packName(key.Owner, id)))
	}
	return nil
}
