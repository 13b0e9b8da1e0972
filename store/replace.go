package store

import (
	"errors"
	"slices"
	"time"

	"github.com/loamfs/loam/cas"
)

// Replacement turns a volume, mounted or not, into another state. Its steps are
// Hold, a seal, Plan, making the planned state durable, Install and End. Reads
// go on throughout. End must be called, and abandons whatever was not installed.
type Replacement struct {
	// StillOpen has the paths of the replaced files that a process holds. Plan sets it.
	StillOpen []string
	// Exact says that the target is an edit of the live state itself, with its excluded files and mount points.
	Exact bool

	volume       *Volume
	notifier     Notifier // nil if no kernel is attached
	reserved     Ino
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
	var err error
	if !r.Exact {
		target, err = v.store.keepLocal(out, live, target, &rules)
	}
	if err != nil || r.notifier == nil {
		r.state = target // With no kernel, nobody depends on inode numbers.
		return r.state, err
	}
	live.NextIno = target.NextIno
	p, err := v.store.newPlan(out, live, target, v.kernel)
	if err == nil {
		p.reserved = r.reserved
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
	r.volume.gate.end()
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

// FinishReplacement stands in for the End of a replacement that an earlier worker
// began. It returns at once, and treats every name as replaced until awaitKernel has
// returned. No other replacement may begin until TakingOver is done.
func (v *Volume) FinishReplacement(awaitKernel func()) {
	v.attachment.RLock()
	v.stale.all.Store(true)
	v.store.finishing.Go(func() {
		defer v.attachment.RUnlock()
		awaitKernel()
		v.stale.end()
	})
}
