package fs

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/store"
)

// These tests count what a benchmark would time, so that a slower design fails on any machine.

const (
	workerName = "guard-work"
	files      = 500
	fileBytes  = 3000
	largeBytes = 16 << 20
)

func forEachFile(do func(name string) error) func() error {
	return func() (err error) {
		for i := range files {
			err = errors.Join(err, do(fmt.Sprint("file", i)))
		}
		return err
	}
}

// readFile makes the calls that cat makes. Package os would add its own.
func readFile(name string) error {
	fd, err := unix.Open(name, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	if length, err := unix.Read(fd, make([]byte, 2*fileBytes)); length != fileBytes {
		return fmt.Errorf("read %d bytes: %w", length, err)
	}
	return unix.Close(fd)
}

// work runs in a child, because the process that serves a mount must not touch it.
var work = map[string]func() error{
	"create": forEachFile(func(name string) error { return os.WriteFile(name, blobtest.Noise(1, fileBytes), 0o644) }),
	"stat":   forEachFile(func(name string) error { return unix.Stat(name, new(unix.Stat_t)) }),
	"miss": forEachFile(func(name string) error {
		if err := unix.Stat(name+".missing", new(unix.Stat_t)); !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("got %w", err)
		}
		return nil
	}),
	"read":   forEachFile(readFile),
	"fifo":   forEachFile(func(name string) error { return unix.Mkfifo(name+".fifo", 0o644) }),
	"list":   func() error { _, err := os.ReadDir("."); return err },
	"remove": forEachFile(unix.Unlink),
	"large":  func() error { return os.WriteFile("large", blobtest.Noise(1, largeBytes), 0o644) },
}

func TestMain(m *testing.M) {
	if os.Args[0] == frailName {
		serveUntilDeath(os.Args[1] == "true", os.Args[2] == "true")
	}
	if os.Args[0] != workerName {
		os.Exit(m.Run())
	}
	if err := errors.Join(os.Chdir(os.Args[1]), work[os.Args[2]]()); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

type mounted struct {
	*testing.T
	dir    string
	home   *blobtest.Home
	pool   *Pool
	volume *store.Volume
}

func (m *mounted) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

// connect mounts a connection that nobody serves yet.
func (m *mounted) connect() (device, session *os.File) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Mount("loam", m.dir, "fuse.loam", unix.MS_NOATIME, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,default_permissions", fd))
	}
	if err != nil {
		m.Fatalf("this test needs root and /dev/fuse; run it with make test: %v", err)
	}
	device = os.NewFile(uintptr(fd), "/dev/fuse")
	m.Cleanup(func() { m.must(errors.Join(device.Close(), unix.Unmount(m.dir, unix.MNT_DETACH))) })
	session, err = NewSession()
	m.must(err)
	m.Cleanup(func() { m.must(session.Close()) })
	return device, session
}

func mount(t *testing.T) *mounted {
	m := &mounted{T: t, dir: t.TempDir(), home: blobtest.New(t)}
	var err error
	m.volume, err = store.New(m.home.Blobs).Open(store.Options{
		Journals: m.home.Sub("journal"), ID: "volume", Key: m.home.Key("ann"), Seal: func() error { return nil },
	})
	m.must(err)
	t.Cleanup(func() { m.must(m.volume.Close()) })
	device, session := m.connect()
	m.pool, err = NewPool(slog.Default())
	m.must(err)
	t.Cleanup(func() { m.must(m.pool.Close()) })
	_, err = m.pool.Serve(Config{Device: device, Session: session, Volume: m.volume, MountPoint: m.dir, SpaceDir: m.home.Dir.Path("")})
	m.must(err)
	return m
}

// run returns the requests that a piece of work caused, and the allocations for each.
func (m *mounted) run(name string) (requests, allocations float64) {
	child := exec.CommandContext(m.Context(), "/proc/self/exe", m.dir, name)
	child.Args[0], child.Env = workerName, []string{"GORACE=atexit_sleep_ms=0"}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	first := m.pool.taken.Load()
	if output, err := child.CombinedOutput(); err != nil {
		m.Fatalf("%s: %v: %s", name, err, output)
	}
	runtime.ReadMemStats(&after)
	requests = float64(m.pool.taken.Load() - first)
	return requests, float64(after.Mallocs-before.Mallocs) / max(requests, files)
}

func TestRequestsAndAllocationsForEachFile(t *testing.T) {
	m := mount(t)
	// Older kernels read a directory's attributes again after each change to it. LOOKUP and MKNOD are the rest.
	fifos, _ := m.run("fifo")
	parentCheck := min(1, math.Round(fifos/files)-2)
	for _, step := range []struct {
		work, sends           string
		requests, allocations float64
	}{
		{"create", "LOOKUP CREATE GETXATTR WRITE RELEASE", 5 + parentCheck, 5},
		{"stat", "GETATTR, since the write moved the times", 1, 0.5},
		{"stat", "nothing", 0, 0.5},
		{"miss", "LOOKUP", 1, 3},
		{"miss", "nothing", 0, 0.5},
		{"read", "OPEN READ RELEASE", 3, 1},
		{"read", "OPEN RELEASE", 2, 0.5},
		{"list", "one READDIRPLUS for each page of entries", 0.09, 1},
		{"list", "nothing", 0, 0.5},
		{"remove", "UNLINK FORGET", 2 + parentCheck, 15},
	} {
		const slack = 10 // Requests that belong to no one file.
		requests, allocations := m.run(step.work)
		t.Logf("%-6s %.2f requests for each file, %.1f allocations for each request", step.work, requests/files, allocations)
		if requests > step.requests*files+slack || allocations > step.allocations {
			t.Errorf("%s should send %s, with at most %v allocations each", step.work, step.sends, step.allocations)
		}
	}
}

func TestBytesWrittenForEachByteStored(t *testing.T) {
	m := mount(t)
	if requests, _ := m.run("large"); requests > largeBytes/maxTransfer+10 {
		t.Errorf("%v requests wrote %d bytes", requests, largeBytes)
	}
	var journalled int64
	segments, err := filepath.Glob(m.home.Sub("journal").Path("*"))
	m.must(err)
	for _, segment := range segments {
		size, err := m.home.Sub("journal").Size(filepath.Base(segment))
		m.must(err)
		journalled += size
	}
	frozen, err := store.Freeze([]*store.Volume{m.volume})
	m.must(err)
	out := m.home.Blobs.NewWriter(m.home.Key("ann"))
	m.must(errors.Join(frozen[0].Seal(out), out.Commit()))
	frozen[0].Install()
	m.must(m.volume.Close())
	for where, written := range map[string]int64{"journal": journalled, "packs": m.home.Blobs.StoredBytes()} {
		if ratio := float64(written) / largeBytes; ratio < 1 || ratio > 1.01 {
			t.Errorf("%.4f bytes went to the %s for each byte stored", ratio, where)
		}
	}
	if left, _ := m.home.Sub("journal").Names(); len(left) > 0 {
		t.Errorf("the seal left %s", strings.Join(left, ", "))
	}
}
