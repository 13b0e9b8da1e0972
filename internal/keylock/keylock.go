// Package keylock has a lock for every key, which a waiter can give up on.
package keylock

import (
	"context"
	"sync"
)

// Locks takes memory only for the keys that are held. The zero value has none held.
type Locks[K comparable] struct {
	held sync.Map // by K: a channel that closes at the unlock
}

// Lock waits until nobody else holds a key, or ctx ends.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := l.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				l.held.Delete(key)
				close(mine)
			}, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
