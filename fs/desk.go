package fs

import (
	"os"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	deskPlaces = 128
	// placeBytes is whole pages of any size.
	placeBytes = maxTransfer + 64<<10
	deskBytes  = deskPlaces * placeBytes
	tidyTime   = 5 * time.Second
	// interruptBit turns a request's number into that of its INTERRUPT.
	interruptBit = 1
)

// A desk is the part of a session that requests are read into when the kernel cannot
// resend (before Linux 6.9), so that a next worker finds those that were in hand.
// A place is in use while its header has a length.
type desk struct {
	memory []byte

	mu     sync.Mutex
	taken  [deskPlaces]bool
	resume func()      // Set while every place is taken, and the pool leaves the connection's requests in the kernel.
	tidier *time.Timer // Set while free places may hold the pages of large requests.
}

func (d *desk) place(i int) []byte { return d.memory[i*placeBytes:][:placeBytes] }

func (d *desk) take(c *Conn) (i int, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range d.taken {
		if !d.taken[i] {
			d.taken[i] = true
			return i, true
		}
	}
	if d.resume == nil {
		d.resume = c.pool.pause(c.device)
	}
	return 0, false
}

func (d *desk) free(i int) {
	header := as[fuse.InHeader](d.place(i))
	d.mu.Lock()
	defer d.mu.Unlock()
	if int(header.Length) > os.Getpagesize() && d.tidier == nil {
		d.tidier = time.AfterFunc(tidyTime, d.tidy)
	}
	header.Length, d.taken[i] = 0, false
	if d.resume != nil {
		d.resume()
		d.resume = nil
	}
}

func (d *desk) tidy() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, taken := range d.taken {
		if !taken && d.tidier != nil {
			_ = unix.Madvise(d.place(i)[os.Getpagesize():], unix.MADV_REMOVE) // It only saves memory.
		}
	}
	d.tidier = nil
}

// close keeps a pending tidy away from memory that is about to be unmapped.
func (d *desk) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tidier = nil
}

// receiveAtDesk is receive for a kernel that cannot resend.
func (r *request) receiveAtDesk(c *Conn) unix.Errno {
	d := &c.session.desk
	i, ok := d.take(c)
	if !ok {
		return unix.EAGAIN
	}
	prefault(d.place(i)[:blockSize])
	length, errno := transfer(unix.SYS_READ, c.device, d.place(i))
	if errno != 0 {
		d.free(i)
		return errno
	}
	r.sitAt(c, i, length)
	return 0
}

func (r *request) sitAt(c *Conn, place, length int) {
	r.own, r.in, r.seat = r.in, c.session.desk.place(place), place+1
	r.begin(c, length)
}

func (r *request) leaveDesk() {
	if r.seat != 0 {
		r.session.desk.free(r.seat - 1)
		r.in, r.seat = r.own, 0
	}
}

func (c *Conn) inheritFromDesk() (requests []*request) {
	d := &c.session.desk
	for i := range d.taken {
		// Through the file, since looking at an unused place would allocate its page.
		var header fuse.InHeader
		if _, err := c.config.Session.ReadAt(bytesOf(&header), int64(slotBytes+i*placeBytes)); err != nil || header.Length == 0 {
			continue
		}
		if !c.awaits(header.Unique) {
			d.free(i)
			continue
		}
		r := &request{}
		r.sitAt(c, i, int(header.Length))
		r.resent, d.taken[i] = true, true
		requests = append(requests, r)
	}
	return requests
}

// awaits reports whether the kernel waits for a request's reply. It asks with
// the reply to an INTERRUPT, which is refused for an unknown request and otherwise does nothing.
func (c *Conn) awaits(unique uint64) bool {
	if unique&interruptBit != 0 {
		return false
	}
	probe := fuse.OutHeader{Length: uint32(outHeaderSize), Unique: unique | interruptBit}
	_, errno := transfer(unix.SYS_WRITE, c.device, bytesOf(&probe))
	return errno == 0
}
