package fs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// A session is shared memory with what a next worker cannot rebuild: which
// inodes the kernel knows, and which are open. It is sparse, so only slots in use cost memory.
const (
	sessionVersion = 2
	slotBytes      = 256 << 20 // with the header; the desk follows
	sessionBytes   = slotBytes + deskBytes
	headerBytes    = 64

	// handleBit tells a handle's key from an inode's. The other two mark a handle that can be mapped for writing, or written to.
	handleBit   = 1 << 63
	mappableBit = 1 << 63
	writableBit = 1 << 62
)

type sessionHeader struct {
	version uint64
	// firstRequest makes request ids differ between connections of one volume.
	firstRequest uint64
	offered      uint64 // the flags of the kernel's INIT, once it came
	serving      uint64 // not zero while a worker may hold requests
	slotsUsed    uint64
	notifier     uint64 // the process id of an armed helper
}

// slot is an inode with its lookup count, a handle with its inode, or a note. It is
// filled value first, so that a worker killed at any point leaves it whole or free.
type slot struct{ key, value atomic.Uint64 }

type session struct {
	memory []byte
	header *sessionHeader
	slots  []slot
	desk   desk
	noted  atomic.Bool // There are notes. Mostly there are none, and a change need not look.

	mu      sync.Mutex
	byKey   map[uint64]uint32
	free    []uint32
	handles map[store.Ino]openCount
	notes   map[uint64]bool // their keys
}

type openCount struct{ all, writable, mappable int32 }

// NewSession returns the memory for a new connection. Whoever outlives the worker must keep it with the device.
func NewSession() (*os.File, error) {
	fd, err := unix.MemfdCreate("loam-session", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make session memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "loam-session")
	// The kernel's request numbers are even, so an odd start never gives the id zero.
	header := sessionHeader{version: sessionVersion, firstRequest: rand.Uint64() | 1}
	if _, err = file.WriteAt(bytesOf(&header), 0); err == nil {
		err = file.Truncate(sessionBytes)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func openSession(file *os.File) (*session, error) {
	memory, err := unix.Mmap(int(file.Fd()), 0, sessionBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map session memory: %w", err)
	}
	s := &session{
		memory:  memory,
		header:  as[sessionHeader](memory),
		slots:   unsafe.Slice(as[slot](memory[headerBytes:]), (slotBytes-headerBytes)/unsafe.Sizeof(slot{})),
		desk:    desk{memory: memory[slotBytes:]},
		byKey:   map[uint64]uint32{},
		handles: map[store.Ino]openCount{},
		notes:   map[uint64]bool{},
	}
	if version := s.header.version; version != sessionVersion {
		return nil, errors.Join(fault.Other.Errorf("the mount has session format version %d, but this Loam reads only version %d: mount it again",
			version, sessionVersion), s.close())
	}
	for i := range uint32(s.header.slotsUsed) {
		key := s.slots[i].key.Load()
		if key == 0 {
			s.free = append(s.free, i)
			continue
		}
		if s.byKey[key] = i; key&handleBit != 0 {
			s.countLocked(s.slots[i].value.Load(), 1)
		} else if key&(suspectBit|refusedBit) != 0 {
			s.listNoteLocked(key)
		}
	}
	return s, nil
}

func (s *session) close() error {
	s.desk.close()
	return unix.Munmap(s.memory)
}

// canResend is false until INIT has said otherwise.
func (s *session) canResend() bool {
	return atomic.LoadUint64(&s.header.offered)&fuse.CAP_HAS_RESEND != 0
}

func (s *session) insertLocked(key, value uint64) error {
	var i uint32
	if last := len(s.free) - 1; last >= 0 {
		i, s.free = s.free[last], s.free[:last]
	} else if i = uint32(s.header.slotsUsed); int(i) < len(s.slots) {
		s.header.slotsUsed++
	} else {
		return syscall.ENFILE
	}
	s.slots[i].value.Store(value)
	s.slots[i].key.Store(key)
	s.byKey[key] = i
	return nil
}

func (s *session) removeLocked(key uint64, i uint32) {
	s.slots[i].key.Store(0)
	delete(s.byKey, key)
	s.free = append(s.free, i)
}

// remember counts one reference of the kernel to an inode. A resent request may
// count twice, which only keeps an unlinked file until the unmount.
func (s *session) remember(ino store.Ino) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.byKey[uint64(ino)]; ok {
		s.slots[i].value.Add(1)
		return nil
	}
	return s.insertLocked(uint64(ino), 1)
}

// forget reports whether those were the last references.
func (s *session) forget(ino store.Ino, count uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, ok := s.byKey[uint64(ino)]
	if !ok {
		return false
	}
	if references := s.slots[i].value.Load(); references > count {
		s.slots[i].value.Store(references - count)
		return false
	}
	s.removeLocked(uint64(ino), i)
	return true
}

func (s *session) knows(ino store.Ino) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.byKey[uint64(ino)]
	return ok
}

// open notes a handle. The handle is the number of the request that opened it,
// so that a resent OPEN or RELEASE changes nothing.
func (s *session) open(handle uint64, ino store.Ino, access uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.byKey[handle|handleBit]; ok {
		return nil
	}
	value := uint64(ino)
	if access != unix.O_RDONLY {
		value |= writableBit
	}
	if access == unix.O_RDWR {
		value |= mappableBit
	}
	err := s.insertLocked(handle|handleBit, value)
	if err == nil {
		s.countLocked(value, 1)
	}
	return err
}

func (s *session) release(handle uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.byKey[handle|handleBit]; ok {
		s.countLocked(s.slots[i].value.Load(), -1)
		s.removeLocked(handle|handleBit, i)
	}
}

func (s *session) countLocked(value uint64, step int32) {
	ino := store.Ino(value &^ (mappableBit | writableBit))
	count := s.handles[ino]
	if count.all += step; value&mappableBit != 0 {
		count.mappable += step
	}
	if value&writableBit != 0 {
		count.writable += step
	}
	if count.all == 0 {
		delete(s.handles, ino)
	} else {
		s.handles[ino] = count
	}
}

func (s *session) isOpen(ino store.Ino) bool { return s.opens(ino).all > 0 }

func (s *session) opens(ino store.Ino) openCount {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.handles[ino]
}

// mappable returns the files that may have dirty pages. A mapping keeps its handle open.
func (s *session) mappable() (inos []store.Ino) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ino, count := range s.handles {
		if count.mappable > 0 {
			inos = append(inos, ino)
		}
	}
	return inos
}
