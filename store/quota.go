package store

import (
	"math"
	"slices"
	"sync/atomic"
	"syscall"
)

// Account is a quota of bytes that several volumes share.
type Account struct {
	Limit int64
	Used  atomic.Int64
}

// Usage returns the bytes and inodes in use. Holes do not count, and shared chunks do.
func (v *Volume) Usage() (bytes, inodes int64) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.totals.bytes, v.totals.inodes
}

// Room returns how many more bytes and inodes the quotas allow, or math.MaxInt64 where there is none.
func (v *Volume) Room() (bytes, inodes int64) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	inodes = math.MaxInt64
	if v.rules.MaxInodes > 0 {
		inodes = max(0, v.rules.MaxInodes-v.totals.inodes)
	}
	return v.roomLocked(), inodes
}

func (v *Volume) roomLocked() int64 {
	room := int64(math.MaxInt64)
	if v.rules.MaxBytes > 0 {
		room = v.rules.MaxBytes - v.totals.bytes
	}
	for _, account := range v.accounts {
		room = min(room, account.Limit-account.Used.Load())
	}
	return max(0, room)
}

// checkRoomLocked refuses a change that grows the volume past a quota, the disk, or what can be sealed.
func (v *Volume) checkRoomLocked(c *change) error {
	bytes, inodes := c.bytes-v.totals.bytes, c.inodes-v.totals.inodes
	// A draft's other changes are a restore's or a snapshot's, which a full disk must not stop.
	grows := slices.ContainsFunc(c.spans, func(s span) bool { return s.isFresh() }) || (v.journal != nil && (inodes > 0 || bytes > 0))
	if grows && v.store.blobs.Room() < max(v.store.dirty.Load(), v.layers[0].bytes) {
		return syscall.ENOSPC
	}
	if grows && v.sealer.failure != nil && v.overLimitLocked() {
		return v.sealer.failure
	}
	if inodes > 0 && v.rules.MaxInodes > 0 && c.inodes > v.rules.MaxInodes {
		return syscall.EDQUOT
	}
	if bytes > 0 && bytes > v.roomLocked() {
		return syscall.EDQUOT
	}
	return nil
}
