package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"strconv"
	"time"
)

// reconnectPause keeps a stream that ends at once from being asked for in a tight loop.
const reconnectPause = 50 * time.Millisecond

// EventQuery chooses events, which are this host's audit records as they are made.
type EventQuery struct {
	AuditFilter
	// After is the Number of the last event that the caller has. If it is nil, events start from now.
	After *uint64
}

// Events returns once it is subscribed. The sequence misses and repeats nothing across restarts of the
// worker, and can be ranged over once. It ends with an error, such as that of ctx, which must end if it is not used.
func (c *Client) Events(ctx context.Context, query EventQuery) (iter.Seq2[AuditRecord, error], error) {
	resp, after, err := c.subscribe(ctx, query) //nolint:bodyclose // The sequence closes it.
	if err != nil {
		return nil, err
	}
	return func(yield func(AuditRecord, error) bool) {
		for err == nil {
			if !c.follow(ctx, resp, &after, yield) {
				return
			}
			time.Sleep(reconnectPause)
			resp, after, err = c.subscribe(ctx, EventQuery{query.AuditFilter, new(after)}) //nolint:bodyclose // follow closes it.
		}
		yield(AuditRecord{}, err)
	}, nil
}

// EventsAfterHeader has, in the reply with a stream of events, the number after which they start.
const EventsAfterHeader = "Loam-Events-After"

func (c *Client) subscribe(ctx context.Context, query EventQuery) (resp *http.Response, after uint64, err error) {
	values := query.query()
	if query.After != nil {
		values.Set("after", strconv.FormatUint(*query.After, 10))
	}
	if resp, err = c.send(ctx, http.MethodGet, "/events", values, nil); err != nil {
		return nil, 0, err
	}
	if after, err = strconv.ParseUint(resp.Header.Get(EventsAfterHeader), 10, 64); err != nil {
		return nil, 0, errors.Join(c.unreadable(ctx, resp, err), resp.Body.Close())
	}
	return resp, after, nil
}

// follow yields the events of one connection, and reports whether to go on with another.
func (c *Client) follow(ctx context.Context, resp *http.Response, after *uint64, yield func(AuditRecord, error) bool) bool {
	defer resp.Body.Close()
	for line, err := range c.lines(ctx, resp) {
		switch {
		case err != nil && (line.Error != nil || !errors.Is(err, Unreachable)):
			yield(AuditRecord{}, err)
			return false
		case line.Reached != nil:
			*after = *line.Reached
		case line.Record != nil:
			if *after = line.Record.Number; !yield(*line.Record, nil) {
				return false
			}
		}
	}
	return true
}
