package store

import (
	"maps"
	"sync"
)

// Request says who asks for a change. The zero Request is the daemon itself.
type Request struct {
	// ID, if not zero, is journalled with the change, and Answered must follow.
	ID uint64
	// Resent says that an earlier worker may have carried the request out.
	Resent bool
	// Thread is the caller, as far as telling callers apart goes.
	Thread uint32
}

// requests makes each request take effect once, however a worker dies.
type requests struct {
	mu sync.Mutex
	// unanswered has the results of changes whose callers have not been told.
	unanswered map[uint64]uint64
	// replayed has the results that the journal held when the volume was opened.
	replayed map[uint64]uint64
}

func (r *requests) note(results *map[uint64]uint64, c *change) {
	if c.request == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if *results == nil {
		*results = map[uint64]uint64{}
	}
	(*results)[c.request] = c.result
}

func (r *requests) noteApplied(c *change)  { r.note(&r.unanswered, c) }
func (r *requests) noteReplayed(c *change) { r.note(&r.replayed, c) }

func (r *requests) outcome(request Request) (result uint64, done bool) {
	if !request.Resent {
		return 0, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	result, done = r.replayed[request.ID]
	return result, done
}

func (r *requests) inHand() map[uint64]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.unanswered)
}

// Answered says that the caller of a change has its result.
func (v *Volume) Answered(id uint64) {
	v.requests.mu.Lock()
	defer v.requests.mu.Unlock()
	delete(v.requests.unanswered, id)
}

// ForgetReplayed says that no request of an earlier worker can still be resent.
func (v *Volume) ForgetReplayed() {
	v.requests.mu.Lock()
	defer v.requests.mu.Unlock()
	v.requests.replayed = nil
}
