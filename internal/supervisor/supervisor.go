// Package supervisor is the small process that outlives the daemon's worker,
// and the worker's side of their protocol.
//
// The supervisor holds the home's lock, the listening sockets, and whatever
// descriptors and bytes the worker deposits. It understands none of them: it
// only hands them to the next worker, so mounts and queued connections survive
// a crash or an upgrade. It never touches a mount.
package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Order is what the supervisor tells a worker to do.
type Order string

// The orders.
const (
	Stop    Order = "stop"    // unmount everything and exit
	Restart Order = "restart" // drain and exit, leaving the mounts to the next worker
)

const (
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 5 * time.Second
	// stopAttempts bounds how many workers may die while unmounting before the daemon gives up.
	stopAttempts = 3
)

// Config describes a daemon.
type Config struct {
	Home       string
	Sockets    []Socket
	WorkerArgs []string
	Log        *slog.Logger
}

type supervisor struct {
	Config
	binary     string
	file       *boundedLog       // nil unless the daemon is detached
	listeners  map[string]parcel // by socket name
	deposits   map[string]parcel // by the worker's key
	signals    chan os.Signal
	served     bool // some worker has been ready
	stopping   bool
	lastKilled bool // another process killed the last worker
}

// Run serves a home until it is told to stop. SIGTERM and SIGINT stop it, and
// SIGHUP replaces the worker.
func Run(config Config) (err error) {
	defer func() { Report(err) }()
	starter() // claims the descriptor before any worker could inherit it

	s := &supervisor{
		Config:    config,
		listeners: map[string]parcel{},
		deposits:  map[string]parcel{},
		signals:   make(chan os.Signal, 4),
	}
	// Resolved once: after an upgrade the kernel's link names the deleted file.
	if s.binary, err = os.Executable(); err != nil {
		return err
	}
	signal.Notify(s.signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer signal.Stop(s.signals)

	shared := slices.ContainsFunc(s.Sockets, func(socket Socket) bool { return socket.Group != "" })
	lock, err := lockHome(s.Home, shared)
	if err != nil {
		return err
	}
	defer lock.Close()
	if path := os.Getenv(logVariable); path != "" {
		if s.file, err = startLog(path); err != nil {
			return err
		}
		defer s.file.close()
	}
	defer s.release()
	for _, socket := range s.Sockets {
		fd, err := socket.open()
		if err != nil {
			return err
		}
		s.listeners[socket.Name] = parcel{fds: []int{fd}}
	}
	return s.keepWorker()
}

func (s *supervisor) release() {
	for _, socket := range s.Sockets {
		if listener, ok := s.listeners[socket.Name]; ok {
			_ = os.Remove(socket.Path) // a leftover is replaced at the next start
			listener.close()
		}
	}
	for _, deposit := range s.deposits {
		deposit.close()
	}
}

// keepWorker runs one worker after another. It pauses only after a worker that
// died before answering any request, since any other pause is felt inside every sandbox.
func (s *supervisor) keepWorker() error {
	backoff, failedStops := firstBackoff, 0
	for {
		started := time.Now()
		end := s.runWorker()
		if s.file != nil {
			s.file.write(nil) // Makes room for the lines below, which a silent worker would let pile up.
		}
		switch {
		case !s.served && end.err != nil:
			return end.err
		case end.order == Stop && end.err == nil:
			s.Log.Info("stopped")
			return nil
		case end.err != nil:
			s.Log.Error("the worker died", "error", end.err)
		}
		if s.stopping && end.order != Restart {
			if failedStops++; failedStops == stopAttempts {
				return fmt.Errorf("could not unmount cleanly; the next start recovers: %w", end.err)
			}
		}
		// One that was asked nothing for a long time, or that left on an order, is in no crash loop either.
		if end.answered || end.err == nil || s.stopping || end.ready && time.Since(started) > maxBackoff {
			backoff = firstBackoff
			continue
		}
		s.Log.Warn("backing off, since the worker answered nothing", "pause", backoff)
		select {
		case <-time.After(backoff):
			backoff = min(2*backoff, maxBackoff)
		case received := <-s.signals:
			s.stopping = received != syscall.SIGHUP
		}
	}
}

// accept takes note of an order, unless it cannot be carried out.
func (s *supervisor) accept(order Order) error {
	switch order {
	case Stop:
		s.stopping = true
		return nil
	case Restart:
		if s.stopping {
			return errors.New("the daemon is stopping; start it again once it has stopped")
		}
		if err := unix.Access(s.binary, unix.X_OK); err != nil {
			return fmt.Errorf("cannot run %q: %w; put the binary back and restart again", s.binary, err)
		}
		return nil
	}
	return fmt.Errorf("unknown order %q", order)
}
