// Package journal is the log of a volume's changes that are not yet sealed.
// Records are numbered without gaps, and live in segment files named
// VOLUME-FIRST, so that a seal frees its part by deleting whole files.
package journal

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/records"
)

var format = disk.Format{Name: "journal", Magic: "loamjnl", Version: 1}

// Position is the number of a record.
type Position uint64

type segment struct {
	first Position
	log   *records.Log
}

// Journal is one volume's log. Append and Rotate must not overlap each other.
type Journal struct {
	dir    disk.Dir
	volume string
	key    *keys.Key

	next    Position
	current *records.Log // nil until the first Append after a Rotate

	dropping sync.WaitGroup

	mu       sync.Mutex
	segments []segment // oldest first; replaced, never changed in place
}

// Open replays the records from a position on. It stops at the first gap, which
// a power cut leaves among unsynced records, so the result is a state that existed.
func Open(dir disk.Dir, volume string, key *keys.Key, from Position, apply func(record []byte) error) (*Journal, error) {
	j := &Journal{dir: dir, volume: volume, key: key, next: from}
	found, err := j.find()
	if err != nil {
		return nil, err
	}
	discarded := false
	for _, s := range found {
		if s.first == j.next {
			err := s.log.Replay(0, func(record []byte, _ int64) error {
				j.next++
				return apply(record)
			})
			if err != nil {
				return nil, errors.Join(err, s.log.Close(), j.Close())
			}
			if j.next > s.first {
				j.segments = append(j.segments, s)
				continue
			}
		}
		discarded = discarded || s.first > j.next
		if err := s.log.Remove(); err != nil {
			return nil, errors.Join(err, j.Close())
		}
	}
	if discarded {
		// Otherwise a segment past the gap could come back and continue newer records.
		if err := dir.Sync(); err != nil {
			return nil, errors.Join(err, j.Close())
		}
	}
	return j, nil
}

// Verify passes the records from a position on, and changes nothing. The journal may be in use.
func Verify(dir disk.Dir, volume string, key *keys.Key, from Position, visit func(record []byte) error) error {
	found, err := (&Journal{dir: dir, volume: volume, key: key}).find()
	for _, s := range found {
		if err == nil && s.first == from {
			err = s.log.Verify(func(record []byte, _ int64) error {
				from++
				return visit(record)
			})
		}
	}
	return err
}

// Remove deletes every segment of a volume whose journal is not open.
func Remove(dir disk.Dir, volume string, key *keys.Key) error {
	found, err := (&Journal{dir: dir, volume: volume, key: key}).find()
	for _, s := range found {
		err = errors.Join(err, s.log.Remove())
	}
	return err
}

func (j *Journal) find() ([]segment, error) {
	names, err := j.dir.Names()
	var found []segment
	for _, name := range names {
		if suffix, ok := strings.CutPrefix(name, j.volume+"-"); ok {
			if first, err := strconv.ParseUint(suffix, 16, 64); err == nil {
				found = append(found, j.segmentAt(Position(first)))
			}
		}
	}
	return found, err
}

func (j *Journal) segmentAt(first Position) segment {
	return segment{first, records.New(j.dir, fmt.Sprintf("%s-%016x", j.volume, first), format, j.key)}
}

// Append adds a record that survives this process.
func (j *Journal) Append(record []byte) error {
	if j.current != nil {
		if err := j.current.Append(record); err != nil {
			return err
		}
	} else {
		s := j.segmentAt(j.next)
		if err := s.log.Append(record); err != nil {
			return errors.Join(err, s.log.Remove())
		}
		j.current = s.log
		j.mu.Lock()
		j.segments = append(slices.Clip(j.segments), s)
		j.mu.Unlock()
	}
	j.next++
	return nil
}

// Rotate ends the current segment and returns the position of the next record.
func (j *Journal) Rotate() Position {
	j.current = nil
	return j.next
}

// Sync makes every appended record survive a power cut.
func (j *Journal) Sync() error {
	for _, s := range j.all() {
		if err := s.log.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// Drop deletes the records before a position that Rotate returned, once they are
// durably sealed. It does not wait: a segment that stays goes at the next Open.
func (j *Journal) Drop(before Position) {
	j.mu.Lock()
	count := 0
	for count < len(j.segments) && j.segments[count].first < before {
		count++
	}
	dropped := j.segments[:count]
	j.segments = slices.Clone(j.segments[count:])
	j.mu.Unlock()
	for _, s := range dropped {
		j.dropping.Go(func() { _ = s.log.Remove() })
	}
}

// Close releases the descriptors and keeps the records.
func (j *Journal) Close() (err error) {
	j.dropping.Wait()
	for _, s := range j.all() {
		err = errors.Join(err, s.log.Close())
	}
	return err
}

func (j *Journal) all() []segment {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.segments
}
