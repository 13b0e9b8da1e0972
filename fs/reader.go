package fs

import (
	"errors"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pollTime is how long a reader looks for the next request before it sleeps.
	// A program at work sends it sooner than a sleeping CPU could be woken.
	pollTime = 200 * time.Microsecond
	// readerBytes is whole huge pages, which makes the kernel align them.
	readerBytes = 4 << 20
	// backlog is how many requests in a row must be waiting already, for one more reader to join.
	backlog = 16
	// After a request that took slowTime, a connection's next slowMemory requests do not keep other connections waiting.
	slowTime   = 300 * time.Microsecond
	slowMemory = 8
)

// reader is one thread's buffers.
type reader struct {
	pool    *Pool
	request request
	// waiting counts the requests in a row that were there at the first look.
	waiting int
}

func newReader(p *Pool) *reader { return &reader{pool: p} }

// run starts as the listener.
func (r *reader) run() {
	// Outside the heap, so that the collector does not count it.
	memory, err := unix.Mmap(-1, 0, readerBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		defer unix.Munmap(memory)                                    //nolint:errcheck // It fails only on a range that was not mapped.
		_ = unix.Madvise(memory[:readerBytes/2], unix.MADV_HUGEPAGE) // The kernel pins each page that it copies through.
	} else {
		memory = make([]byte, 2*bufferBytes)
	}
	r.request.in, r.request.out = memory[:bufferBytes], memory[bufferBytes:][:bufferBytes]
	prefault(r.request.in)
	for poll := false; ; {
		fd := r.wait(poll)
		if fd == int32(r.pool.closing) {
			return
		}
		c := r.pool.conn(fd)
		if c == nil || !c.serving.TryRLock() {
			continue
		}
		served := !c.stopped && r.serve(c)
		c.serving.RUnlock()
		if served {
			before := r.pool.taken.Load()
			if !r.pool.listenAgain() {
				return
			}
			poll = r.pool.taken.Load() == before // Not after having been parked.
		}
	}
}

// wait returns a descriptor that is ready. The kernel takes them in turns.
func (r *reader) wait(poll bool) int32 {
	var event [1]unix.EpollEvent
	ready := func() bool {
		count, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(r.pool.epoll), uintptr(unsafe.Pointer(&event)), 1, 0, 0, 0)
		return errno == 0 && count == 1
	}
	if poll && ready() {
		r.waiting++
		return event[0].Fd
	}
	r.waiting = 0
	for start := time.Now(); poll && time.Since(start) < pollTime; {
		// Anything else that could run on this CPU goes first.
		_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		if ready() {
			return event[0].Fd
		}
	}
	for {
		count, err := unix.EpollWait(r.pool.epoll, event[:], -1)
		if count == 1 {
			return event[0].Fd
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			panic(err) // Nothing can be served, and the supervisor starts another worker.
		}
	}
}

// serve reads a request and answers it. It returns false, still the listener, if there was none.
func (r *reader) serve(c *Conn) bool {
	if errno := r.request.receive(c); errno != 0 {
		if errno != unix.EAGAIN && errno != unix.EINTR && errno != unix.ENOENT {
			r.pool.unwatch(c.device) // Unmounted or aborted from outside.
		}
		return false
	}
	start := time.Now()
	contended := r.pool.take(c, start)
	busy := r.pool.busy.Add(1)
	if r.request.likelyToWait() || (contended && c.slow.Load() > 0) || (r.waiting >= backlog && int(busy) < runtime.NumCPU()/2) {
		r.pool.summon()
	}
	r.request.answer()
	r.pool.busy.Add(-1)
	if time.Since(start) > slowTime {
		c.slow.Store(slowMemory)
	} else if c.slow.Load() > 0 {
		c.slow.Add(-1)
	}
	return true
}

// transfer reads or writes the device without telling Go's scheduler. The call does not block,
// and the scheduler would wake another thread whenever the caller ran on this CPU meanwhile.
func transfer(call uintptr, device int, buffer []byte) (int, syscall.Errno) {
	length, _, errno := syscall.RawSyscall(call, uintptr(device), uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
	return int(length), errno
}
