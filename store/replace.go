package store

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
)

// Replacement turns a volume, mounted or not, into another state. Its steps are
// Hold, a seal, Plan, making the planned state durable, Install and End. Reads
// go on throughout. End must be called, and abandons whatever was not installed.
type Replacement struct {
	// StillOpen has the paths of the replaced files that a process holds. Plan sets it.
	StillOpen []string

	volume       *Volume
	notifier     Notifier // nil if no kernel is attached
	state        State
	invalidation Invalidation
	installed    bool
}

// Replace begins a replacement, after any other has ended.
func (v *Volume) Replace() (*Replacement, error) {
	v.replacing.Lock()
	v.attachment.RLock()
	r := &Replacement{volume: v}
	if v.kernel != nil {
		var err error
		if r.notifier, err = v.kernel.NewNotifier(); err != nil {
			v.attachment.RUnlock()
			v.replacing.Unlock()
			return nil, err
		}
	}
	return r, nil
}

// Hold makes every change wait.
func (r *Replacement) Hold() {
	r.volume.mu.Lock()
	defer r.volume.mu.Unlock()
	r.volume.held = true
}

// Plan returns the state that has the target's content, and in which every file
// and directory that need not change keeps its inode.
func (r *Replacement) Plan(out *cas.Writer, target State) (State, error) {
	v := r.volume
	v.mu.RLock()
	live, rules, dirty := v.totals.state(v.base.Root()), v.rules, v.dirtyLocked()
	v.mu.RUnlock()
	if dirty > 0 {
		return State{}, errors.New("a volume must be held and sealed before it is replaced")
	}
	target.NextIno = max(target.NextIno, live.NextIno)
	live.NextIno = target.NextIno
	target, err := v.store.keepLocal(out, live, target, &rules)
	if err != nil || r.notifier == nil {
		r.state = target // With no kernel, nobody depends on inode numbers.
		return r.state, err
	}
	live.NextIno = target.NextIno
	p, err := v.store.newPlan(out, live, target, v.kernel)
	if err == nil {
		r.state, err = p.run()
	}
	if err != nil {
		return State{}, err
	}
	r.invalidation, r.StillOpen = p.invalidation, p.stillOpen
	return r.state, r.notifier.Arm(&r.invalidation)
}

// Install switches to the planned state and lets changes go on.
func (r *Replacement) Install() {
	v := r.volume
	v.mu.Lock()
	defer v.mu.Unlock()
	v.base, v.sealed = v.store.forest.Tree(r.state.Root), r.state.totals()
	v.setTotalsLocked(v.sealed)
	v.stale.begin(&r.invalidation)
	v.sealer.lastChange = time.Now()
	r.installed = true
	r.resumeLocked()
}

func (r *Replacement) resumeLocked() {
	r.volume.held = false
	r.volume.resumed.Broadcast()
}

// End returns once the kernel has forgotten the old state. That waits for
// requests in flight, so the caller must not hold anything that a seal needs.
func (r *Replacement) End() (err error) {
	v := r.volume
	defer v.replacing.Unlock()
	defer v.attachment.RUnlock()
	v.mu.Lock()
	r.resumeLocked()
	v.mu.Unlock()
	if r.notifier != nil {
		err = r.notifier.Fire()
	}
	v.stale.end()
	if r.installed && err == nil {
		err = v.Reclaim(slices.Concat(r.invalidation.Listings, r.invalidation.Attributes)...)
	}
	return err
}

// keepLocal returns the target with what a restore leaves alone: the live
// state's excluded files and mount points, and the directories above them.
func (s *Store) keepLocal(out *cas.Writer, live, target State, rules *Rules) (State, error) {
	from := s.viewOf(live)
	excluded, err := from.places(volumeIno, kindExcluded)
	if err != nil {
		return target, err
	}
	paths := slices.Clone(rules.MountPoints)
	for _, at := range excluded {
		path, err := from.path(at)
		if err != nil {
			return target, err
		}
		paths = append(paths, path)
	}
	d, err := s.Draft(out, target)
	if err == nil {
		err = d.Configure(Rules{Exclude: rules.Exclude})
	}
	for i := 0; err == nil && i < len(paths); i++ {
		err = d.keep(from, paths[i])
	}
	if err != nil {
		return target, err
	}
	return d.Finish()
}

func (d Draft) keep(from *view, path string) error {
	source, into := Root, Root
	for _, name := range components(path) {
		a, err := from.lookup(Place{source, name})
		if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) {
			return nil // A mount point that was moved away.
		} else if err != nil {
			return err
		}
		ino, err := d.update(Request{}, func(t *tx) error {
			at := Place{into, name}
			existing, err := t.child(at)
			switch {
			case err != nil:
				return err
			case existing.exists() && existing.isDir() != a.IsDir():
				return fault.Conflict.Errorf("%q must stay, as an excluded file or a mount point, but the snapshot has something else at %q: move it away first", path, name)
			case existing.isDir():
				t.result = uint64(existing.ino)
				return nil
			case existing.exists():
				if err := t.prune(at); err != nil {
					return err
				}
			}
			return t.graft(at, from, a)
		})
		if source, into = a.Ino, Ino(ino); err != nil {
			return err
		}
	}
	return nil
}
