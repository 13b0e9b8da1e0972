package fs

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stallTime is how long one request may keep the others waiting before another reader starts.
	stallTime      = 2 * time.Millisecond
	contentionTime = 50 * time.Millisecond
	// spareReaders stay parked. More than that exit after lingerTime, since new buffers cost page faults.
	spareReaders = 4
	lingerTime   = time.Second
)

// Pool serves every connection of a worker. At most one reader at a time is the
// listener. It answers the request that it read itself, since waking another
// thread costs more than most requests do, and hands the role on only before
// one that is likely to wait. A watchdog covers those that wait unexpectedly.
type Pool struct {
	// AfterKill, if set before the first Serve, says that no request is to blame for the last worker's death.
	AfterKill bool

	log     *slog.Logger
	epoll   int
	closing int // an eventfd that wakes the listener for good
	done    chan struct{}
	running sync.WaitGroup

	listening atomic.Bool
	taken     atomic.Uint64 // requests read so far
	busy      atomic.Int32  // readers with a request in hand
	parked    atomic.Int32
	summons   chan struct{}

	// The connection that was read last, and when that changed. Only the listener uses them.
	lastDevice int
	switched   time.Time

	watchdogAsleep atomic.Bool
	watchdogAlarm  chan struct{}

	mu    sync.RWMutex
	conns map[int32]*Conn // by device descriptor
}

// NewPool starts a pool with no connections.
func NewPool(log *slog.Logger) (*Pool, error) {
	p := &Pool{log: log, done: make(chan struct{}), summons: make(chan struct{}), watchdogAlarm: make(chan struct{}, 1), conns: map[int32]*Conn{}}
	var err error
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("start the FUSE readers: %w", err)
	}
	if p.closing, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, errors.Join(fmt.Errorf("start the FUSE readers: %w", err), unix.Close(p.epoll))
	}
	if err := p.watch(p.closing); err != nil {
		return nil, errors.Join(err, unix.Close(p.epoll), unix.Close(p.closing))
	}
	shortenSlices()
	p.summon()
	p.running.Go(p.watchdog)
	return p, nil
}

// Close answers the requests in hand and stops. The mounts stay, for a next worker to take over.
func (p *Pool) Close() (err error) {
	p.mu.RLock()
	conns := slices.Collect(maps.Values(p.conns))
	p.mu.RUnlock()
	for _, c := range conns {
		err = errors.Join(err, c.stop())
	}
	close(p.done)
	one := uint64(1)
	if _, failure := unix.Write(p.closing, bytesOf(&one)); failure != nil {
		return errors.Join(err, failure)
	}
	p.running.Wait()
	return errors.Join(err, unix.Close(p.epoll), unix.Close(p.closing))
}

func (p *Pool) watch(fd int) error {
	return unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

func (p *Pool) unwatch(fd int) {
	_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, fd, nil) // A connection that the kernel ended is gone already.
}

// pause keeps a device from waking the listener. An abort wakes it regardless, but only once.
func (p *Pool) pause(fd int) (resume func()) {
	await := func(events uint32) {
		_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}) // One that is no longer watched stays so.
	}
	await(unix.EPOLLONESHOT)
	return func() { await(unix.EPOLLIN) }
}

func (p *Pool) add(c *Conn) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.watch(c.device); err != nil {
		return fmt.Errorf("watch the FUSE device: %w", err)
	}
	p.conns[int32(c.device)] = c
	return nil
}

func (p *Pool) remove(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unwatch(c.device)
	delete(p.conns, int32(c.device))
}

func (p *Pool) conn(fd int32) *Conn {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.conns[fd]
}

// summon makes a parked or new reader the listener, unless there is one.
func (p *Pool) summon() {
	if !p.listening.CompareAndSwap(false, true) {
		return
	}
	select {
	case p.summons <- struct{}{}:
	default:
		p.running.Go(func() { newReader(p).run() })
	}
}

// listenAgain returns when the caller is the listener, or false if it should exit.
func (p *Pool) listenAgain() bool {
	if p.listening.CompareAndSwap(false, true) {
		return true
	}
	defer p.parked.Add(-1)
	var surplus <-chan time.Time
	if p.parked.Add(1) > spareReaders {
		surplus = time.After(lingerTime)
	}
	select {
	case <-p.summons:
		return true
	case <-surplus:
		return false
	case <-p.done:
		return false
	}
}

// take gives up the listener's role, for as long as one request takes. It reports whether other connections are at work.
func (p *Pool) take(c *Conn, now time.Time) (contended bool) {
	if c.device != p.lastDevice {
		p.lastDevice, p.switched = c.device, now
	}
	contended = now.Sub(p.switched) < contentionTime
	p.taken.Add(1)
	p.listening.Store(false)
	if p.watchdogAsleep.Load() && p.watchdogAsleep.CompareAndSwap(true, false) {
		p.watchdogAlarm <- struct{}{}
	}
	return contended
}

// watchdog summons a listener when there has been none for stallTime. It sleeps while nothing is asked.
func (p *Pool) watchdog() {
	for {
		before := p.taken.Load()
		time.Sleep(stallTime)
		if p.taken.Load() != before {
			continue
		}
		p.watchdogAsleep.Store(true)
		// After the line above a new request rings the alarm, and this covers an earlier one.
		p.summon()
		if p.taken.Load() != before && p.watchdogAsleep.CompareAndSwap(true, false) {
			continue
		}
		select {
		case <-p.watchdogAlarm:
		case <-p.done:
			return
		}
	}
}
