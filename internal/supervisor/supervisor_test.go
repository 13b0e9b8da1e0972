package supervisor

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

const timeLimit = time.Minute

func TestMain(m *testing.M) {
	var err error
	switch {
	case os.Args[0] == WorkerName:
		err = testWorker(os.Args[1])
	case len(os.Args) == 3 && os.Args[1] == "daemon":
		home := os.Args[2]
		err = Run(Config{Home: home, Sockets: []Socket{{Name: "test", Path: socketIn(home)}}, WorkerArgs: []string{home}, Log: slog.Default()})
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		os.Exit(1)
	}
}

func socketIn(home string) string { return filepath.Join(home, "s") }

// testWorker answers one word on each connection. While the home has a file
// named "broken" it fails to start, and counts its attempts there.
func testWorker(home string) error {
	w, err := Join()
	if err != nil {
		return err
	}
	if marker, err := os.OpenFile(filepath.Join(home, "broken"), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = marker.WriteString("x")
		err = fault.Damaged.Errorf("the keys are damaged")
		w.Fail(err)
		return err
	}
	listener, err := w.Listener("test")
	if err != nil {
		return err
	}
	if err := w.Ready(); err != nil {
		return err
	}
	var order Order
	ordered := make(chan struct{})
	go func() {
		order = <-w.Orders()
		_ = listener.Close()
		close(ordered)
	}()
	for {
		conn, err := listener.Accept()
		if err != nil {
			<-ordered
			fmt.Fprintln(os.Stderr, "told to", order)
			return os.WriteFile(filepath.Join(home, string(order)), nil, 0o600)
		}
		_ = w.call(message{Op: opAnswered}) // Answered, without its race against the test's kill.
		word, _ := bufio.NewReader(conn).ReadString('\n')
		fmt.Fprintln(conn, answer(w, conn.(*net.UnixConn), strings.TrimSpace(word)))
		_ = conn.Close()
	}
}

func answer(w *Worker, conn *net.UnixConn, word string) any {
	switch word {
	case "pid":
		return os.Getpid()
	case "parent":
		return os.Getppid()
	case "after a kill?":
		return w.AfterKill()
	case "crash":
		panic("as asked")
	case "flood":
		for i := range floodLines {
			fmt.Fprintf(os.Stderr, "line %01018d\n", i)
		}
		return "done"
	case "deposit":
		file, err := conn.File()
		if err != nil {
			return err
		}
		defer file.Close()
		return w.Deposit("key", Item{Files: []*os.File{file}, Data: make([]byte, 3<<20)})
	case "withdraw":
		item := w.Held()["key"]
		fmt.Fprintln(item.Files[0], len(item.Data))
		return errors.Join(item.Files[0].Close(), w.Withdraw("key"))
	}
	return w.Request(Order(word))
}

type daemon struct {
	*testing.T
	home string
}

func newDaemon(t *testing.T) daemon {
	home, err := os.MkdirTemp("", "loam-") // t.TempDir can be too long to dial
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	return daemon{t, home}
}

func startDaemon(t *testing.T) daemon {
	d := newDaemon(t)
	d.must(d.detach())
	supervisor, err := os.FindProcess(d.number("parent"))
	d.must(err)
	t.Cleanup(func() {
		_ = supervisor.Signal(syscall.SIGTERM) // the test may have ended it
		d.waitFree()
	})
	return d
}

func (d daemon) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d daemon) path(name string) string { return filepath.Join(d.home, name) }

func (d daemon) detach() error { return Detach([]string{"daemon", d.home}, d.path("log")) }

func (d daemon) waitFree() {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	d.must(WaitFree(ctx, d.home))
}

func (d daemon) send(word string) *bufio.Reader {
	conn, err := net.Dial("unix", socketIn(d.home))
	d.must(err)
	d.Cleanup(func() { _ = conn.Close() })
	d.must(conn.SetDeadline(time.Now().Add(timeLimit)))
	fmt.Fprintln(conn, word)
	return bufio.NewReader(conn)
}

func (d daemon) line(from *bufio.Reader) string {
	line, err := from.ReadString('\n')
	d.must(err)
	return strings.TrimSpace(line)
}

func (d daemon) number(word string) int {
	n, err := strconv.Atoi(d.line(d.send(word)))
	d.must(err)
	return n
}

