package snapshot

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/store"
)

// holding is what one stream keeps alive, as its files have it. The index has no part in it.
type holding struct {
	stream catalog.StreamID
	key    *keys.Key     // nil if it is missing
	book   *catalog.Book // nil if nothing is known of the stream
	// failure says why the rest is missing.
	failure error
	facts   catalog.Facts

	// These are a history's.
	history  *History
	name     Name
	stamp    cluster.Stamp // with a remote: the facts are at least as new
	head     *head
	journals map[string]journalled // by route path
}

// journalled is what a volume's journal names.
type journalled struct {
	chunks  []cas.Ref
	failure error
}

// leftovers are the files of removed histories, which a crash kept from being deleted.
type leftovers struct {
	streams  map[catalog.StreamID]*keys.Key
	segments map[string][]string // by volume
}

// beginUpkeep lets one collection or check run at a time.
func (l *Library) beginUpkeep(ctx context.Context) (end func(), err error) {
	select {
	case l.upkeep <- struct{}{}:
		return func() { <-l.upkeep }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// survey visits every ledger and every history. A root that it misses was either
// made of what it visits and of new blobs, or retired by the time it returns.
func (l *Library) survey(ctx context.Context, visit func(*holding) error) (left leftovers, err error) {
	// Files are listed first, so that the record of each one's owner is there to be read.
	streams, err := l.index.Streams()
	if err != nil {
		return left, err
	}
	if left.segments, err = journal.Segments(l.journals); err != nil {
		return left, err
	}
	s := surveyor{l, ctx, visit, left.segments, map[catalog.StreamID]bool{}}
	tenants := map[string]*holding{}
	for _, key := range l.ring.All() {
		ledger, err := s.ledger(key)
		if err != nil {
			return left, err
		}
		if key.User == "" {
			tenants[key.Tenant] = ledger
		}
	}
	left.streams = map[catalog.StreamID]*keys.Key{}
	for _, stream := range slices.DeleteFunc(streams, func(stream catalog.StreamID) bool { return s.seen[stream] }) {
		_, owner, _ := ID(stream.String()).stream()
		stray := &holding{stream: stream}
		if stray.key, stray.failure = l.ring.Of(owner); errors.Is(stray.failure, keys.ErrErased) {
			continue
		} else if stray.failure == nil {
			tenant := tenants[stray.key.Tenant]
			if tenant != nil && tenant.failure != nil {
				continue // That is the cause, and has been visited.
			}
			if tenant != nil && tenant.facts.Deleted(tableBirth, "", stream.String()) {
				left.streams[stream] = stray.key
				continue
			}
			stray.failure = fault.Damaged.Errorf("%s belongs to no sandbox or drive, so its tenant's records or key are missing", l.index.Path(stream))
		}
		if err := visit(stray); err != nil {
			return left, err
		}
	}
	// A removal that hid a history from the survey retires its roots before it lets go of this lock.
	l.naming.Lock()
	defer l.naming.Unlock()
	return left, nil
}

type surveyor struct {
	library  *Library
	ctx      context.Context
	visit    func(*holding) error
	segments map[string][]string // those that no volume has claimed
	seen     map[catalog.StreamID]bool
}

// ledger visits an owner's own stream, and the histories that it lists.
func (s *surveyor) ledger(key *keys.Key) (*holding, error) {
	held := &holding{key: key, book: s.library.current(key).book}
	held.stream = held.book.ID()
	held.facts, held.failure = held.book.Facts()
	s.seen[held.stream] = true
	if err := cmp.Or(s.ctx.Err(), s.visit(held)); err != nil || held.failure != nil {
		return held, err
	}
	var ids []ID
	for fact := range held.facts.Group(tableBirth, "") {
		var b birth
		if err := catalog.Unmarshal(fact.Value, &b); err != nil {
			return nil, err
		}
		ids = append(ids, b.ID)
	}
	for some := range slices.Chunk(ids, parallelStreams) {
		if err := s.histories(some); err != nil {
			return nil, err
		}
	}
	return held, nil
}

// histories overlaps their requests to the bucket, and visits them in turn.
func (s *surveyor) histories(ids []ID) (err error) {
	if s.library.remote != nil {
		fetched := make(chan *History, len(ids))
		_ = inParallel(ids, func(id ID) error { // Each visit meets any failure again.
			h, err := s.library.reference(id)
			if err == nil {
				fetched <- h
			}
			return err
		})
		close(fetched)
		defer func() {
			for h := range fetched {
				h.unreference()
			}
		}()
	}
	for i := 0; i < len(ids) && err == nil; i++ {
		err = cmp.Or(s.ctx.Err(), s.history(ids[i]))
	}
	return err
}

func (s *surveyor) history(id ID) error {
	stream, _, err := id.stream()
	if err != nil {
		return err
	}
	s.seen[stream] = true
	h, err := s.library.referenceUnread(id)
	if errors.Is(err, keys.ErrErased) {
		return nil
	} else if err != nil {
		return s.visit(&holding{stream: stream, failure: err})
	}
	defer h.unreference()
	held := &holding{stream: stream, key: h.key, book: h.book, history: h}
	first, err := s.library.firstHead(h.key, id)
	held.name = first.Info.Name
	if err == nil {
		err = h.load()
	}
	if err == nil {
		err = h.refresh()
	}
	if err == nil && s.library.remote != nil {
		held.stamp, _, err = h.book.Stamp()
	}
	if err == nil {
		err = s.readJournals(held)
	}
	if err == nil {
		held.facts, err = h.book.Facts()
	}
	if held.failure = err; errors.Is(err, fault.NotFound) {
		return nil
	} else if errors.Is(err, fault.Unreachable) {
		return err
	}
	return s.visit(held)
}

// readJournals waits for a seal that is under way, whose blobs nothing else may keep.
func (s *surveyor) readJournals(held *holding) error {
	h := held.history
	h.mu.Lock()
	defer h.mu.Unlock()
	held.head, held.journals = h.head.Load(), map[string]journalled{}
	for route := range held.head.Info.Volumes {
		// A newer segment names only chunks that have been alive since the survey began.
		volume := h.volumeID(route)
		if s.segments[volume] == nil || h.replica {
			continue
		}
		delete(s.segments, volume)
		chunks := map[cas.Ref]bool{}
		err := journal.Verify(s.library.journals, volume, h.key, held.head.Journals[route], func(record []byte) error {
			named, err := store.ChunksIn(record)
			for _, chunk := range named {
				chunks[chunk] = true
			}
			return err
		})
		held.journals[route] = journalled{slices.Collect(maps.Keys(chunks)), err}
	}
	return h.checkOpenLocked()
}

// values returns the encoded facts, and the head, which a history that has never changed has only in a box.
func (held *holding) values() ([][]byte, error) {
	encoded, err := catalog.Marshal(held.head)
	values := [][]byte{encoded}
	for fact := range held.facts.All() {
		values = append(values, fact.Value)
	}
	return values, err
}

// snapshots returns a history's snapshots, oldest first.
func (held *holding) snapshots() (all []Snapshot, err error) {
	for fact := range held.facts.Group(tableSnapshot, "") {
		all = append(all, Snapshot{})
		err = cmp.Or(err, catalog.Unmarshal(fact.Value, &all[len(all)-1]))
	}
	slices.SortFunc(all, func(a, b Snapshot) int { return cmp.Compare(a.Number, b.Number) })
	return all, err
}
