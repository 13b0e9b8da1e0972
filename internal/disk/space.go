package disk

import (
	"crypto/rand"
	"errors"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// As a disk fills, new data stops first, then packs, and last the small records
// that removing and collecting need.
const (
	// Headroom is the free space that new data must leave, besides what sealing it will take.
	Headroom = 16 << 20
	// packFloor is what packs leave.
	packFloor = 512 << 10

	// The reserve is a file that is given up when another program has filled the disk.
	reserveName  = "reserve"
	reserveBytes = 2 << 20

	// Above plenty, a measurement serves for staleAfter.
	plenty     = 512 << 20
	staleAfter = 100 * time.Millisecond
)

var started = time.Now()

// space follows the free space under a home.
type space struct {
	device Device
	dir    string

	estimate atomic.Int64
	measured atomic.Int64 // as a time since started

	mu          sync.Mutex
	reservePath string // empty if the home keeps none
	reserved    bool
}

// Room returns about how many more bytes the disk takes. It is cheap.
func (d Dir) Room() int64 { return d.space.room() }

// ForPacks returns the same directory, whose files may not take the last of the disk.
func (d Dir) ForPacks() Dir {
	d.floor = packFloor
	return d
}

// KeepReserve has a home set a little space aside whenever there is room for it.
func (d Dir) KeepReserve() {
	size, _ := d.Size(reserveName) // One that cannot be seen is made again.
	d.space.mu.Lock()
	d.space.reservePath, d.space.reserved = d.Path(reserveName), size == reserveBytes
	d.space.mu.Unlock()
	d.space.measure()
}

func (s *space) room() int64 {
	if room := s.estimate.Load(); room > plenty && time.Since(started)-time.Duration(s.measured.Load()) < staleAfter {
		return room
	}
	return s.measure()
}

// UseReserve gives up the reserve if the disk is nearly full, and reports whether it did.
// It comes as late as it can, since whatever filled the disk may take that too.
func (d Dir) UseReserve() bool {
	s := d.space
	free := s.measure()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.reserved || free > reserveBytes || s.device.Remove(s.reservePath) != nil {
		return false
	}
	s.reserved = false
	_ = s.device.SyncDir(s.dir) // Some filesystems free nothing before that.
	return true
}

// mayRetry reports whether a call failed for lack of space, and there is some now.
func (d Dir) mayRetry(err error) bool {
	return err != nil && d.floor == 0 && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && d.UseReserve()
}

func (s *space) measure() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	free, err := s.device.Free(s.dir)
	if err != nil {
		return math.MaxInt64 / 2 // Then the writes themselves will tell.
	}
	if !s.reserved && s.reservePath != "" && free > Headroom {
		s.reserved = s.setAside() == nil
	}
	s.estimate.Store(free)
	s.measured.Store(int64(time.Since(started)))
	return free
}

func (s *space) setAside() error {
	file, err := s.device.Open(s.reservePath, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	// Noise, because a filesystem that compresses would store zeros in no space.
	noise := make([]byte, reserveBytes)
	rand.Read(noise)
	_, err = file.WriteAt(noise, 0)
	return errors.Join(err, file.Close())
}