func (d daemon) eventually(what string, holds func() bool) {
	d.Helper()
	for deadline := time.Now().Add(timeLimit); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (d daemon) exists(name string) bool {
	_, err := os.Lstat(d.path(name))
	return err == nil
}

func (d daemon) read(name string) string {
	text, err := os.ReadFile(d.path(name))
	d.must(err)
	return string(text)
}

func (d daemon) killWorker() {
	pid := d.number("pid")
	d.must(syscall.Kill(pid, syscall.SIGKILL))
	d.eventually("the worker is gone", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestDepositsOutliveWorkers(t *testing.T) {
	d := startDaemon(t)
	deposited := d.send("deposit")
	if got := d.line(deposited); got != "<nil>" {
		t.Fatal(got)
	}
	d.killWorker()
	before := d.number("pid")
	d.line(d.send("restart"))
	d.eventually("a new worker answers", func() bool { return d.number("pid") != before })
	if !d.exists("restart") {
		t.Error("the worker was not told to restart")
	}

	// The connection ends only if no copy of it is left anywhere.
	d.line(d.send("withdraw"))
	if rest, err := io.ReadAll(deposited); err != nil || string(rest) != "3145728\n" {
		t.Errorf("the third worker wrote %q, %v", rest, err)
	}
}

func TestStopFreesTheHome(t *testing.T) {
	d := startDaemon(t)
	if err := d.detach(); !errors.Is(err, fault.Conflict) || !d.exists("s") {
		t.Errorf("a second daemon: %v", err)
	}
	d.line(d.send("stop"))
	d.waitFree()
	if !d.exists("stop") || d.exists("s") {
		t.Error("the worker was not told to stop, or the socket is still there")
	}
}

func TestWorkerStopsWhenItsSupervisorDies(t *testing.T) {
	d := startDaemon(t)
	d.must(syscall.Kill(d.number("parent"), syscall.SIGKILL))
	d.eventually("the worker stops", func() bool { return d.exists("stop") })
	if !strings.Contains(d.read("log"), "told to stop") {
		t.Error("the orphan's last words are not in the log")
	}
}

func TestFirstWorkersErrorIsTheDaemons(t *testing.T) {
	d := newDaemon(t)
	d.must(os.WriteFile(d.path("broken"), nil, 0o600))
	if err := d.detach(); !errors.Is(err, fault.Damaged) || err.Error() != "the keys are damaged" {
		t.Errorf("got %v", err)
	}
	d.waitFree()
}

func TestLaterWorkersAreRetriedWhileConnectionsQueue(t *testing.T) {
	d := startDaemon(t)
	d.must(os.WriteFile(d.path("broken"), nil, 0o600))
	d.killWorker()
	queued := d.send("pid")
	d.eventually("three workers have failed", func() bool {
		attempts, _ := os.ReadFile(d.path("broken"))
		return len(attempts) >= 3
	})
	d.must(os.Remove(d.path("broken")))
	d.line(queued)
}

func TestOnlyAWorkerThatAnsweredNothingIsFollowedByAPause(t *testing.T) {
	d := startDaemon(t)
	pauses := func() []string { return regexp.MustCompile(`pause=\S+`).FindAllString(d.read("log"), -1) }
	for range 2 {
		before := len(pauses())
		for range 5 {
			d.killWorker()
		}
		d.number("pid")
		if got := pauses()[before:]; len(got) > 0 {
			t.Fatalf("workers that had answered were followed by %v", got)
		}
		d.must(os.WriteFile(d.path("broken"), nil, 0o600))
		d.killWorker()
		d.eventually("two workers have failed", func() bool { return len(pauses()) >= before+2 })
		d.must(os.Remove(d.path("broken")))
		d.number("pid")
		if got := strings.Join(pauses()[before:][:2], " "); got != "pause=50ms pause=100ms" {
			t.Fatalf("workers that could not start were followed by %s", got)
		}
	}
}

func TestAWorkerIsToldAKillFromACrash(t *testing.T) {
	d := startDaemon(t)
	d.killWorker()
	killed := d.line(d.send("after a kill?"))
	_, _ = io.ReadAll(d.send("crash")) // It ends with the worker.
	if crashed := d.line(d.send("after a kill?")); killed != "true" || crashed != "false" {
		t.Errorf("AfterKill was %s after a kill and %s after a crash", killed, crashed)
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	d := newDaemon(t)
	dir := d.path(strings.Repeat("long", 50))
	d.must(os.Mkdir(dir, 0o700))
	first, err := Listen(socketIn(dir), 0o660)
	d.must(err)
	if _, err := Listen(socketIn(dir), 0o660); !errors.Is(err, fault.Conflict) {
		t.Errorf("over a live socket: %v", err)
	}
	d.must(first.Close())
	second, err := Listen(socketIn(dir), 0o660)
	d.must(err)
	d.must(second.Close())

	d.must(os.WriteFile(d.path("file"), nil, 0o600))
	if _, err := Listen(d.path("file"), 0o660); !errors.Is(err, fault.Conflict) {
		t.Errorf("over a file: %v", err)
	}
}
