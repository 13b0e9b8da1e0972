package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// inheritedFD is where a child finds the first of its exec.Cmd.ExtraFiles.
const inheritedFD = 3

var errOrphaned = errors.New("the daemon's supervisor is gone; start the daemon again")

// Item is what a worker leaves with the supervisor under one key. It is kept in memory only.
type Item struct {
	Files []*os.File
	Data  []byte
}

// Worker is a worker's connection to its supervisor. It is safe for concurrent use.
type Worker struct {
	listeners map[string]Item
	held      map[string]Item
	afterKill bool
	orders    chan Order
	ordered   sync.Once
	answered  sync.Once

	// mu makes a message and its answer one exchange.
	mu      sync.Mutex
	wire    *wire
	answers chan message
}

// Join connects a process that was started as WorkerName to its supervisor.
// From then on SIGTERM counts as an order to restart.
func Join() (*Worker, error) {
	wire, err := adoptWire(inheritedFD)
	if err != nil {
		return nil, fault.Usage.Errorf("a worker is started only by its supervisor; run `loam daemon`: %w", err)
	}
	w := &Worker{
		listeners: map[string]Item{},
		held:      map[string]Item{},
		orders:    make(chan Order, 1),
		wire:      wire,
		answers:   make(chan message, 1),
	}
	// The others are caught rather than ignored, since children would inherit that.
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)

	for {
		m, err := wire.receive()
		if err != nil {
			return nil, fmt.Errorf("taking over from the supervisor: %w", err)
		}
		switch m.Op {
		case opListener:
			w.listeners[m.Key] = m.item()
		case opDeposit:
			w.held[m.Key] = m.item()
		default:
			w.afterKill = m.Key == afterKill
			go w.listen(terminated)
			return w, nil
		}
	}
}

func (w *Worker) listen(terminated <-chan os.Signal) {
	defer close(w.answers)
	for messages := w.wire.messages(); ; {
		select {
		case <-terminated:
			w.obey(Restart)
		case m, open := <-messages:
			switch {
			case !open:
				if path := os.Getenv(logVariable); path != "" {
					_ = logTo(path, 0) // Nobody reads the pipe any more, and there is nowhere else to complain.
				}
				w.obey(Stop)
				return
			case m.Op == opOrder:
				w.obey(Order(m.Key))
			default:
				w.answers <- m
			}
		}
	}
}

func (w *Worker) obey(order Order) { w.ordered.Do(func() { w.orders <- order }) }

// Orders delivers the one order that ends this worker. The supervisor's death arrives as Stop.
func (w *Worker) Orders() <-chan Order { return w.orders }

// Listener returns one of the configured sockets. Once it is closed, new
// connections queue for the next worker.
func (w *Worker) Listener(name string) (net.Listener, error) {
	item, ok := w.listeners[name]
	if !ok {
		return nil, fault.NotFound.Errorf("the supervisor has no socket named %q", name)
	}
	return net.FileListener(item.Files[0])
}

// Held returns what earlier workers deposited. The caller owns the files.
func (w *Worker) Held() map[string]Item { return w.held }

// AfterKill reports whether another process killed the worker before this one.
func (w *Worker) AfterKill() bool { return w.afterKill }

// Deposit has the supervisor keep copies of an item for later workers, in place
// of whatever it kept under key.
func (w *Worker) Deposit(key string, item Item) error {
	if len(item.Files) > maxFiles || len(item.Data) > maxDataBytes {
		return fmt.Errorf("a deposit holds at most %d files and %d bytes", maxFiles, maxDataBytes)
	}
	m := message{Op: opDeposit, Key: key, parcel: parcel{data: item.Data}}
	for _, file := range item.Files {
		// File.Fd would switch the descriptor to blocking mode for all who share it.
		raw, err := file.SyscallConn()
		if err != nil {
			return err
		}
		if err := raw.Control(func(fd uintptr) { m.fds = append(m.fds, int(fd)) }); err != nil {
			return err
		}
	}
	defer runtime.KeepAlive(item.Files)
	return w.call(m)
}

// Withdraw returns once the supervisor has closed its copies of an item.
func (w *Worker) Withdraw(key string) error {
	if err := w.call(message{Op: opWithdraw, Key: key}); !errors.Is(err, errOrphaned) {
		return err
	}
	return nil // a dead supervisor holds nothing
}

// Ready says that the worker serves.
func (w *Worker) Ready() error { return w.call(message{Op: opReady}) }

// Answered says that the worker has answered a request, so that its successor
// starts without a pause. It never waits, and only the first call does anything.
func (w *Worker) Answered() {
	w.answered.Do(func() {
		go func() { _ = w.call(message{Op: opAnswered}) }() // without a supervisor there is no successor
	})
}

// Fail says why the worker is about to exit.
func (w *Worker) Fail(cause error) {
	if err := w.call(message{Op: opFail, Failure: failureOf(cause)}); err != nil {
		fmt.Fprintln(os.Stderr, "loam:", cause)
	}
}

// Request asks for an order, which then arrives on Orders.
func (w *Worker) Request(order Order) error { return w.call(message{Op: opOrder, Key: string(order)}) }

func (w *Worker) call(m message) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.wire.send(m); errors.Is(err, net.ErrClosed) || errors.Is(err, syscall.EPIPE) {
		return errOrphaned
	} else if err != nil {
		return err
	}
	answer, open := <-w.answers
	if !open {
		return errOrphaned
	}
	return answer.Failure.err()
}

func (p parcel) item() Item {
	item := Item{Data: p.data}
	for _, fd := range p.fds {
		item.Files = append(item.Files, unpolledFile(fd))
	}
	return item
}

// unpolledFile wraps a descriptor without adding it to the runtime's poller, as
// os.NewFile does with a non-blocking one. Nobody else uses it during a hand-over.
func unpolledFile(fd int) *os.File {
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err == nil && flags&unix.O_NONBLOCK != 0 {
		_ = unix.SetNonblock(fd, false)
		defer func() { _ = unix.SetNonblock(fd, true) }()
	}
	return os.NewFile(uintptr(fd), "deposit")
}
