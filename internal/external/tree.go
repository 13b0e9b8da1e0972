// Package external shows an S3 prefix that others write as a read-only tree of files. It knows nothing of FUSE.
//
// An entry is an objects.Item: a directory if its key is empty or ends in a slash, and else one version of a file.
package external

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

const (
	// maxRequests is how many requests one tree has under way.
	maxRequests = 64
	// outageMemory is how long calls fail at once after one has waited in vain. The
	// kernel repeats a failed read, and programs go on to the next file.
	outageMemory = 2 * time.Second
)

// Tree is one prefix, as one mount may read it. It is safe for concurrent use.
type Tree struct {
	source   string
	log      *slog.Logger
	warnings rate.Sometimes
	requests *semaphore.Weighted
	failure  atomic.Pointer[failure] // Of the last request.

	mu     sync.Mutex
	login  objects.Login
	prefix *objects.Foreign // Nil until login has been used.
}

type failure struct {
	err   error
	until time.Time // Calls before then get err, and make no request.
}

// New returns the tree at s3://BUCKET/PREFIX/. It cannot fail, so a route that is out of reach can be mounted and taken over.
func New(source string, login objects.Login, log *slog.Logger) *Tree {
	return &Tree{source: source, login: login, log: log, requests: semaphore.NewWeighted(maxRequests),
		warnings: rate.Sometimes{First: 10, Interval: time.Minute}}
}

// Check asks whether a login can list the prefix. If so, the tree reads with
// that one from now on. If not, those who are reading notice nothing.
func (t *Tree) Check(ctx context.Context, login objects.Login) (err error) {
	t.mu.Lock()
	prefix, same := t.prefix, login == t.login
	t.mu.Unlock()
	if prefix == nil || !same || login.UsesProfile() {
		prefix, err = objects.OpenForeign(ctx, t.source, login)
	}
	if err == nil {
		_, _, err = prefix.List(ctx, objects.Query{Limit: 1})
	}
	if err == nil {
		t.mu.Lock()
		t.login, t.prefix = login, prefix
		t.mu.Unlock()
	}
	if same || t.Failure() != nil {
		t.note(ctx, err, 0)
	}
	return err
}

// Failure returns why the last request failed, if it did. It never waits.
func (t *Tree) Failure() error {
	if last := t.failure.Load(); last != nil {
		return last.err
	}
	return nil
}

func (t *Tree) list(ctx context.Context, query objects.Query) (page []objects.Item, token string, err error) {
	err = t.request(ctx, func(prefix *objects.Foreign) error {
		page, token, err = prefix.List(ctx, query)
		return err
	})
	return page, token, err
}

func (t *Tree) read(ctx context.Context, file objects.Item, offset int64, out []byte) error {
	return t.request(ctx, func(prefix *objects.Foreign) error { return prefix.Read(ctx, file, offset, out) })
}

func (t *Tree) request(ctx context.Context, send func(*objects.Foreign) error) error {
	if err := t.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.requests.Release(1)
	if last := t.failure.Load(); last != nil && time.Now().Before(last.until) {
		return last.err
	}
	prefix, err := t.open(ctx)
	if err == nil {
		err = send(prefix)
	}
	var pause time.Duration
	if errors.Is(err, fault.Unreachable) {
		pause = outageMemory
	}
	t.note(ctx, err, pause)
	return err
}

func (t *Tree) open(ctx context.Context) (_ *objects.Foreign, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.prefix == nil {
		t.prefix, err = objects.OpenForeign(ctx, t.source, t.login)
	}
	return t.prefix, err
}

// note keeps the outcome of a request. After a failure, others fail at once for a pause.
func (t *Tree) note(ctx context.Context, err error, pause time.Duration) {
	switch {
	case err == nil, errors.Is(err, objects.ErrChanged):
		t.failure.Store(nil)
	case !errors.Is(ctx.Err(), context.Canceled): // That would say nothing of the bucket.
		t.failure.Store(&failure{err, time.Now().Add(pause)})
	}
}
