package store

import (
	"errors"
	"sync"
	"syscall"
	"time"
)

const (
	// retryPatience bounds the wait for a refused thread, which may have been killed.
	retryPatience = time.Second
	writerPoll    = time.Millisecond
)

// ErrBeingWritten refuses to reserve a file that a process has open for writing.
var ErrBeingWritten = errors.New("a process has the file open for writing")

// gate keeps writers away from a file that is about to be replaced by an edit of
// itself, since what they wrote to the old inode afterwards would be lost.
type gate struct {
	mu       sync.Mutex
	ended    sync.Cond // signals the end of a reservation
	reserved Ino
	opening  map[Ino]int
	// refused has the threads that are looking a name up again. The kernel does
	// that only once, so the next reservation waits for them.
	refused map[uint32]bool
}

func (g *gate) init() {
	g.ended.L, g.opening, g.refused = &g.mu, map[Ino]int{}, map[uint32]bool{}
}

// BeginOpen precedes an open for writing. Unless it fails, EndOpen must follow once the
// Kernel counts the file as open. ESTALE sends the kernel to the file that an edit left in its place.
func (v *Volume) BeginOpen(thread uint32, ino Ino) error {
	v.gate.enter(thread, ino)
	_, err := read(v, func(view view) (Attr, error) { return view.current(ino) })
	if err != nil {
		v.EndOpen(ino)
	}
	if errors.Is(err, syscall.ESTALE) {
		v.gate.refuse(thread)
	}
	return err
}

func (g *gate) enter(thread uint32, ino Ino) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.reserved == ino {
		g.ended.Wait()
	}
	g.opening[ino]++
	delete(g.refused, thread)
}

func (g *gate) refuse(thread uint32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.reserved != 0 {
		g.ended.Wait()
	}
	g.refused[thread] = true
}

// EndOpen follows BeginOpen.
func (v *Volume) EndOpen(ino Ino) {
	g := &v.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opening[ino]--; g.opening[ino] == 0 {
		delete(g.opening, ino)
	}
}

// current is attr, but fails with ESTALE for a file that an edit has superseded.
func (v *view) current(ino Ino) (Attr, error) {
	a, err := v.attr(ino)
	if err != nil || a.Links > 0 {
		return a, err
	}
	mark, _, err := v.get(orphanKey(ino))
	if mark == superseded {
		err = syscall.ESTALE
	}
	return a, err
}

// Reserve makes opens of a file for writing wait for the switch, and waits for those who have it open so to close it.
// They cannot after Hold, when it only confirms the reservation or moves it to another file.
func (r *Replacement) Reserve(ino Ino, patience time.Duration) error {
	g := &r.volume.gate
	if r.notifier == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.awaitLocked(min(patience, retryPatience), func() bool { return len(g.refused) == 0 })
	clear(g.refused)
	g.reserved, r.reserved = ino, ino
	if !g.awaitLocked(patience, func() bool { return g.opening[ino] == 0 && !r.volume.kernel.IsOpenToWrite(ino) }) {
		return ErrBeingWritten
	}
	return nil
}

// awaitLocked polls, so that closing a file costs nothing.
func (g *gate) awaitLocked(patience time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds(); {
		if !time.Now().Before(deadline) {
			return false
		}
		g.mu.Unlock()
		time.Sleep(writerPoll)
		g.mu.Lock()
	}
	return true
}

// end must come before the kernel is told anything: a waiting open may hold a lock that an invalidation needs.
func (g *gate) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reserved = 0
	g.ended.Broadcast()
}
