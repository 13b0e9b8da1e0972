package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func TestRecoveryReadsTheJournalAndNotTheStore(t *testing.T) {
	// The slack is for the padding at the ends of the files that were being written.
	const sealed, unsealed, slack = 48 * mib, mib, 2 * mib
	m := startMachine(t)
	workspace := m.workspace("demo")
	writeFile(t, workspace+"/sealed", string(noise(1, sealed)))
	for i := range 20 {
		writeFile(t, workspace+"/version", fmt.Sprint(i))
		_, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: "demo"})
		check(t, err)
	}
	m.loam("check") // It waits until the index knows every pack.
	bytesToRecover := func() int {
		m.crash()
		_, err := os.ReadDir(workspace + "/anything")
		wantError(t, "use the dead mount", err, unix.ENOTCONN)
		m.start()
		wantEqual(t, "mounts after the start", m.mountPoints(), nil)
		wantEqual(t, "source", m.mounted("demo").Source, client.SourceResumed)
		return numberFrom(t, "/", `sed -n 's/^rchar: //p' "/proc/$1/io"`, fmt.Sprint(m.workerPID()))
	}

	wantAtMost(t, "bytes read with no journal", bytesToRecover(), slack)
	writeFile(t, workspace+"/unsealed", string(noise(2, unsealed)))
	wantAtMost(t, "bytes read with a journal", bytesToRecover(), unsealed+slack)
	wantStored(t, workspace+"/unsealed", noise(2, unsealed))
	wantStored(t, workspace+"/sealed", noise(1, sealed))
}

// cutPower ends the daemon and its ext4 at one instant, and mounts what had reached the disk.
func (m *machine) cutPower(root string) {
	const ext4Shutdown, noLogFlush = 0x8004587d, 2
	m.crashAfter(func() {
		disk, err := os.Open(root)
		check(m.t, err)
		check(m.t, errors.Join(unix.IoctlSetPointerInt(descriptor(disk), ext4Shutdown, noLogFlush), disk.Close()))
	})
	m.abortMounts()
	check(m.t, unix.Unmount(root, unix.MNT_DETACH))
	// A copy gets another loop device, so that nothing of the old one's memory can serve it.
	shell(m.t, filepath.Dir(root), `cp --sparse=always image copy; mv copy image; mount -o loop image root`)
}

// A promise is work whose every round, once acknowledged, must survive a power cut.
type promise struct {
	do     func(m *machine, dir string, round int) error
	verify func(m *machine, dir string, rounds int)
}

func roundContent(round int) []byte { return noise(round, 3*kib+round%7*9*kib) }

func writeSynced(path string, flags int, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}

// Each has a sandbox of its own, so that no other's sync can cover for it.
var promises = map[string]promise{
	"append": {
		func(_ *machine, dir string, round int) error {
			return writeSynced(dir+"/workspace/log", os.O_APPEND, roundContent(round))
		},
		func(m *machine, dir string, rounds int) {
			var want []byte
			for round := range rounds {
				want = append(want, roundContent(round)...)
			}
			got := readFile(m.t, dir+"/workspace/log")
			if !strings.HasPrefix(got, string(want)) || !strings.HasPrefix(string(want)+string(roundContent(rounds)), got) {
				m.t.Errorf("the log has %d bytes, which are not the %d that were synced and a part of the next", len(got), len(want))
			}
		},
	},
	"replace": {
		func(_ *machine, dir string, round int) error {
			next := dir + "/workspace/next"
			if err := errors.Join(writeSynced(next, os.O_TRUNC, roundContent(round)), os.Rename(next, dir+"/workspace/file")); err != nil {
				return err
			}
			parent, err := os.Open(dir + "/workspace")
			if err != nil {
				return err
			}
			return errors.Join(parent.Sync(), parent.Close())
		},
		func(m *machine, dir string, rounds int) {
			if got := readFile(m.t, dir+"/workspace/file"); got != string(roundContent(rounds-1)) && got != string(roundContent(rounds)) {
				m.t.Errorf("the file is neither of round %d, which was synced, nor of the next", rounds-1)
			}
		},
	},
	"snapshot": {
		func(m *machine, dir string, round int) error {
			if err := os.WriteFile(dir+"/workspace/file", roundContent(round), 0o644); err != nil {
				return err
			}
			name := fmt.Sprint("round-", round)
			if _, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: "snapshot", Name: name}); err != nil {
				return err
			}
			_, err := m.api().Fork(m.ctx, client.ForkRequest{Ref: "snapshot@" + name, Name: name})
			return err
		},
		func(m *machine, _ string, rounds int) {
			for round := range rounds {
				for _, ref := range []string{"snapshot@round-", "round-"} {
					wantBytes(m.t, fmt.Sprint(ref, round), m.loam("cat", fmt.Sprint(ref, round, ":/workspace/file")), roundContent(round))
				}
			}
		},
	},
	"promote": {
		func(m *machine, dir string, round int) error {
			if err := os.WriteFile(dir+"/outputs/report", roundContent(round), 0o644); err != nil {
				return err
			}
			_, err := m.api().Promote(m.ctx, client.PromoteRequest{Sandbox: "promote", Path: "/outputs/report"})
			return err
		},
		func(m *machine, _ string, rounds int) {
			for round := range rounds {
				wantBytes(m.t, "the artifact", m.loam("artifact", "get", "promote", "report", "--version", fmt.Sprint(round+1)), roundContent(round))
			}
		},
	},
}

func TestPowerCutOnExt4KeepsAllThatWasAcknowledged(t *testing.T) {
	for cut := range scaled(2, 40) {
		t.Run(fmt.Sprint(cut), func(t *testing.T) {
			m, root := onSmallDisk(t)
			const maxRounds = 300 // They must fit on the disk.
			var cutting atomic.Bool
			var working sync.WaitGroup
			acknowledged := map[string]*atomic.Int64{}
			for name := range promises {
				m.mount(name, "--user", name)
				acknowledged[name] = new(atomic.Int64)
			}
			for name, p := range promises {
				working.Go(func() {
					for round := range maxRounds {
						if err := p.do(m, m.path("mnt", name), round); err != nil {
							if !cutting.Load() {
								t.Errorf("%s, round %d: %v", name, round, err)
							}
							return
						}
						acknowledged[name].Add(1)
					}
				})
			}
			for name, count := range acknowledged {
				m.eventually(name+" is under way", func() bool { return count.Load() > int64(2+cut%8) || t.Failed() })
			}
			cutting.Store(true)
			m.cutPower(root)
			working.Wait()

			m.start()
			for name, p := range promises {
				mount := m.mounted(name, "--user", name)
				wantEqual(t, "source of "+name, mount.Source, client.SourceResumed)
				t.Logf("%s: %d rounds", name, acknowledged[name].Load())
				p.verify(m, mount.Dir, int(acknowledged[name].Load()))
			}
			m.loam("check", "--read-data")
		})
	}
}

func TestAStartOpensNoSandbox(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	m.loam("snapshot", "demo")
	m.crash()
	histories := slices.DeleteFunc(m.homeFiles("streams/*"), func(path string) bool { return strings.HasSuffix(path, "0000000000000000") })
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	check(t, err)
	defer unix.Close(watcher)
	for _, stream := range histories {
		_, err = unix.InotifyAddWatch(watcher, stream, unix.IN_OPEN)
		check(t, err)
	}
	m.start()
	_, err = unix.Read(watcher, make([]byte, kib))
	wantError(t, "look for an open of a history's stream", err, unix.EAGAIN)
	m.loam("log", "demo")
	_, err = unix.Read(watcher, make([]byte, kib))
	check(t, err)
}
