// Package cluster is what hosts share through a bucket besides packs: its marker,
// wrapped keys, streams of numbered segments, and heartbeats. All that hosts agree
// on, they agree on by create-only writes. Clocks decide only when to stop waiting for a host.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// Host is one home. Its name is for people.
type Host struct {
	ID   string `cbor:"1,keyasint"`
	Name string `cbor:"2,keyasint"`
}

// Cluster is a home's place in a bucket. It is safe for concurrent use.
type Cluster struct {
	// Self is this host, and Master the key that all hosts have.
	Self   Host
	Master *keys.Key

	bucket     objects.Store
	log        *slog.Logger
	home       disk.Dir
	membership membership
	lease      time.Duration

	ctx     context.Context
	cancel  context.CancelFunc
	failure atomic.Pointer[error]
	asked   atomic.Uint64

	erasures erasures
}

// Context ends at Close.
func (c *Cluster) Context() context.Context { return c.ctx }

// Close fails the requests under way, and all later ones.
func (c *Cluster) Close() { c.cancel() }

// URL names the remote.
func (c *Cluster) URL() string { return c.membership.URL }

// Ask notes that a caller has arrived, who must see all that the bucket has now.
func (c *Cluster) Ask() { c.asked.Add(1) }

// Asked counts the calls of Ask, from 1. What was fetched after it returned a number serves until it returns another.
func (c *Cluster) Asked() uint64 { return c.asked.Load() + 1 }

// Failure returns why the last request failed, or nil if it did not.
func (c *Cluster) Failure() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Lock takes a lock that is held across requests. If one fails meanwhile it
// returns that failure instead, so that the waits of a queue do not add up.
func (c *Cluster) Lock(mu *sync.Mutex) error {
	before := c.failure.Load()
	mu.Lock()
	if failure := c.failure.Load(); failure != nil && failure != before {
		mu.Unlock()
		return *failure
	}
	return nil
}

// Retry ends a Failure, if the bucket answers again.
func (c *Cluster) Retry() {
	if c.Failure() != nil {
		_, err := c.bucket.Get(c.ctx, markerName)
		_ = c.Note(err)
	}
}

// Note records the outcome of a request. Whatever the bucket's reason, a failure becomes
// fault.Unreachable, so that nobody takes a deleted bucket for a missing sandbox.
func (c *Cluster) Note(err error) error {
	if err == nil || errors.Is(err, objects.ErrMissing) || errors.Is(err, objects.ErrExists) {
		if c.failure.Swap(nil) != nil {
			c.log.Info("the remote answers again")
		}
		return err
	}
	failure := fault.Unreachable.Errorf("%v", err)
	if c.failure.Swap(&failure) == nil && c.ctx.Err() == nil {
		c.log.Warn("the remote fails", "error", err)
	}
	return failure
}

// Fetch returns an object, or nil if there is none. During a Failure it does not wait.
func (c *Cluster) Fetch(name string) ([]byte, error) {
	if err := c.Failure(); err != nil {
		return nil, err
	}
	content, err := c.bucket.Get(c.ctx, name)
	if err = c.Note(err); errors.Is(err, objects.ErrMissing) {
		return nil, nil
	}
	return content, err
}

// Deposit creates an object unless there is one, and returns what it holds then.
func (c *Cluster) Deposit(name string, content []byte) ([]byte, error) {
	err := c.Note(c.bucket.Create(c.ctx, name, content))
	if errors.Is(err, objects.ErrExists) {
		content, err = c.bucket.Get(c.ctx, name)
		err = c.Note(err)
	}
	return content, err
}

// Replace stores an object in place of any that has its name.
func (c *Cluster) Replace(name string, content []byte) error {
	return c.Note(c.bucket.Put(c.ctx, name, content))
}

var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	decoding, _ = cbor.DecOptions{MaxArrayElements: objects.MaxSize}.DecMode()
)

// seal returns an object's content. Its random nonce tells it from any other writer's.
func seal(format disk.Format, key *keys.Key, name string, value any) []byte {
	plain, err := encoding.Marshal(value)
	if err != nil {
		panic(err) // Objects hold only plain data.
	}
	return append(format.Header(), key.Seal(plain, []byte(name))...)
}

func (c *Cluster) unseal(format disk.Format, key *keys.Key, name string, content []byte, value any) error {
	if err := format.Check(c.bucket.URL(name), content); err != nil {
		return err
	}
	if plain, ok := key.Unseal(content[disk.HeaderSize:], []byte(name)); !ok || decoding.Unmarshal(plain, value) != nil {
		return fault.Damaged.Errorf("%s is damaged", c.bucket.URL(name))
	}
	return nil
}

// Sizes returns the size of each object below a prefix, by its name without that.
func (c *Cluster) Sizes(prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	err := objects.Walk(c.ctx, c.bucket, prefix, "", func(object objects.Object) error {
		sizes[strings.TrimPrefix(object.Name, prefix)] = object.Size
		return nil
	})
	return sizes, c.Note(err)
}

// Bucket returns the store.
func (c *Cluster) Bucket() objects.Store { return c.bucket }

// KeyFile returns the path of the key file.
func (c *Cluster) KeyFile() string { return c.membership.KeyFile }
