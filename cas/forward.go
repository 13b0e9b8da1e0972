package cas

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// Trees keep their hints when a collection moves blobs. So a dropped pack leaves a forward, an
// empty object named "moved/OWNER/FROM-TO", for each pack that has its live blobs. Forwards only
// spare a reader the indexes of all the other packs, and may be deleted.

func forwardsOf(owner keys.Owner) string { return "moved/" + owner.String() + "/" }

func forwardName(owner keys.Owner, from, to packID) string {
	return forwardsOf(owner) + from.String() + "-" + to.String()
}

// listForwards returns the targets of each pack whose id starts with a prefix.
func (s *Store) listForwards(ctx context.Context, owner keys.Owner, prefix string) (map[packID][]packID, error) {
	forwards := map[packID][]packID{}
	err := objects.Walk(ctx, s.remote.bucket, forwardsOf(owner)+prefix, "", func(object objects.Object) error {
		first, second, _ := strings.Cut(path.Base(object.Name), "-")
		from, isPack := parsePackID(first)
		if to, ok := parsePackID(second); ok && isPack {
			forwards[from] = append(forwards[from], to)
		}
		return nil
	})
	if err != nil {
		return nil, unreachable(err)
	}
	return forwards, nil
}

// learnForwarded reads into the index the packs that a dropped one's blobs have moved to.
func (s *Store) learnForwarded(key *keys.Key, dropped packID) error {
	_, err, _ := s.remote.learning.Do(dropped.String(), func() (any, error) {
		ctx, seen := s.remote.sender.closing, map[packID]bool{dropped: true}
		for queue := []packID{dropped}; len(queue) > 0; queue = queue[1:] {
			forwards, err := s.listForwards(ctx, key.Owner, queue[0].String())
			if err != nil {
				return nil, err
			}
			for _, to := range forwards[queue[0]] {
				if seen[to] {
					continue
				}
				seen[to] = true
				object, err := s.findPack(ctx, key.Owner, to)
				if err == nil && s.remote.mayHave(to) {
					err = s.learnPack(ctx, key, to, object, true)
				}
				if err != nil {
					return nil, err
				}
				if !s.remote.mayHave(to) {
					queue = append(queue, to)
				}
			}
		}
		return nil, nil
	})
	return err
}

// forward leaves the forwards of steps whose blobs have moved, and deletes those that no live hint leads to.
func (w *Sweep) forward(ctx context.Context, key *keys.Key, steps []Step) error {
	s := w.store
	forwards, err := s.listForwards(ctx, key.Owner, "")
	if err != nil {
		return err
	}
	needed := map[packID]bool{}
	var need func(packID)
	need = func(id packID) {
		if !needed[id] {
			needed[id] = true
			for _, to := range forwards[id] {
				need(to)
			}
		}
	}
	for from := range forwards {
		if w.hinted[from] {
			need(from)
		}
	}
	work, ctx := inParallel(ctx)
	for from, targets := range forwards {
		for _, to := range targets {
			if !needed[from] {
				work.Go(func() error { return s.remote.bucket.Delete(ctx, forwardName(key.Owner, from, to)) })
			}
		}
	}
	for _, step := range steps {
		if w.hinted[step.id] || needed[step.id] {
			work.Go(func() error { return w.forwardPack(ctx, key, step) })
		}
	}
	return work.Wait()
}

func (w *Sweep) forwardPack(ctx context.Context, key *keys.Key, step Step) error {
	s := w.store
	index, err := s.readPackIndex(ctx, key, step.id, objects.Object{Name: step.Pack, Size: step.Bytes})
	if errors.Is(err, fault.Damaged) || errors.Is(err, objects.ErrMissing) {
		return nil
	}
	targets := map[packID]bool{step.id: true}
	for i := 0; i < len(index) && err == nil; i++ {
		if w.marks.get(index[i].id.short()) == 0 {
			continue
		}
		if moved, found := s.locate(key, index[i].id); found && !targets[moved.hint.pack] {
			targets[moved.hint.pack] = true
			err = s.remote.bucket.Put(ctx, forwardName(key.Owner, step.id, moved.hint.pack), nil)
		}
	}
	return err
}
