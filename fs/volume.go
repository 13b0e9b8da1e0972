package fs

import (
	"fmt"
	"math"
	"os"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/store"
)

const (
	protocolMajor = 7
	protocolMinor = 40
	blockSize     = 4096
	maxBackground = 64
	maxReadAhead  = 4 * maxTransfer

	// The writeback cache is left out: a write that has returned must be in the journal.
	wanted = fuse.CAP_ASYNC_READ | fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_BIG_WRITES | fuse.CAP_READDIRPLUS |
		fuse.CAP_ASYNC_DIO | fuse.CAP_PARALLEL_DIROPS | fuse.CAP_MAX_PAGES | fuse.CAP_CACHE_SYMLINKS |
		fuse.CAP_EXPLICIT_INVAL_DATA | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_INIT_EXT
)

func (r *request) initialize() error {
	in, _ := input[fuse.InitIn](r)
	offered := uint64(in.Flags)
	if offered&fuse.CAP_INIT_EXT != 0 {
		offered = in.Flags64()
	}
	if in.Major != protocolMajor || offered&fuse.CAP_NO_OPENDIR_SUPPORT == 0 {
		return fmt.Errorf("this kernel's FUSE %d.%d is too old: Loam needs Linux 5.12 or later", in.Major, in.Minor)
	}
	atomic.StoreUint64(&r.session.header.offered, offered)
	*output[fuse.InitOut](r) = fuse.InitOut{
		Major:               protocolMajor,
		Minor:               min(protocolMinor, in.Minor),
		MaxReadAhead:        maxReadAhead,
		Flags:               uint32(offered & wanted),
		MaxBackground:       maxBackground,
		CongestionThreshold: maxBackground * 3 / 4,
		MaxWrite:            maxTransfer,
		TimeGran:            1,
		MaxPages:            uint16(maxTransfer / os.Getpagesize()),
	}
	return nil
}

func (r *request) fsync() error { return r.volume.Sync() }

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
