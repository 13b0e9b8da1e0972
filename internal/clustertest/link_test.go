package clustertest

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

var (
	soak      = os.Getenv("LOAM_SOAK") == "1"
	errOutage = fault.Unreachable.Errorf("the bucket answered 503")
)

// A fate is what becomes of one request.
type fate int

const (
	passes fate = iota
	fails
	losesReply
	stalls
	landsLate
)

// link is one host's way to the bucket.
type link struct {
	objects.Store
	world *world

	mu     sync.Mutex
	decide func(name string) fate
	// hang, if set while no request is under way, precedes each failure.
	hang func()
	// locked, if set while no request is under way, is in the names whose versions cannot be deleted.
	locked string
	// before precedes each request, which it can fail.
	before atomic.Pointer[func(writes bool) error]
}

func (l *link) set(decide func(name string) fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.decide = decide
}

// carry takes no request for a read, which changes nothing wherever it fails.
func (l *link) carry(name string, request func() error) error {
	if before := l.before.Load(); before != nil {
		if err := (*before)(request != nil); err != nil {
			return err
		}
	}
	if request == nil {
		request = func() error { return nil }
	}
	l.mu.Lock()
	outcome := passes
	if l.decide != nil {
		outcome = l.decide(name)
	}
	l.mu.Unlock()
	pause := rand.N(60 * time.Millisecond)
	switch outcome {
	case stalls:
		time.Sleep(pause)
		fallthrough
	case passes:
		return request()
	case losesReply:
		_ = request()
	case landsLate:
		l.world.late.Go(func() {
			time.Sleep(pause)
			_ = request()
		})
	}
	if l.hang != nil {
		l.hang()
	}
	return errOutage
}

func (l *link) Create(_ context.Context, name string, content []byte) error {
	content = append([]byte{}, content...)
	return l.carry(name, func() error { return l.Store.Create(context.Background(), name, content) })
}

func (l *link) Put(_ context.Context, name string, content []byte) error {
	return l.carry(name, func() error { return l.Store.Put(context.Background(), name, content) })
}

func (l *link) Get(ctx context.Context, name string) ([]byte, error) {
	if err := l.carry(name, nil); err != nil {
		return nil, err
	}
	return l.Store.Get(ctx, name)
}

func (l *link) Read(ctx context.Context, name string, offset int64, out []byte) (int, error) {
	if err := l.carry(name, nil); err != nil {
		return 0, err
	}
	return l.Store.Read(ctx, name, offset, out)
}

// List looks first, so that a stall makes its answer stale.
func (l *link) List(ctx context.Context, prefix, after string, limit int) ([]objects.Object, error) {
	listed, err := l.Store.List(ctx, prefix, after, limit)
	return listed, errors.Join(err, l.carry(prefix, nil))
}

func (l *link) Delete(_ context.Context, name string) error {
	return l.carry(name, func() error { return l.Store.Delete(context.Background(), name) })
}

func (l *link) Versions(ctx context.Context, prefix string) ([]objects.Version, error) {
	listed, err := l.Store.Versions(ctx, prefix)
	return listed, errors.Join(err, l.carry(prefix, nil))
}

func (l *link) DeleteVersion(_ context.Context, version objects.Version) error {
	if l.locked != "" && strings.Contains(version.Name, l.locked) {
		return fault.Refused.Errorf("the object is locked")
	}
	return l.carry(version.Name, func() error { return l.Store.DeleteVersion(context.Background(), version) })
}

// at has something happen before a request to come, counting from 0, and before each later one. It
// counts only those that write, except in a soak. Reached reports whether that request was made.
func (l *link) at(step int, first func(), later error) (reached func() bool) {
	return l.counting(soak, step, first, later)
}

func (l *link) counting(reads bool, step int, first func(), later error) (reached func() bool) {
	var mu sync.Mutex
	before := func(writes bool) error {
		mu.Lock()
		defer mu.Unlock()
		if writes || reads {
			if step--; step == -1 {
				first()
			}
		}
		if step < 0 {
			return later
		}
		return nil
	}
	l.before.Store(&before)
	return func() bool {
		l.before.Store(nil)
		mu.Lock()
		defer mu.Unlock()
		return step < 0
	}
}
