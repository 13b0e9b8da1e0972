package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// InitName is the argv[0] under which the binary must call RunInit.
const InitName = "loam-init"

const linkFD = 3

// RunInit is the main function of the first process in a command's namespaces.
// It builds their root, starts the command and returns its status. When it
// exits, the kernel ends whatever else the command started.
func RunInit() int {
	if os.Getpid() != 1 || len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "loam: this process is started only by `loam run`")
		return 1
	}
	// Capabilities belong to a thread, and the command gets those of this one.
	runtime.LockOSThread()
	// The terminal signals the whole process group, which the command is in as well.
	for _, s := range passedOn {
		if !signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	syscall.CloseOnExec(linkFD)
	link := os.NewFile(linkFD, "runner")
	orders, reports := json.NewDecoder(link), json.NewEncoder(link)

	var l launch
	err := orders.Decode(&l)
	if err == nil {
		err = l.confine()
	}
	if err != nil {
		_ = reports.Encode(report{Error: err.Error()})
		return 1
	}
	command, err := l.start(os.Args[1:])
	if err != nil {
		return complain(os.Args[1], err)
	}

	exited := make(chan int)
	go func() { exited <- reap(command, reports) }()
	for signals := receive[syscall.Signal](orders); ; {
		select {
		case status := <-exited:
			return status
		case s, open := <-signals:
			if !open { // the runner was killed, and the sandbox is about to be unmounted
				return statusSignalled + int(syscall.SIGKILL)
			}
			deliver(s, command)
		}
	}
}

func (l launch) confine() error {
	if err := enterRoot(l.Binds, l.Hide); err != nil {
		return err
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	// This process's other threads keep theirs, so it must not be traced.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

func (l launch) start(args []string) (pid int, err error) {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, err
	}
	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{}}
	if os.Geteuid() == 0 && (l.UID != 0 || l.GID != 0) {
		attributes.Sys.Credential = &syscall.Credential{Uid: l.UID, Gid: l.GID}
	}
	return syscall.ForkExec(path, args, attributes)
}

func complain(program string, err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintf(os.Stderr, "loam: the command %q was not found in the sandbox; check its name and PATH\n", program)
		return statusNotFound
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	fmt.Fprintf(os.Stderr, "loam: cannot run %q: %v; check that it is an executable program\n", program, err)
	return statusCannotRun
}

// deliver sends what a terminal would send to the command's whole group, and the rest to the command alone.
func deliver(s syscall.Signal, command int) {
	switch s {
	case syscall.SIGINT, syscall.SIGQUIT, syscall.SIGWINCH, syscall.SIGCONT:
		if group, err := unix.Getpgid(command); err == nil && group > 1 {
			command = -group
		} else {
			command = 0 // this process's group; -1 would mean every process
		}
	default:
	}
	_ = unix.Kill(command, s) // it may have just exited
}

// reap collects the namespace's orphans until the command itself exits.
func reap(command int, reports *json.Encoder) int {
	for {
		var wait syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &wait, syscall.WUNTRACED, nil)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 1
		case pid != command:
		case wait.Stopped():
			_ = reports.Encode(report{Stopped: wait.StopSignal()})
		default:
			return statusOf(wait)
		}
	}
}
