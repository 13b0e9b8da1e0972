package cas

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// In a bucket each owner is swept alone: PlanFor, Evacuate, and once the caller has committed the steps, Drop.

// evacuationBytes is how much is moved before it is sent, which bounds what this disk must hold.
const evacuationBytes = 8 * packBytes

// PlanFor is Plan for one owner's packs in the bucket.
func (w *Sweep) PlanFor(ctx context.Context, key *keys.Key, grace time.Duration) (plan Plan, err error) {
	s := w.store
	st, err := s.standingOf(key)
	if err == nil {
		err = s.Flush(ctx)
	}
	if err != nil {
		return plan, err
	}
	listed, err := s.listPacks(ctx, key, st)
	if err != nil {
		return plan, err
	}
	// The index may also know of packs that another host has dropped, however long ago. So a use
	// proves nothing of a pack that was not listed, and says only that it may have been made since.
	var unasked error
	stays := func(at location) bool {
		if at.end() <= listed[at.pack].Size {
			return !st.dropped[at.pack]
		}
		there := unasked == nil && s.isUsedSince(at.pack, w.horizon)
		if there {
			there, unasked = s.stays(ctx, key, st, at.pack)
		}
		return there
	}
	live, missing := map[packID][]extent{}, 0
	for _, again := range []bool{false, true} {
		clear(live)
		if err = s.learnListed(ctx, key, st, listed, again); err == nil {
			missing, err = w.locate(ctx, key, stays, live)
		}
		if err = cmp.Or(err, unasked); missing == 0 || err != nil {
			break
		}
	}
	if err := cmp.Or(err, errMissing(missing)); err != nil {
		return plan, err
	}
	for id, object := range listed {
		step := Step{Pack: object.Name, Bytes: object.Size, id: id, live: live[id]}
		if step.measure(); len(step.live) > 0 {
			step.LiveBytes += packIndexBytes(len(step.live))
		}
		young := grace > 0 && time.Since(object.Created) < grace
		plan.add(step, !st.dropped[id] && (young || s.isUsedSince(id, w.horizon)))
	}
	plan.sort()
	return plan, nil
}

func (s *Store) isUsedSince(id packID, horizon moment) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.packs[id] != nil || s.remote.used[id] >= horizon
}

// condemnSent is condemn for a pack in the bucket. There is no pardon, since a commit that failed may have taken effect.
func (s *Store) condemnSent(id packID, horizon moment) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.packs[id] != nil || s.remote.used[id] >= horizon {
		return false
	}
	s.remote.condemned[id] = true
	return true
}

// Evacuate gives the bucket new copies of what is alive in a plan's packs, and returns the steps that
// then need only a Drop. It leaves a pack that a Writer has come to need since, and goes on past one that is damaged.
func (w *Sweep) Evacuate(ctx context.Context, key *keys.Key, plan Plan) (ready []Step, damage, err error) {
	s := w.store
	var unsent int64
	for _, step := range plan.Steps {
		if !s.condemnSent(step.id, w.horizon) {
			continue
		}
		if err = s.evacuate(ctx, key, step); errors.Is(err, fault.Damaged) {
			damage = cmp.Or(damage, err)
			continue
		}
		if unsent += step.LiveBytes; unsent >= evacuationBytes && err == nil {
			unsent, err = 0, s.Flush(ctx)
		}
		if err != nil {
			return nil, nil, err
		}
		ready = append(ready, step)
	}
	if err := s.Flush(ctx); err != nil {
		return nil, nil, err
	}
	if err := w.forward(ctx, key, ready); err != nil {
		return nil, nil, explainDeletion(err)
	}
	return ready, damage, nil
}

func (s *Store) evacuate(ctx context.Context, key *keys.Key, step Step) error {
	if len(step.live) == 0 {
		return ctx.Err()
	}
	ranges := make([]objects.Range, len(step.live))
	for i, at := range step.live {
		ranges[i] = objects.Range{Name: step.Pack, Start: int64(at.offset) - int64(entryHeaderSize), End: int64(at.offset) + int64(at.length)}
	}
	_ = s.remote.cache.Prefetch(ctx, ranges) // The reads below meet any failure again.
	err := s.move(key, step.id, step.live)
	if s.remote.cache.Forget(objects.Range{Name: step.Pack, End: step.Bytes}); errors.Is(err, fault.Damaged) {
		err = s.move(key, step.id, step.live) // The damage may have been the cache's alone.
	}
	return cmp.Or(err, ctx.Err())
}

// Drop deletes packs from the bucket, and from the cache and the index here.
func (w *Sweep) Drop(ctx context.Context, key *keys.Key, steps []Step) error {
	s := w.store
	work, ctx := inParallel(ctx)
	for _, step := range steps {
		s.remote.noteAbsent(step.id)
		s.remote.cache.Forget(objects.Range{Name: step.Pack, End: step.Bytes})
		work.Go(func() error { return s.remote.bucket.Delete(ctx, step.Pack) })
	}
	_ = s.prune(key) // An index that fails is rebuilt, and then has nothing to prune.
	return explainDeletion(work.Wait())
}

// explainDeletion keeps the refusal of a bucket whose policy allows no deleting from passing for an outage.
func explainDeletion(err error) error {
	if err == nil || errors.Is(err, fault.Refused) {
		return err
	}
	return unreachable(err)
}
