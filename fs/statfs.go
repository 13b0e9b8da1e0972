package fs

import (
	"fmt"
	"math"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/store"
)

// statfs shows the quota if there is one, and else the space left on the host's disk.
func (r *request) statfs() error {
	var host unix.Statfs_t
	if err := unix.Statfs(r.config.SpaceDir, &host); err != nil {
		return fmt.Errorf("measure the free space: %w", err)
	}
	available := uint64(max(0, int64(host.Bavail)*host.Bsize-disk.Headroom)) / blockSize
	usedBytes, usedInodes := r.volume.Usage()
	roomBytes, roomInodes := r.volume.Room()
	free, freeInodes := uint64(roomBytes)/blockSize, uint64(min(roomInodes, math.MaxInt32))
	if roomBytes == math.MaxInt64 {
		free = available
	}
	*output[fuse.StatfsOut](r) = fuse.StatfsOut{
		Blocks:  blocks(usedBytes) + free,
		Bfree:   free,
		Bavail:  min(free, available),
		Files:   uint64(usedInodes) + freeInodes,
		Ffree:   freeInodes,
		Bsize:   blockSize,
		Frsize:  blockSize,
		NameLen: store.MaxName,
	}
	return nil
}

func blocks(bytes int64) uint64 { return uint64(bytes+blockSize-1) / blockSize }
