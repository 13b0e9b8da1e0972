package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func TestMountStartsADaemonAndStopCleansUp(t *testing.T) {
	m := newMachine(t)
	m.refuses(exitUnreachable, "status")
	dir := m.mount("demo")
	writeFile(t, dir+"/workspace/file", "kept")
	for _, route := range []string{"/workspace", "/memories", "/outputs"} {
		mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(dir + route))
		check(t, err)
		wantEqual(t, "mounts at "+route, len(mounts), 1)
		wantEqual(t, "type of "+route, mounts[0].FSType, "fuse.loam")
	}
	wantEqual(t, "mounts in the status", len(ask[client.Status](m, "status").Mounts), 1)

	m.loam("daemon", "stop")
	wantEqual(t, "mounts", m.mountPoints(), nil)
	wantEqual(t, "left in the directory", entryNames(t, dir), nil)
	m.loam("daemon", "--detach") // the home is free as soon as stop returns
	wantEqual(t, "content", m.loam("cat", "demo@latest:/workspace/file"), "kept")
}

func TestTerminatedDaemonStopsCleanly(t *testing.T) {
	m := startMachine(t)
	writeFile(t, m.workspace("demo")+"/file", "kept")
	check(t, m.daemon.Process.Signal(unix.SIGTERM))
	m.eventually("the daemon exits", func() bool { return !m.daemonAlive() })
	wantEqual(t, "mounts", m.mountPoints(), nil)
	m.start()
	wantEqual(t, "content", m.loam("cat", "demo@latest:/workspace/file"), "kept")
}

