package snapshot

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// A wastefulStream is full of facts that have been replaced or deleted.
type wastefulStream struct {
	waste   int64
	compact func() (freed int64, err error)
}

// noteWaste prepares to compact a stream. That needs room, so it waits until the sweep has made some.
func (c *collection) noteWaste(held *holding) {
	l, key, id := c.library, held.key, ID(held.stream.String())
	stream := wastefulStream{waste: held.facts.Waste()}
	switch {
	case stream.waste == 0:
		return
	case held.history != nil:
		stream.compact = func() (int64, error) { return l.compactHistory(id) }
	case key.User == "":
		stream.compact = func() (int64, error) { return l.compactTenant(key) }
	default:
		stream.compact = held.book.Compact
	}
	c.wasteful = append(c.wasteful, stream)
}

// compactStreams is only for a home with no remote.
func (c *collection) compactStreams(ctx context.Context, dryRun bool) (freed int64, err error) {
	for _, stream := range c.wasteful {
		if dryRun {
			freed += stream.waste
		} else if ctx.Err() == nil {
			bytes, failure := stream.compact()
			if gone := errors.Is(failure, fault.NotFound) || errors.Is(failure, keys.ErrErased); !gone {
				freed, err = freed+bytes, cmp.Or(err, failure)
			}
		}
	}
	return freed, cmp.Or(err, ctx.Err())
}

func (l *Library) compactHistory(id ID) (int64, error) {
	h, err := l.reference(id)
	if err != nil {
		return 0, err
	}
	defer h.unreference()
	return h.book.Compact()
}

// compactTenant does nothing while a removed history has a stream left. Only
// the record of its removal tells such a stream from one whose birth is lost.
func (l *Library) compactTenant(key *keys.Key) (int64, error) {
	l.naming.Lock()
	defer l.naming.Unlock()
	if err := l.streams.Sync(); err != nil { // Or a power cut could bring one back.
		return 0, err
	}
	streams, err := l.index.Streams()
	if err != nil {
		return 0, err
	}
	book := l.ledgerOf(key).book
	facts, err := book.Facts()
	if err != nil || slices.ContainsFunc(streams, func(s catalog.StreamID) bool { return facts.Deleted(tableBirth, "", s.String()) }) {
		return 0, err
	}
	return book.Compact()
}
