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
	// Retry says that the caller's last change got ESTALE, so its names have just been looked up.
	Retry bool
	// Thread is the caller, as far as telling callers apart goes.
	Thread uint32
}

// requests makes each request take effect once, however a worker dies.
type requests struct {
	mu sync.Mutex
	// unanswered has the results of changes whose callers have not been told.
	unanswered map[uint64]uint64
	// replayed has the results that the journal held when the volume was opened, until ExpectResent.
	replayed map[uint64]uint64
}

func (r *requests) note(results *map[uint64]uint64, c *change) {
	if c.request == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	put(results, c.request, c.result)
}

func put(results *map[uint64]uint64, id, result uint64) {
	if *results == nil {
		*results = map[uint64]uint64{}
	}
	(*results)[id] = result
}

func (r *requests) noteApplied(c *change)  { r.note(&r.unanswered, c) }
func (r *requests) noteReplayed(c *change) { r.note(&r.replayed, c) }

func (r *requests) outcome(request Request) (result uint64, done bool) {
	if !request.Resent {
		return 0, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	result, done = r.unanswered[request.ID]
	return result, done
}

// needed returns the results that a next worker may be asked for.
func (r *requests) needed(takingOver bool) map[uint64]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if takingOver && r.replayed != nil {
		return r.replayed // Nothing has been served yet, and nothing changes it any more.
	}
	return maps.Clone(r.unanswered)
}

// Answered says that the caller of a change has its result.
func (v *Volume) Answered(id uint64) {
	v.requests.mu.Lock()
	defer v.requests.mu.Unlock()
	delete(v.requests.unanswered, id)
}

// ExpectResent names the only requests of an earlier worker that will come again. Answered must follow each.
func (v *Volume) ExpectResent(ids []uint64) {
	r := &v.requests
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		if result, done := r.replayed[id]; done {
			put(&r.unanswered, id, result)
		}
	}
	r.replayed = nil
}

// TakingOver makes seals keep every replayed result until done, since any of them
// may yet be expected. Done waits for the replacements that an earlier worker began.
func (s *Store) TakingOver() (done func()) {
	s.takingOver.Store(true)
	return func() {
		s.takingOver.Store(false)
		s.finishing.Wait()
	}
}
