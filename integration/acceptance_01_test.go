package integration

import (
	"os"
	"sync/atomic"
	"testing"

	"github.com/loamfs/loam/client"
)

// An agent streams blocks into a file while worse and worse things happen. Each time, the file is
// a prefix of the stream that reaches at least as far as Loam had promised.
func TestAcceptance01CrashDuringAWrite(t *testing.T) {
	t.Parallel()
	const block = 4*kib + 1 // So that writes end inside pages.
	f, disk := newFleet(t), smallDisk(t, "2G")
	m, _ := f.newHost()
	m.moveHome(disk)
	m.start(f.flags()...)
	path := m.workspace("demo") + "/stream"

	var written, synced atomic.Int64
	var crashing atomic.Bool
	// writeOn goes on from the end of the file, and returns once more is written and synced.
	writeOn := func() (stop func()) {
		file := openFile(t, path, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		start := fstat(t, file).Size
		written.Store(start)
		synced.Store(0)
		crashing.Store(false)
		var failure error
		stopWriting := keepDoing(t, func(round int) error {
			if failure != nil {
				return nil
			}
			at := written.Load()
			rest := noise(int(at/block), block)[at%block:]
			if _, failure = file.Write(rest); failure == nil {
				written.Add(int64(len(rest)))
			}
			if failure == nil && round%8 == 0 {
				if failure = file.Sync(); failure == nil {
					synced.Store(written.Load())
				}
			}
			if crashing.Load() {
				return nil
			}
			return failure
		})
		m.eventually("more is synced", func() bool { return synced.Load() > start+30*block || t.Failed() })
		return func() {
			stopWriting()
			_ = file.Close() // Its mount may be dead.
		}
	}
	inspect := func(m *machine, crash string, promised int64, flags ...string) {
		t.Helper()
		mount := m.mounted("demo", flags...)
		forgetCache(t, mount.Dir+"/workspace/stream")
		got := []byte(readFile(t, mount.Dir+"/workspace/stream"))
		var stream []byte
		for len(stream) < len(got) {
			stream = append(stream, noise(len(stream)/block, block)...)
		}
		wantEqual(t, "the bytes after "+crash, digest(got), digest(stream[:len(got)]))
		if int64(len(got)) < promised || int64(len(got)) > written.Load()+block {
			t.Fatalf("after %s the file has %d bytes, of %d promised and %d written", crash, len(got), promised, written.Load())
		}
		m.loam("check", "--read-data")
	}

	// The worker is killed. No write fails, and each takes effect once.
	stop := writeOn()
	m.killWorker()
	killedAt := written.Load()
	m.eventually("the writer goes on", func() bool { return written.Load() > killedAt+block || t.Failed() })
	stop()
	inspect(m, "a kill of the worker", written.Load())

	// The whole daemon is killed. Every write that returned is there.
	stop = writeOn()
	crashing.Store(true)
	m.crash()
	stop()
	m.start()
	wantEqual(t, "the source", m.mounted("demo").Source, client.SourceResumed)
	inspect(m, "a kill of the daemon", written.Load())

	// The power is cut. Everything up to the last fsync is there.
	stop = writeOn()
	crashing.Store(true)
	m.cutPower(disk)
	stop()
	m.start()
	inspect(m, "a power cut", synced.Load())

	// The host never comes back. Another one has everything up to the last sync with the bucket.
	stop = writeOn()
	sent := written.Load()
	m.loam("sync")
	crashing.Store(true)
	m.crash()
	stop()
	m.abortMounts()
	other, _ := f.startHost()
	inspect(other, "the loss of the host", sent, "--force")
}
