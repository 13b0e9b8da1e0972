package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// WorkerName is the argv[0] under which the binary must act as the worker.
const WorkerName = "loam-worker"

// afterKill is the key of the message that ends a hand-over, if another process killed the last worker.
const afterKill = "after a kill"

// child is the supervisor's view of one worker.
type child struct {
	cmd  *exec.Cmd
	wire *wire
	ending
}

// ending says how far a worker got.
type ending struct {
	ready    bool
	answered bool  // a request, of any kind
	order    Order // what it was told, if anything
	err      error
}

// runWorker starts a worker and serves it until it has exited.
func (s *supervisor) runWorker() ending {
	c, err := s.startWorker()
	if err != nil {
		return ending{err: fmt.Errorf("starting the worker: %w", err)}
	}
	defer c.wire.close()
	s.handOver(c)
	oomKills := countOOMKills()

	for messages := c.wire.messages(); messages != nil; {
		select {
		case m, open := <-messages:
			if !open {
				messages = nil
				break
			}
			s.handle(c, m)
		case received := <-s.signals:
			order := Stop
			if received == syscall.SIGHUP {
				order = Restart
			}
			if err := s.order(c, order); err != nil {
				s.Log.Error("signal ignored", "error", err)
			}
		}
	}
	if err := c.cmd.Wait(); c.err == nil && err != nil {
		c.err = fmt.Errorf("the worker ended with %w; see the daemon's log", err)
	}
	s.lastKilled = c.wasKilled() && countOOMKills() == oomKills
	if c.err == nil && !c.ready {
		c.err = errors.New("the worker exited before it was ready; see the daemon's log")
	}
	return c.ending
}

func (c *child) wasKilled() bool {
	return c.cmd.ProcessState != nil && c.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

// countOOMKills tells the kernel's SIGKILL, which a request may have caused, from another process's.
func countOOMKills() string {
	counters, _ := os.ReadFile("/proc/vmstat") // Without it, every kill passes for another process's.
	_, rest, _ := strings.Cut(string(counters), "\noom_kill ")
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

func (s *supervisor) startWorker() (*child, error) {
	ours, theirs, err := newWire()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	output := os.Stderr
	if s.file != nil {
		output = s.file.in
	}
	start := func(binary string) (*exec.Cmd, error) {
		cmd := &exec.Cmd{
			Path:       binary,
			Args:       append([]string{WorkerName}, s.WorkerArgs...),
			Env:        childEnvironment(),
			Stdout:     output,
			Stderr:     output,
			ExtraFiles: []*os.File{theirs},
			// Out of the terminal's reach: Ctrl-C must not kill the helpers of a clean stop.
			SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		}
		return cmd, cmd.Start()
	}
	cmd, err := start(s.binary)
	if errors.Is(err, fs.ErrNotExist) {
		// Mounts hang without a worker, so one of our own version beats none.
		cmd, err = start("/proc/self/exe")
	}
	if err != nil {
		ours.close()
		return nil, err
	}
	return &child{cmd: cmd, wire: ours}, nil
}

// handOver sends a new worker everything that is held for it.
func (s *supervisor) handOver(c *child) {
	for name, listener := range s.listeners {
		c.send(message{Op: opListener, Key: name, parcel: listener})
	}
	for key, deposit := range s.deposits {
		c.send(message{Op: opDeposit, Key: key, parcel: deposit})
	}
	done := message{Op: opDone}
	if s.lastKilled {
		done.Key = afterKill
	}
	c.send(done)
	if s.stopping {
		c.tell(Stop)
	}
}

func (s *supervisor) handle(c *child, m message) {
	var err error
	switch m.Op {
	case opDeposit:
		s.deposits[m.Key].close()
		s.deposits[m.Key] = m.parcel
	case opWithdraw:
		s.deposits[m.Key].close()
		delete(s.deposits, m.Key)
	case opReady:
		c.ready, s.served = true, true
		s.Log.Info("serving", "supervisor", os.Getpid(), "worker", c.cmd.Process.Pid)
		tellStarter(nil)
		if c.order == "" {
			s.notify(systemd.SdNotifyReady)
		}
	case opAnswered:
		c.answered = true
	case opFail:
		c.err = m.Failure.err()
	case opOrder:
		err = s.order(c, Order(m.Key))
	default:
		m.close()
		err = fmt.Errorf("the running supervisor does not know %q; stop the daemon and start it again", m.Op)
	}
	c.send(message{Op: opDone, Failure: failureOf(err)})
}

// order passes an order on. A worker gets only one: a stop that arrives during
// a restart goes to its successor.
func (s *supervisor) order(c *child, order Order) error {
	if err := s.accept(order); err != nil {
		return err
	}
	s.notify(orderStates[order])
	if c.order == "" {
		c.tell(order)
	}
	return nil
}

func (c *child) tell(order Order) {
	c.order = order
	c.send(message{Op: opOrder, Key: string(order)})
}

// send ends a worker that cannot be spoken to, so that runWorker replaces it.
func (c *child) send(m message) {
	if err := c.wire.send(m); err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, net.ErrClosed) {
		_ = c.cmd.Process.Kill() // fails only if it has already exited
	}
}
