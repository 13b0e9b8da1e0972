package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

// timeLimit ends a test that hangs. It is far above what any test needs.
var timeLimit = scaled(4*time.Minute, 30*time.Minute)

// crashReport finds a worker's death in the log, which takeover would otherwise hide.
var crashReport = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)`)

// A machine is one test's Loam installation: a home, its daemon, and room for mount points.
type machine struct {
	t    *testing.T
	ctx  context.Context // ends at the time limit
	dir  string          // holds everything below; any user can enter it
	home string
	env  []string // of every loam command; a test may append to it

	daemon *exec.Cmd     // the supervisor, if start made one
	exited chan struct{} // closed when it has gone
}

// newMachine prepares a home with no daemon. Whatever the test leaves is stopped and unmounted.
func newMachine(t *testing.T) *machine {
	t.Helper()
	// Not t.TempDir: its path is too long for a socket, and closed to other users.
	dir, err := os.MkdirTemp("", "loam-")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	m := &machine{t: t, ctx: ctx, dir: dir, home: filepath.Join(dir, "home")}
	// Under the race detector every command would otherwise sleep a second as it exits.
	m.env = append(cleanEnvironment(), "LOAM_HOME="+m.home, "GORACE=atexit_sleep_ms=0")

	// A call stuck in a mount ignores contexts; only aborting the connection frees it.
	disarm := context.AfterFunc(ctx, m.abortMounts)
	t.Cleanup(func() {
		if !disarm() {
			t.Errorf("the test ran past its limit of %v, so its mounts were aborted", timeLimit)
		}
		cancel()
		m.tearDown()
	})
	return m
}

// startMachine prepares a home and starts its daemon with the given flags.
func startMachine(t *testing.T, flags ...string) *machine {
	t.Helper()
	m := newMachine(t)
	m.start(flags...)
	return m
}

// startWithPolicy prepares a home and starts its daemon with the given policy text.
func startWithPolicy(t *testing.T, policy string) *machine {
	t.Helper()
	m := newMachine(t)
	m.start("--policy", m.file("policy.toml", policy))
	return m
}

// path names something in the machine's directory.
func (m *machine) path(elements ...string) string {
	return filepath.Join(append([]string{m.dir}, elements...)...)
}

// file writes a file in the machine's directory and returns its path.
func (m *machine) file(name, content string) string {
	m.t.Helper()
	writeFile(m.t, m.path(name), content)
	return m.path(name)
}

// start runs the daemon as a child of the test and waits until it answers.
func (m *machine) start(flags ...string) {
	m.t.Helper()
	log, err := os.OpenFile(m.path("daemon.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(m.t, err)
	defer log.Close()
	daemon := exec.Command(loamBinary, append([]string{"daemon"}, flags...)...)
	daemon.Env, daemon.Stdout, daemon.Stderr = m.env, log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(m.t, daemon.Start())
	exited := make(chan struct{})
	go func() {
		_ = daemon.Wait() // stop reads the status from ProcessState
		close(exited)
	}()
	m.daemon, m.exited = daemon, exited
	m.eventually("the daemon answers", func() bool {
		if !m.daemonAlive() {
			m.t.Fatalf("the daemon exited while starting: %v", daemon.ProcessState)
		}
		return m.answers()
	})
}

// answers asks the API, since the status command would go on to measure a small store.
func (m *machine) answers() bool {
	_, err := m.api().Status(m.ctx)
	return err == nil
}

func (m *machine) daemonAlive() bool {
	select {
	case <-m.exited:
		return false
	default:
		return m.daemon != nil
	}
}

// stop ends the daemon that start made, cleanly.
func (m *machine) stop() {
	m.t.Helper()
	m.loam("daemon", "stop")
	m.eventually("the daemon exits", func() bool { return !m.daemonAlive() })
	if !m.daemon.ProcessState.Success() {
		m.t.Fatalf("the daemon stopped with %v", m.daemon.ProcessState)
	}
}

// api is a client of the host socket, for steps that repeat too often to start a process for each.
func (m *machine) api() *client.Client {
	return client.New(filepath.Join(m.home, "control.sock"), "")
}

// workerPID is the process that serves the mounts now.
func (m *machine) workerPID() int {
	m.t.Helper()
	status, err := m.api().Status(m.ctx)
	check(m.t, err)
	return status.WorkerPID
}

// killWorker kills the worker and waits for its successor.
func (m *machine) killWorker() {
	m.t.Helper()
	killed := m.workerPID()
	check(m.t, unix.Kill(killed, unix.SIGKILL))
	m.eventually("a new worker answers", func() bool {
		return m.answers() && m.workerPID() != killed
	})
}

// crash kills the supervisor and the worker, leaving their mounts dead.
func (m *machine) crash() {
	m.t.Helper()
	m.crashAfter(func() {})
}

// crashAfter is crash with a last act, during which the worker stands still.
func (m *machine) crashAfter(last func()) {
	m.t.Helper()
	worker := m.workerPID()
	// Stopped first, so that the worker cannot tidy up on seeing its supervisor go.
	check(m.t, unix.Kill(worker, unix.SIGSTOP))
	last()
	check(m.t, m.daemon.Process.Kill())
	if err := unix.Kill(worker, unix.SIGKILL); !errors.Is(err, unix.ESRCH) {
		check(m.t, err)
	}
	m.eventually("both processes are gone", func() bool { return !m.daemonAlive() && !processRuns(worker) })
}

// processRuns reports whether any thread of the process may still hold a file.
func processRuns(pid int) bool {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return false
	}
	return !strings.Contains(string(status), "State:\tZ") || !strings.Contains(string(status), "Threads:\t1\n")
}

// eventually waits for a condition, and fails the test if it does not come.
func (m *machine) eventually(what string, holds func() bool) {
	m.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for !holds() {
		if m.ctx.Err() != nil || time.Now().After(deadline) {
			m.t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// mountPoints lists every mount below the machine's directory, deepest first.
func (m *machine) mountPoints() []string {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(m.dir))
	if err != nil {
		m.t.Errorf("read the mount table: %v", err)
	}
	var points []string
	for _, mount := range mounts {
		points = append(points, mount.Mountpoint)
	}
	slices.Sort(points)
	slices.Reverse(points)
	return points
}

// abortMounts cuts every connection, so that calls waiting on one fail, and detaches it.
func (m *machine) abortMounts() {
	// Shortest path first, so that no lookup has to pass through a stuck mount.
	for _, point := range slices.Backward(m.mountPoints()) {
		_ = unix.Unmount(point, unix.MNT_FORCE|unix.MNT_DETACH) // may have gone with its parent
	}
}

func (m *machine) tearDown() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	m.ctx = ctx
	if stopped := m.try("daemon", "stop"); stopped.code != 0 && stopped.code != exitUnreachable {
		m.t.Errorf("daemon stop: %v", stopped)
	}
	if left := m.mountPoints(); len(left) > 0 && !m.t.Failed() {
		m.t.Errorf("mounts outlived the daemon: %q", left)
	}
	m.abortMounts()
	if m.daemonAlive() {
		_ = unix.Kill(-m.daemon.Process.Pid, unix.SIGKILL) // it may be on its way out already
		<-m.exited
	}

	log := m.log()
	if at := crashReport.FindStringIndex(log); at != nil {
		m.t.Errorf("the daemon crashed:\n%.6000s", log[at[0]:])
	} else if m.t.Failed() {
		m.t.Logf("the daemon's log ends:\n%s", log[max(0, len(log)-2000):])
	}
	if left := m.mountPoints(); len(left) > 0 {
		m.t.Errorf("keeping %s, which still has mounts: %q", m.dir, left)
	} else if err := os.RemoveAll(m.dir); err != nil {
		m.t.Error(err)
	}
}

// log is all that the machine's daemons have logged, in the foreground or detached.
func (m *machine) log() string {
	var log strings.Builder
	for _, path := range []string{m.path("daemon.log"), filepath.Join(m.home, "daemon.log")} {
		text, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			fmt.Fprintln(&log, err)
		}
		log.Write(text)
	}
	return log.String()
}
