package snapshot

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/simdisk"
)

// interleave leaves one pack in which every other file is dead.
func (f *fixture) interleave(pairs int) {
	for i := range pairs {
		f.filled(fmt.Sprint("kept", i), byte(i))
		f.filled("dead", byte(100+i))
		f.remove("dead")
	}
}

func (f *fixture) wantKept(pairs int) {
	f.Helper()
	for i := range pairs {
		h := f.acquire(fmt.Sprint("kept", i))
		f.wantNoise(h.Volume(route), "file", byte(i))
		h.Release()
	}
	f.wantSound()
}

// cramped is a disk that may say it has little room.
type cramped struct {
	disk.Device
	room *atomic.Int64
}

func (c cramped) Free(string) (int64, error) { return c.room.Load(), nil }

func TestCollectionSurvivesAFaultAtAnyStep(t *testing.T) {
	const pairs = 2
	stride := 5
	if os.Getenv("LOAM_SOAK") != "" {
		stride = 1
	}
	for step, finished := 1, false; !finished; step += stride {
		f, room := &fixture{T: t, home: t.TempDir()}, new(atomic.Int64)
		open := func(device *simdisk.Disk) {
			var err error
			f.Library, err = Open(disk.On(cramped{device, room}, f.home), Options{Log: slog.New(slog.DiscardHandler)})
			f.must(err)
		}
		device := simdisk.New(f.home, uint64(step))
		// Too little for Badger, and during the collection so little that the pack is moved in parts.
		room.Store(24 << 20)
		open(device)
		f.interleave(pairs)
		room.Store(1 << 20)
		faults := []simdisk.Plan{{Stop: step}, {Fail: step, Errno: syscall.EIO}}
		device.Follow(faults[step%len(faults)])
		_, _ = f.Collect(t.Context(), CollectOptions{})
		calls, _ := device.Progress()
		finished, device = calls < step, device.CutPower()
		_ = f.Close() // Its disk has gone.

		room.Store(24 << 20)
		open(device)
		f.wantKept(pairs)
		if f.collect(); f.StoredBytes() > pairs*fileBytes*1.15 {
			t.Fatalf("after a fault at step %d, %d bytes are left", step, f.StoredBytes())
		}
		f.wantKept(pairs)
		f.must(f.Close())
	}
}

func TestAFullDiskOpensReadsRemovesAndCollects(t *testing.T) {
	const pairs = 20
	f := &fixture{T: t, home: t.TempDir()}
	if err := syscall.Mount("tmpfs", f.home, "tmpfs", 0, "size=64m"); err != nil {
		t.Fatalf("mount a small filesystem, which needs root: %v", err)
	}
	defer func() { _ = syscall.Unmount(f.home, syscall.MNT_DETACH) }()
	var err error
	f.Library, err = Open(disk.At(f.home), Options{Log: slog.New(slog.DiscardHandler)})
	f.must(err)
	f.interleave(pairs + 1)
	f.want(os.WriteFile(filepath.Join(f.home, "filler"), make([]byte, 64<<20), 0o600), syscall.ENOSPC)
	f.reopen()
	f.wantKept(pairs)
	f.remove(fmt.Sprint("kept", pairs))
	// The one pack holds four times as much that is alive as there is room.
	if f.collect(); f.StoredBytes() > pairs*fileBytes*1.05 {
		t.Fatalf("%d bytes are left", f.StoredBytes())
	}
	f.reopen()
	f.wantKept(pairs)
	f.must(errors.Join(os.Remove(filepath.Join(f.home, "filler")), f.Close()))
}
