package cas

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// A pack is repacked once one part in maxWaste of it is dead.
const maxWaste = 8

// Step is one pack that a sweep drops, after moving what is alive in it.
type Step struct {
	// Pack is the name of the file or the object.
	Pack             string
	Bytes, LiveBytes int64

	id   packID
	live []extent // in the order of the pack
}

func (step *Step) measure() {
	for _, entry := range step.live {
		step.LiveBytes += int64(entryHeaderSize) + int64(entry.length)
	}
	if len(step.live) > 0 {
		step.LiveBytes += disk.HeaderSize
	}
}

// extent is a location in a pack that is known.
type extent struct{ offset, length uint32 }

// Plan is what a sweep will do.
type Plan struct {
	// Steps are in their order: what costs least comes first, and makes room for the rest.
	Steps []Step
	// LiveBytes is in all packs. SparedBytes is the rest of those that are in use, or within the grace.
	LiveBytes, SparedBytes int64
	// Bytes is the size of all packs before the steps.
	Bytes int64
}

// Spare returns the plan with none but some of its steps.
func (p Plan) Spare(except []Step) Plan {
	for _, step := range p.Steps {
		p.SparedBytes += step.Bytes - step.LiveBytes
	}
	for _, step := range except {
		p.SparedBytes -= step.Bytes - step.LiveBytes
	}
	p.Steps = except
	return p
}

// Add joins another owner's plan to this one.
func (p *Plan) Add(other Plan) {
	p.Steps = append(p.Steps, other.Steps...)
	p.LiveBytes, p.SparedBytes, p.Bytes = p.LiveBytes+other.LiveBytes, p.SparedBytes+other.SparedBytes, p.Bytes+other.Bytes
}

// add counts a pack, and drops it if that is allowed and worth it.
func (p *Plan) add(step Step, spared bool) {
	p.LiveBytes, p.Bytes = p.LiveBytes+step.LiveBytes, p.Bytes+step.Bytes
	if dead := step.Bytes - step.LiveBytes; spared {
		p.SparedBytes += max(dead, 0)
	} else if dead*maxWaste >= step.Bytes {
		slices.SortFunc(step.live, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
		p.Steps = append(p.Steps, step)
	}
}

func (p *Plan) sort() {
	slices.SortFunc(p.Steps, func(a, b Step) int { return cmp.Or(cmp.Compare(a.LiveBytes, b.LiveBytes), cmp.Compare(a.Pack, b.Pack)) })
}

func errMissing(count int) error {
	if count == 0 {
		return nil
	}
	return fault.Damaged.Errorf("%d blobs that are needed are in no pack", count)
}

// Plan decides what to drop from a store with no bucket. It spares the packs that were written to within the
// grace. The index says which copy of a blob is kept, so it must locate every live one.
func (w *Sweep) Plan(ctx context.Context, grace time.Duration) (plan Plan, err error) {
	s := w.store
	s.catchUp(false)
	states := s.states()
	live, missing, err := w.locateAll(ctx)
	if (missing > 0 || err != nil) && ctx.Err() == nil {
		s.catchUp(true)
		live, missing, err = w.locateAll(ctx)
	}
	if err := cmp.Or(err, errMissing(missing)); err != nil {
		return plan, err
	}
	for id, state := range states {
		if _, err := s.ring.Of(state.owner); errors.Is(err, keys.ErrErased) {
			continue
		} else if err != nil {
			return plan, err
		}
		step := Step{Pack: packName(state.owner, id), Bytes: state.size, id: id, live: live[id]}
		step.measure()
		spared, err := w.spares(step.Pack, state, grace)
		if err != nil {
			return plan, err
		}
		plan.add(step, spared)
	}
	plan.sort()
	return plan, nil
}

func (w *Sweep) spares(name string, state packState, grace time.Duration) (bool, error) {
	if state.size == unknownSize {
		return false, fault.Other.Errorf("the size of %s is unknown: restart the daemon", w.store.dir.Path(name))
	}
	if state.used >= w.horizon || grace == 0 {
		return state.used >= w.horizon, nil
	}
	_, modified, err := w.store.dir.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return time.Since(modified) < grace, err
}

// locateAll returns the live entries of each pack, and how many required blobs have none.
func (w *Sweep) locateAll(ctx context.Context) (live map[packID][]extent, missing int, err error) {
	live = map[packID][]extent{}
	for _, key := range w.store.ring.All() {
		lacking, err := w.locate(ctx, key, w.store.has, live)
		if err != nil {
			return nil, 0, err
		}
		missing += lacking
	}
	return live, missing, nil
}

// locate is locateAll for one owner, and takes only the locations that it is told are there.
func (w *Sweep) locate(ctx context.Context, key *keys.Key, isThere func(location) bool, live map[packID][]extent) (missing int, err error) {
	w.store.awaitIndex()
	missing, prefix := w.required[key.Owner], indexKey(catalog.SpaceBlob, key.Owner, nil)
	err = w.store.index.Scan(key, prefix, func(entry catalog.Entry) error {
		marked := w.marks.get(shortID(entry.Key[len(prefix):]))
		if at := decodeLocation(string(entry.Value)); marked != 0 && isThere(at) {
			if live[at.pack] = append(live[at.pack], extent{at.offset, at.length}); marked&markedRequired != 0 {
				missing--
			}
		}
		return ctx.Err()
	})
	return missing, err
}
