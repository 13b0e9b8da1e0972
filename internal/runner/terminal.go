package runner

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// suspendGrace is how long a stop signal gets to take effect. It never does in
// a process group that no shell could resume.
const suspendGrace = 200 * time.Millisecond

// terminal does job control for a command in a process group of its own. Such
// a group lets a shell inside manage its jobs, and gets each Ctrl-C only once.
type terminal struct {
	fd        int  // of the controlling terminal, or -1
	exclusive bool // the command is not part of a pipeline, or has asked for the terminal
	lent      bool
}

func openTerminal(c console) *terminal {
	t := &terminal{fd: -1, exclusive: c.onTerminal()}
	if c.attended() {
		if fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
			t.fd = fd
		}
	}
	return t
}

func (t *terminal) close() {
	if t.fd >= 0 {
		_ = unix.Close(t.fd)
	}
}

func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetUint32(t.fd, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

func (t *terminal) lendAtStart(attributes *syscall.SysProcAttr) {
	if t.exclusive && t.inForeground() {
		attributes.Foreground, attributes.Ctty, t.lent = true, t.fd, true
	}
}

func (t *terminal) takeBack() {
	if t.lent {
		signal.Ignore(syscall.SIGTTOU) // or asking from the background would stop this process
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, unix.Getpgrp())
		t.lent = false
	}
}

// suspended handles the command's being stopped, and reports whether it should go on now.
func (t *terminal) suspended(by syscall.Signal, group int) bool {
	wantsTerminal := by == syscall.SIGTTIN || by == syscall.SIGTTOU
	if t.fd < 0 || !wantsTerminal && by != syscall.SIGTSTP {
		return false
	}
	t.exclusive = t.exclusive || wantsTerminal
	if !wantsTerminal || !t.inForeground() {
		t.takeBack()
		suspendOwnGroup()
	}
	if t.exclusive && t.inForeground() {
		t.lent = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
	}
	return true
}

// suspendOwnGroup shows the shell a stopped job, and returns when that is resumed.
func suspendOwnGroup() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	_ = unix.Kill(0, syscall.SIGTSTP)
	select {
	case <-resumed:
	case <-time.After(suspendGrace):
	}
}
