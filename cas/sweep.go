package cas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Run carries out a plan, and returns the steps that it did. It leaves a pack that
// a Writer has come to need since, and goes on past one that is damaged.
//
// A blob's new copy is durable before its old one goes, so a crash leaves at worst both.
func (w *Sweep) Run(ctx context.Context, plan Plan) (done []Step, err error) {
	s := w.store
	w.marks = markSet{}
	owners := make([]*keys.Key, len(plan.Steps))
	for i, step := range plan.Steps {
		state, _ := s.state(step.id)
		if owners[i], err = s.ring.Of(state.owner); err != nil {
			return nil, err
		}
		s.stopGrowth(state.owner, step.id)
	}
	var damage error
	changed := map[*keys.Key]bool{}
	for i := 0; i < len(plan.Steps) && err == nil; i++ {
		step := plan.Steps[i]
		if !s.condemn(step.id, w.horizon) {
			continue
		}
		if err = s.drop(ctx, owners[i], step); err == nil {
			done, changed[owners[i]] = append(done, step), true
			continue
		}
		if s.pardon(step.id); errors.Is(err, fault.Damaged) {
			damage, err = cmp.Or(damage, err), nil
		}
	}
	if len(done) > 0 {
		err = errors.Join(err, s.dir.Sync())
	}
	for key := range changed {
		_ = s.prune(key) // An index that fails is rebuilt, and then has nothing to prune.
	}
	return done, cmp.Or(err, damage)
}

// drop moves a pack's live entries and deletes it. On a disk with no room for
// them all, it moves the last ones and cuts the pack short, again and again.
func (s *Store) drop(ctx context.Context, key *keys.Key, step Step) error {
	live := step.live
	for ctx.Err() == nil && len(live) > 0 {
		last := location{step.id, live[len(live)-1].offset, live[len(live)-1].length}
		room := s.dir.Room() / 2
		if room < step.LiveBytes {
			if err := s.shorten(key, step.id, last.end()); err != nil {
				return err
			}
		}
		first := len(live) - 1
		for size := int64(last.length); first > 0 && size+int64(live[first-1].length) < room; first-- {
			size += int64(live[first-1].length)
		}
		if err := s.move(key, step.id, live[first:]); err != nil {
			return err
		}
		live = live[:first]
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.indexer.scanning.Lock()
	defer s.indexer.scanning.Unlock()
	s.indexer.rescanned = false
	return s.remove(step.id)
}

func (s *Store) shorten(key *keys.Key, id packID, size int64) error {
	s.indexer.scanning.Lock()
	defer s.indexer.scanning.Unlock()
	s.indexer.rescanned = false
	file, err := s.dir.Open(packName(key.Owner, id))
	if err != nil {
		return err
	}
	defer file.Close()
	s.setSize(id, size)
	return errors.Join(file.Truncate(size), file.Sync())
}

// move makes durable, indexed copies of entries. It compresses those that were stored in a hurry.
func (s *Store) move(key *keys.Key, from packID, entries []extent) error {
	out := s.NewWriter(key)
	defer out.Abandon()
	var entry, blob []byte
	for _, at := range entries {
		id, err := s.readEntry(key, location{from, at.offset, at.length}, &entry)
		if errors.Is(err, errMalformed) || errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			err = fault.Damaged.Errorf("it is damaged at byte %d", at.offset)
		}
		if err == nil && entry[entryHeaderSize] == codecPlain {
			if blob, err = decodePayload(blob[:0], key, id, entry[entryHeaderSize:]); err == nil && mayCompress(blob) {
				entry = encodeEntry(entry[:0], key, id, blob, true)
			}
		}
		if err == nil {
			_, err = out.add(id, entry)
		}
		if err != nil {
			return fmt.Errorf("repack %s: %w", s.where(Ref{Name{owner: key.Owner}, location{pack: from}}), err)
		}
	}
	defer s.awaitIndex()
	return out.Commit()
}
