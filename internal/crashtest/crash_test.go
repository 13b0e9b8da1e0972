package crashtest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/simdisk"
)

var soak = os.Getenv("LOAM_SOAK") == "1"

const contentBytes = 70_000

var contents = func() [][]byte {
	noise := make([]byte, 2*contentBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	return [][]byte{noise[:contentBytes], noise[contentBytes:], bytes.Repeat([]byte("some text\n"), contentBytes/10)}
}()

// A run is one home through its crashes, with a model of what it must hold.
type run struct {
	*daemon
	t      *testing.T
	random *rand.Rand
	home   string
	disk   *simdisk.Disk
	story  []string

	names     int
	boxes     map[string]*box
	artifacts map[client.ArtifactRef]*version
}

func newRun(t *testing.T, seed uint64) *run {
	// Only the index, the lock and the socket are here. Memory spares Badger's syncs.
	home, err := os.MkdirTemp("/dev/shm", "loam-")
	if err != nil {
		t.Fatal(err)
	}
	r := &run{t: t, random: rand.New(rand.NewPCG(seed, 1)), home: home, disk: simdisk.New(home, seed),
		boxes: map[string]*box{}, artifacts: map[client.ArtifactRef]*version{}}
	t.Cleanup(func() {
		r.stop(true)
		_ = os.RemoveAll(home)
	})
	return r
}

func (r *run) logf(format string, args ...any) {
	r.story = append(r.story, fmt.Sprintf(format, args...))
}

func (r *run) fatalf(format string, args ...any) {
	r.t.Helper()
	r.t.Fatalf("%.3000s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(r.story[max(0, len(r.story)-40):], "\n"))
}

func (r *run) stopped() bool {
	_, stopped := r.disk.Progress()
	return stopped
}

func (r *run) follow(plan simdisk.Plan) {
	r.logf("plan %+v", plan)
	r.disk.Follow(plan)
}

func (r *run) start() (err error) {
	r.daemon, err = startDaemon(r.home, r.disk)
	r.logf("start: %v", err)
	return err
}

// stop kills the daemon, or cuts the power. The index, which is never synced, may be lost with it.
func (r *run) stop(powerCut bool) {
	r.logf("stop, cutting the power: %v", powerCut)
	if powerCut {
		r.disk = r.disk.CutPower()
	} else {
		r.disk = r.disk.Kill()
	}
	if r.daemon != nil {
		r.discard()
		r.daemon = nil
	}
	if powerCut && r.random.IntN(3) == 0 {
		if err := os.RemoveAll(filepath.Join(r.home, "index")); err != nil {
			r.t.Fatal(err)
		}
	}
}

func (r *run) recover(powerCut bool) {
	if err := r.start(); err != nil {
		r.fatalf("the store does not open: %v", err)
	}
	r.compare(powerCut)
}

// work runs operations until the machine stops. The plan's one failed call may fail one of them.
func (r *run) work(plan simdisk.Plan, names []string) {
	mayFail := plan.Fail > 0
	for _, name := range names {
		err := r.step(name)
		calls, stopped := r.disk.Progress()
		switch {
		case stopped:
			return
		case err != nil && (!mayFail || calls < plan.Fail):
			r.fatalf("%s failed on a sound disk: %v", name, err)
		case err != nil:
			mayFail = false
		}
	}
}

// everything has each operation, most of them with something to work on.
var everything = strings.Fields(`write write write write fsync snapshot append fsync rename write promote write fork
	write restore write fsync unlink seal write snapshot import merge turn automatic promote approve promote write automatic expire
	revive forget remove gc write fsync`)

func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	const cutsInRun = 10
	runs := 30
	if soak {
		runs = 1000
	}
	for seed := range uint64(runs) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := newRun(t, seed)
			r.recover(true)
			for cuts := 0; cuts < cutsInRun; {
				if r.crashAtRandom() {
					cuts++
				}
			}
		})
	}
}

// crashAtRandom reports whether it cut the power, instead of only killing the daemon.
func (r *run) crashAtRandom() (powerCut bool) {
	plan := simdisk.Plan{Stop: 1 + r.random.IntN(200)}
	if r.random.IntN(2) == 0 {
		plan.Fail, plan.Errno = 1+r.random.IntN(plan.Stop), []syscall.Errno{syscall.EIO, syscall.ENOSPC}[r.random.IntN(2)]
	}
	names := make([]string, 1+r.random.IntN(30))
	for i := range names {
		names[i] = everything[r.random.IntN(len(everything))]
	}
	r.follow(plan)
	r.work(plan, names)
	// A kill between a failed sync and its take-back is a known limit: see docs/durability.md.
	powerCut = r.random.IntN(4) > 0 || (plan.Fail > 0 && r.stopped())
	r.stop(powerCut)
	if r.random.IntN(5) == 0 {
		r.follow(simdisk.Plan{Stop: 1 + r.random.IntN(60)})
		if r.start() == nil {
			for name := range r.boxes {
				_, _ = r.history(name) // Replays the journals, until the machine stops.
			}
		}
		powerCut = true
		r.stop(powerCut)
	}
	r.recover(powerCut)
	return powerCut
}

// atEachCall gives a new run to each call of the disk in turn, until one is not reached.
func atEachCall(t *testing.T, stride int, test func(r *run, call int) (reached bool)) {
	t.Parallel()
	if soak {
		stride = 1
	}
	for call, reached := 1, true; reached; call += stride {
		reached = t.Run(fmt.Sprint(call), func(t *testing.T) { reached = test(newRun(t, 1), call) }) && reached
	}
}

func TestEachCallFailsInTurn(t *testing.T) {
	atEachCall(t, 7, func(r *run, call int) bool {
		plan := simdisk.Plan{Fail: call, Errno: syscall.EIO}
		r.follow(plan)
		if r.start() != nil {
			r.recover(false)
		}
		r.work(plan, everything)
		calls, _ := r.disk.Progress()
		r.stop(true)
		r.recover(true)
		return calls >= call
	})
}

// The next worker finds files that were never synced, and must not build on them as they are.
func TestAKillAtEachCallAndThenAPowerCut(t *testing.T) {
	atEachCall(t, 11, func(r *run, call int) bool {
		plan := simdisk.Plan{Stop: call}
		if r.follow(plan); r.start() == nil {
			r.work(plan, everything)
		}
		reached := r.stopped()
		r.stop(false)
		r.recover(false)
		r.work(simdisk.Plan{}, strings.Fields("write write fsync write snapshot gc"))
		r.stop(true)
		r.recover(true)
		return reached
	})
}
