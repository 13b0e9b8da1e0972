package fs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/store"
)

const frailName = "frail-worker"

// serveUntilDeath is a worker with an empty volume. Looking up "deadly" ends it,
// and looking up "slow", with any number after it, lasts until its input ends.
func serveUntilDeath(resend, afterKill bool) {
	const opLookup, opInit = 1, 26
	operations[opInit].handle = func(r *request) error {
		if in, _ := input[fuse.InitIn](r); !resend {
			in.Flags2 &^= fuse.CAP_HAS_RESEND >> 32
		}
		return r.initialize()
	}
	operations[opLookup].handle = func(r *request) error {
		switch _, payload := input[fuse.InHeader](r); strings.TrimRight(r.place(payload).Name, "0123456789") {
		case "deadly":
			os.Exit(1)
		case "slow":
			fmt.Println("in hand")
			_, _ = os.Stdin.Read(make([]byte, 1))
		}
		return syscall.ENOENT
	}
	pool, err := NewPool(slog.New(slog.DiscardHandler))
	if err == nil {
		pool.AfterKill = afterKill
		_, err = pool.Serve(Config{Device: os.NewFile(3, "device"), Session: os.NewFile(4, "session"), Volume: store.New(new(cas.Store)).View(store.State{})})
	}
	if err != nil {
		panic(err)
	}
	time.Sleep(time.Hour)
}

// frailMount is a mount whose workers the test starts, as a supervisor would.
type frailMount struct {
	*mounted
	files  []*os.File
	resend bool
}

func forEachKernel(t *testing.T, test func(frailMount)) {
	for name, resend := range map[string]bool{"as it is": true, "without resend": false} {
		t.Run(name, func(t *testing.T) {
			m := &mounted{T: t, dir: t.TempDir()}
			device, session := m.connect()
			test(frailMount{m, []*os.File{device, session}, resend})
		})
	}
}

func (m frailMount) worker(afterKill bool) *exec.Cmd {
	ctx, cancel := context.WithTimeout(m.Context(), time.Minute)
	m.Cleanup(cancel)
	worker := exec.CommandContext(ctx, "/proc/self/exe", fmt.Sprint(m.resend), fmt.Sprint(afterKill))
	worker.Args[0], worker.ExtraFiles, worker.Stderr = frailName, m.files, os.Stderr
	return worker
}

// startHoldingSlow starts a worker and returns once it has the slow lookup in hand.
func (m frailMount) startHoldingSlow(afterKill bool) *exec.Cmd {
	worker := m.worker(afterKill)
	_, inErr := worker.StdinPipe()
	out, outErr := worker.StdoutPipe()
	m.must(errors.Join(inErr, outErr, worker.Start()))
	_, err := bufio.NewReader(out).ReadString('\n')
	m.must(err)
	return worker
}

// lookUp begins a lookup, whose result can be waited for.
func (m frailMount) lookUp(name string) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- syscall.Lstat(m.dir+"/"+name, new(syscall.Stat_t)) }()
	return func() error {
		select {
		case err := <-done:
			return err
		case <-time.After(time.Minute):
			return errors.New("no answer")
		}
	}
}

func (m frailMount) wantAnswers(afterKill bool, results map[syscall.Errno]func() error) {
	worker := m.worker(afterKill)
	m.must(worker.Start())
	for want, result := range results {
		if err := result(); !errors.Is(err, want) {
			m.Errorf("a lookup got %v, want %v", err, want)
		}
	}
	m.must(worker.Process.Kill())
	_ = worker.Wait() // It was killed.
}

func TestARequestThatEndsThreeWorkersFailsAlone(t *testing.T) {
	forEachKernel(t, func(m frailMount) {
		bystander := m.lookUp("slow")
		worker := m.startHoldingSlow(false)
		deadly := m.lookUp("deadly")
		for death := 1; death <= 3; death++ {
			if death > 1 {
				worker = m.worker(false)
				m.must(worker.Start())
			}
			if err := worker.Wait(); worker.ProcessState.ExitCode() != 1 {
				m.Fatalf("worker %d did not die over the request: %v", death, err)
			}
		}
		m.wantAnswers(false, map[syscall.Errno]func() error{syscall.EIO: deadly, syscall.ENOENT: bystander})
	})
}

func TestASlowRequestOutlastsAnyNumberOfKills(t *testing.T) {
	forEachKernel(t, func(m frailMount) {
		slow := m.lookUp("slow")
		for kills := range 2 * maxDeaths {
			worker := m.startHoldingSlow(kills > 0)
			m.must(worker.Process.Kill())
			_ = worker.Wait() // It was killed.
		}
		m.wantAnswers(true, map[syscall.Errno]func() error{syscall.ENOENT: slow})
	})
}

func TestAFullDeskLeavesTheListenerToOtherConnections(t *testing.T) {
	m := frailMount{mounted: &mounted{T: t, dir: t.TempDir()}}
	device, session := m.connect()
	m.files = []*os.File{device, session}
	worker := m.worker(false)
	input, err := worker.StdinPipe()
	m.must(errors.Join(err, worker.Start()))
	var results []func() error
	for i := range deskPlaces + 2 {
		results = append(results, m.lookUp(fmt.Sprint("slow", i)))
	}
	// The device is the worker's descriptor 3, and 0x40000000 is EPOLLONESHOT.
	paused := func() bool {
		return exec.Command("grep", "-rqE", "^tfd: +3 events: 4000", fmt.Sprintf("/proc/%d/fdinfo", worker.Process.Pid)).Run() == nil
	}
	for deadline := time.Now().Add(30 * time.Second); !paused(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the listener still waits for the connection")
		}
	}
	m.must(input.Close())
	for _, result := range results {
		if err := result(); !errors.Is(err, syscall.ENOENT) {
			t.Fatalf("a lookup got %v", err)
		}
	}
	m.must(worker.Process.Kill())
	_ = worker.Wait() // It was killed.
}
