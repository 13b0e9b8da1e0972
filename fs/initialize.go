package fs

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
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
