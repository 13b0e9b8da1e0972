package integration

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// storageCalls are the system calls between which what is stored, or left with the supervisor, can differ.
var storageCalls = []uint64{unix.SYS_PWRITE64, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_UNLINKAT, unix.SYS_SENDMSG}

// syscallInfo is the start of the kernel's ptrace_syscall_info.
type syscallInfo struct {
	op     uint8
	_      [23]byte
	number uint64
	args   [6]uint64
}

// killAtStep runs work, and kills the worker as it enters its nth storage call, or else once work has
// returned. The processes in first die just before it. It reports whether there was an nth call.
func (m *machine) killAtStep(n int, first []int, work func()) (reached bool) {
	m.t.Helper()
	return m.killAtStepAfter(n, func(int) {
		for _, pid := range first {
			_ = unix.Kill(pid, unix.SIGKILL) // It may be dead already.
		}
	}, work)
}

// killAtStepAfter is killAtStep with any last act before the kill.
func (m *machine) killAtStepAfter(n int, last func(worker int), work func()) (reached bool) {
	m.t.Helper()
	worker := m.workerPID()
	kill := sync.OnceFunc(func() {
		last(worker)
		_ = unix.Kill(worker, unix.SIGKILL) // It may have gone with its supervisor.
	})
	ended := m.startTracing(worker, func(syscallInfo) (until <-chan struct{}) {
		if n--; n == 0 {
			reached = true
			kill()
		}
		return nil
	})
	work()
	kill()
	check(m.t, <-ended)
	return reached
}

// pauseAtUnlink runs work, and meanwhile runs while the first thread of the worker's to delete a file
// waits to do that. All others go on. The worker is killed once work has returned.
func (m *machine) pauseAtUnlink(file string, work func() error, meanwhile func()) error {
	m.t.Helper()
	worker := m.workerPID()
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", worker))
	check(m.t, err)
	defer memory.Close()
	paused, resumed := make(chan struct{}), make(chan struct{})
	pause, name := sync.OnceFunc(func() { close(paused) }), make([]byte, len(file))
	ended := m.startTracing(worker, func(call syscallInfo) (until <-chan struct{}) {
		if call.number != unix.SYS_UNLINKAT {
			return nil
		}
		if _, err := memory.ReadAt(name, int64(call.args[1])); err != nil || string(name) != file {
			return nil
		}
		pause()
		return resumed
	})
	defer func() {
		_ = unix.Kill(worker, unix.SIGKILL) // It may have failed by itself.
		check(m.t, <-ended)
	}()
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case <-paused:
	case err := <-done:
		return errors.Join(err, fmt.Errorf("%s was not deleted", file))
	}
	meanwhile()
	close(resumed)
	m.answers() // The tracer looks only when some thread makes a call.
	return <-done
}

// startTracing starts trace, and returns where its outcome will come.
func (m *machine) startTracing(worker int, step func(syscallInfo) (until <-chan struct{})) <-chan error {
	m.t.Helper()
	attached, ended := make(chan error), make(chan error)
	go func() {
		runtime.LockOSThread() // A tracer is a thread. This one ends with the goroutine, which frees its tracees.
		group, err := unix.Getpgid(worker)
		if err == nil {
			err = seizeThreads(worker)
		}
		if attached <- err; err == nil {
			ended <- trace(worker, group, step)
		}
	}()
	check(m.t, <-attached)
	return ended
}

func seizeThreads(pid int) error {
	for seized, more := map[string]bool{}, true; more; {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		more = false
		for _, thread := range threads {
			if seized[thread.Name()] {
				continue
			}
			seized[thread.Name()], more = true, true
			tid, _ := strconv.Atoi(thread.Name())
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE, 0, 0)
			// Another thread may have ended, or have been born traced.
			if errno != 0 && tid == pid {
				return fmt.Errorf("trace the worker: %w", errno)
			}
			_ = unix.PtraceInterrupt(tid)
		}
	}
	return nil
}

// trace calls step before each storage call of a seized process, until it has died.
// If step returns a channel, that one thread waits until it is closed.
func trace(pid, group int, step func(syscallInfo) (until <-chan struct{})) error {
	waiting := map[int]<-chan struct{}{}
	for {
		for tid, until := range waiting {
			select {
			case <-until:
				delete(waiting, tid)
				_ = unix.PtraceSyscall(tid, 0) // It may have been killed.
			default:
			}
		}
		var status unix.WaitStatus
		tid, err := unix.Wait4(-group, &status, unix.WALL|unix.WNOTHREAD, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case !status.Stopped() && tid == pid:
			return nil
		case !status.Stopped():
			continue
		}
		signal := status.StopSignal()
		if signal == unix.SIGTRAP|0x80 {
			var info syscallInfo
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
			if errno == 0 && info.op == unix.PTRACE_SYSCALL_INFO_ENTRY && slices.Contains(storageCalls, info.number) {
				if until := step(info); until != nil {
					waiting[tid] = until
					continue
				}
			}
		}
		if signal&^0x80 == unix.SIGTRAP {
			signal = 0
		}
		_ = unix.PtraceSyscall(tid, int(signal)) // It may have been killed.
	}
}