func TestMountsOutliveTheWorker(t *testing.T) {
	for name, replaceWorker := range map[string]func(*machine){
		"restart":     func(m *machine) { m.loam("daemon", "restart") },
		"kill":        (*machine).killWorker,
		withoutResend: (*machine).killWorker,
	} {
		t.Run(name, func(t *testing.T) {
			m := startMachine(t)
			dir := m.mount("demo")
			workspace := dir + "/workspace"
			if name == withoutResend {
				m.maskResend()
			}

			unlinked := openFile(t, workspace+"/unlinked", os.O_RDWR|os.O_CREATE)
			writeAt(t, unlinked, 0, "no name")
			check(t, os.Remove(unlinked.Name()))
			mapped := openFile(t, workspace+"/mapped", os.O_RDWR|os.O_CREATE)
			check(t, mapped.Truncate(5))
			memory := mapShared(t, mapped, 5)
			check(t, unix.Flock(descriptor(mapped), unix.LOCK_EX))
			check(t, unix.FcntlFlock(mapped.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
			copy(memory, "early")

			// A request that is lost or repeated shows as an error, or in the log's lines.
			var lines atomic.Int64
			log := openFile(t, workspace+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
			stopAppending := keepDoing(t, func(int) error {
				_, err := fmt.Fprintln(log, lines.Add(1))
				return err
			})
			stopNaming := keepDoing(t, func(int) error {
				a, b := workspace+"/a", workspace+"/b"
				return errors.Join(unix.Mkdir(a, 0o755), unix.Rename(a, b), os.WriteFile(b+"/file", noise(1, 70*kib), 0o644),
					unix.Link(b+"/file", a), unix.Unlink(b+"/file"), unix.Unlink(a), unix.Rmdir(b))
			})
			for range scaled(6, 100) {
				worker, progress := m.workerPID(), lines.Load()
				m.eventually("the writers make progress", func() bool { return lines.Load() > progress+20 || t.Failed() })
				replaceWorker(m)
				if m.workerPID() == worker {
					t.Fatal("the same worker still serves")
				}
			}
			stopAppending()
			stopNaming()

			wantStored(t, log.Name(), []byte(shell(t, "/", `seq "$1"`, fmt.Sprint(lines.Load()))))
			wantStored(t, fmt.Sprint("/proc/self/fd/", unlinked.Fd()), []byte("no name"))
			contender := descriptor(openFile(t, mapped.Name(), os.O_RDONLY))
			wantError(t, "take the held lock", unix.Flock(contender, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
			wantError(t, "take the held range", unix.FcntlFlock(uintptr(contender), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}), unix.EAGAIN)
			m.loam("snapshot", "demo", "early")
			wantEqual(t, "a page mapped and dirtied before", m.loam("cat", "demo@early:/workspace/mapped"), "early")

			// The new worker knows which files are open, and serves the sandbox's own socket.
			copy(memory, "dirty")
			m.loam("--socket", dir+"/.loam/control.sock", "snapshot", "self", "after")
			wantEqual(t, "mapped page", m.loam("cat", "demo@after:/workspace/mapped"), "dirty")
			wantEqual(t, "names in the snapshot", entryNames(t, m.workspace("demo@after")), []string{"log", "mapped"})
			shell(t, workspace, `rm log`)
			m.loam("restore", "demo@after")
			wantEqual(t, "names after a restore", entryNames(t, workspace), []string{"log", "mapped"})
		})
	}
}

// The daemon's own dead mounts are still in the mount table at each start, and must not block it.
func TestJournalIsReplayedAfterBothProcessesAreKilled(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	plantEveryFileType(t, workspace)
	for round := range scaled(4, 30) {
		if round%2 == 1 {
			m.loam("snapshot", "demo")
		}
		shell(t, workspace, `
			rm -rf "round-$(($1 - 1))/doomed"
			mkdir -p "round-$1/doomed" && cd "round-$1"
			for i in {1..20}; do seq $((i * i * 100)) >doomed/$i; done
			mv doomed/20 kept && ln kept alias && truncate -s 5000 kept && rm doomed/19
			echo "$1" >>../large
			sync .`, fmt.Sprint(round))
		want := survey(t, workspace, withTimes)

		m.crash()
		m.start()
		wantEqual(t, "source", m.mounted("demo").Source, client.SourceResumed)
		wantEqual(t, fmt.Sprint("tree after crash ", round), survey(t, workspace, withTimes), want)
	}
}

func TestDamageIsAnErrorAndNeverWrongBytes(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	writeFile(t, workspace+"/victim", string(noise(1, 8*mib)))
	writeFile(t, workspace+"/bystander", "whole")
	m.stop()
	largest := strings.TrimSpace(shell(t, m.home, `find "$PWD/packs" -type f -printf '%s %p\n' | sort -n | tail -1 | cut -d' ' -f2-`))
	pack := openFile(t, largest, os.O_RDWR)
	writeAt(t, pack, fstat(t, pack).Size/2, "damage")

	m.start()
	m.mount("demo")
	_, err := os.ReadFile(workspace + "/victim")
	wantError(t, "read the damaged file", err, unix.EIO)
	wantMention(t, m.log(), "victim")
	wantEqual(t, "exit code of cat", m.try("cat", "demo:/workspace/victim").code, exitDamaged)
	wantFile(t, workspace+"/bystander", "whole")
}

func TestHomeHoldsNoPlainText(t *testing.T) {
	const canary = "canary-4f1c"
	m := startMachine(t)
	dir := m.mount(canary, "--user", canary)
	writeFile(t, dir+"/outputs/"+canary, canary)
	m.loam("promote", canary, "/outputs/"+canary)
	m.loam("snapshot", canary, canary)
	writeFile(t, dir+"/memories/"+canary, canary+" in the journal")
	m.crash() // leaves the journal in place
	m.abortMounts()

	found := capture(exec.Command("grep", "-rl", "--devices=skip", canary, m.home, m.path("daemon.log")))
	wantEqual(t, "files with a name or content in the clear", found.String(), outcome{code: 1}.String())
	wantEqual(t, "paths with a name", shell(t, m.home, `find . -name "*$1*"`, canary), "")
}
