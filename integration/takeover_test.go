package integration

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

const withoutResend = "kill without resend"

// maskResend makes the daemon's connections those of a kernel that cannot resend,
// by clearing the flag where each session keeps what the kernel offered.
func (m *machine) maskResend() {
	const offeredAt, alwaysOffered = 16, fuse.CAP_ASYNC_READ | fuse.CAP_BIG_WRITES | fuse.CAP_NO_OPENDIR_SUPPORT
	held, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.daemon.Process.Pid))
	check(m.t, err)
	masked := 0
	for _, path := range held {
		if target, _ := os.Readlink(path); !strings.HasPrefix(target, "/memfd:loam-session") {
			continue
		}
		session, word := openFile(m.t, path, os.O_RDWR), make([]byte, 8)
		m.eventually("the session has the kernel's flags", func() bool {
			_, err := session.ReadAt(word, offeredAt)
			return err == nil && binary.NativeEndian.Uint64(word)&alwaysOffered == alwaysOffered
		})
		writeAt(m.t, session, offeredAt, string(binary.NativeEndian.AppendUint64(nil, binary.NativeEndian.Uint64(word)&^fuse.CAP_HAS_RESEND)))
		masked++
	}
	if masked == 0 {
		m.t.Fatal("the supervisor holds no session")
	}
}

// containerChores repeats five chores side by side until /outputs/stop appears, and prints
// how often it did each. Any call that fails ends it, as a doubled mkdir or rename would.
const containerChores = `
	set -eu
	export HOME=/tmp
	cd /workspace
	mkdir names
	git init -q --template= repo
	git -C repo config user.name test
	git -C repo config user.email test@example.com
	git -C repo config gc.auto 0
	sqlite3 wal.db 'pragma journal_mode = wal; create table t (n integer)' >/dev/null
	sqlite3 rollback.db 'create table t (n integer)'

	appends() { echo "$1" >>log; }
	names() { mkdir names/new; mkdir "names/new/$1"; mv "names/new/$1" "names/$1"; rmdir names/new; }
	commits() { seq "$1" >repo/file; git -C repo add file; git -C repo commit -qm "$1"; }
	wal() { sqlite3 -bail wal.db "insert into t values ($1); insert into t values (-$1)"; }
	rollback() { sqlite3 -bail rollback.db "insert into t values ($1); insert into t values (-$1)"; }

	pids=
	for chore in appends names commits wal rollback; do
		(
			n=0
			while [ $n = 0 ] || [ ! -e /outputs/stop ]; do n=$((n + 1)); $chore $n; done
			echo "$chore $n"
		) &
		pids="$pids $!"
	done
	for pid in $pids; do wait "$pid"; done`

// choresAreDone prints what the files hold, in the form in which the chores report.
const choresAreDone = `
	seq "$(wc -l <log)" | cmp - log
	echo appends "$(wc -l <log)"
	git -C repo -c safe.directory='*' fsck --strict --no-dangling
	git -C repo log --reverse --format=%s | cmp - repo/file
	echo commits "$(wc -l <repo/file)"
	ls names | sort -n | cmp - <(seq "$(ls names | wc -l)")
	echo names "$(ls names | wc -l)"
	for db in rollback wal; do
		test "$(sqlite3 $db.db 'pragma integrity_check')" = ok
		sqlite3 $db.db "select '$db ' || max(n) from t having count(*) = 2 * max(n) and count(distinct n) = count(*)"
	done`

func TestContainerNoticesNoKillOfTheWorker(t *testing.T) {
	for name, kills := range map[string]int{"kill": scaled(30, 200), withoutResend: scaled(15, 200)} {
		t.Run(name, func(t *testing.T) {
			e := startPodman(t)
			mount := e.mounted("demo", "--owner", containerOwner)
			if name == withoutResend {
				e.maskResend()
			}
			args := append([]string{"run", "--rm"}, containerUnprivileged...)
			for _, route := range []string{"/workspace", "/outputs"} {
				args = append(args, "--volume", mount.Dir+route+":"+route)
			}
			ended := make(chan outcome, 1)
			go func() { ended <- capture(e.client(append(args, containerImage, "sh", "-c", containerChores)...)) }()
			appended := func() int64 {
				var log unix.Stat_t
				_ = unix.Stat(mount.Dir+"/workspace/log", &log) // At first there is none.
				return log.Size
			}

			delays := rand.New(rand.NewPCG(1, 1))
			for kill := 0; kill < kills && len(ended) == 0; kill++ {
				before := appended()
				e.eventually("the container makes progress", func() bool { return appended() > before || len(ended) > 0 })
				if kill%10 == 9 {
					e.loam("snapshot", "demo") // So that some workers start from a seal.
				}
				time.Sleep(time.Duration(delays.Int64N(int64(40 * time.Millisecond))))
				e.killWorker()
			}
			writeFile(t, mount.Dir+"/outputs/stop", "")
			result := <-ended
			if result.code != 0 || result.stderr != "" {
				t.Fatalf("in the container: %v", result)
			}
			reported := slices.Sorted(strings.Lines(result.stdout))
			t.Logf("%d kills during %q", kills, reported)

			// A new mount has none of the kernel's cache, so this is what Loam holds.
			e.loam("unmount", "demo")
			stored := shell(t, e.workspace("demo", "--owner", "0:0"), choresAreDone)
			wantEqual(t, "the chores", stored, strings.Join(reported, ""))
			e.loam("check", "--read-data")
		})
	}
}

// stopNotifiers suspends the children with which a worker would tell the kernel of a restore.
func stopNotifiers(worker int) (stopped []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", worker))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // The thread may have ended.
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			if name, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.HasPrefix(string(name), "loam-notify\x00notify") && unix.Kill(pid, unix.SIGSTOP) == nil {
				stopped = append(stopped, pid)
			}
		}
	}
	return stopped
}

// saveTwoStates makes the snapshots a and b of twoStates, and returns the tree of each.
func (m *machine) saveTwoStates(workspace string) map[string]map[string]string {
	trees := map[string]map[string]string{}
	for _, state := range []string{"a", "b"} {
		shell(m.t, workspace, twoStates, state)
		m.loam("snapshot", "demo", state)
		trees[state] = survey(m.t, workspace+"/tree", false)
	}
	return trees
}

// The next worker serves before the kernel has heard of the restore, and a program moves a replaced file just then.
func TestARestoreKilledAtEveryStepShowsOneWholeState(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	tree, want := workspace+"/tree", m.saveTwoStates(workspace)
	seen := map[string]int{}
	for step, reached := 1, true; reached; step++ {
		m.loam("restore", "demo@a")
		wantEqual(t, "before the restore", survey(t, tree, false), want["a"]) // Now the kernel has all of it.
		ctx := client.WithIdempotencyKey(m.ctx, fmt.Sprint(step))
		var notifiers []int
		var failure error
		reached = m.killAtStepAfter(step, func(worker int) { notifiers = stopNotifiers(worker) }, func() {
			_, failure = m.api().Restore(ctx, client.RestoreRequest{Ref: "demo@b"})
		})
		moved := os.Rename(tree+"/mapped", workspace+"/moved")
		for _, pid := range notifiers {
			_ = unix.Kill(pid, unix.SIGCONT) // It may have ended before the signal to stop.
		}
		check(t, moved)

		state := m.loam("cat", "demo:/workspace/moved")[:1]
		if seen[fmt.Sprint(state, len(notifiers) > 0)]++; failure == nil && state != "b" {
			t.Fatalf("step %d: a restore that was acknowledged is gone", step)
		}
		check(t, os.Rename(workspace+"/moved", tree+"/mapped"))
		wantEqual(t, fmt.Sprint("the tree after step ", step), survey(t, tree, false), want[state])
		_, err := m.api().Restore(ctx, client.RestoreRequest{Ref: "demo@b"})
		check(t, err)
		wantEqual(t, fmt.Sprint("the tree after the retry of step ", step), survey(t, tree, false), want["b"])
	}
	if seen["atrue"] == 0 || seen["btrue"] == 0 {
		t.Errorf("no kill fell on one side of the commit, with the kernel yet to be told: %v", seen)
	}
}

func TestRestoresUnderLoadAndKillsFailNoCall(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	tree, want := workspace+"/tree", m.saveTwoStates(workspace)
	keepDoing(t, func(int) error {
		content, err := os.ReadFile(tree + "/read")
		if text := string(content); err == nil && text != strings.Repeat("a", 100000) && text != strings.Repeat("b", 100000) {
			err = fmt.Errorf("read %.10q (%s), which is neither state", content, digest(content))
		}
		return err
	})
	var churned atomic.Int64
	stopChurning := keepDoing(t, func(round int) error {
		defer churned.Add(1)
		path := fmt.Sprint(workspace, "/churn/", round%4)
		for _, err := range []error{os.WriteFile(path+".new", []byte("x"), 0o644), os.Rename(path+".new", path)} {
			// A restore may take the file away between two steps.
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		return nil
	})
	// The kernel tries a call only twice, so one that two restores overtake would get ESTALE.
	awaitChurn := func() {
		before := churned.Load()
		m.eventually("the churn goes on", func() bool { return churned.Load() > before || t.Failed() })
	}
	moments, interrupted := rand.New(rand.NewPCG(1, 1)), 0
	for round := range scaled(10, 200) {
		from, to := string("ab"[round%2]), string("ba"[round%2])
		worker, start := m.workerPID(), time.Now()
		_, err := m.api().Restore(m.ctx, client.RestoreRequest{Ref: "demo@" + from})
		check(t, err)
		moment := time.Duration(moments.Int64N(int64(time.Since(start))))
		awaitChurn()

		ctx, request := client.WithIdempotencyKey(m.ctx, fmt.Sprint(round)), client.RestoreRequest{Ref: "demo@" + to}
		time.AfterFunc(moment, func() { _ = unix.Kill(worker, unix.SIGKILL) })
		if _, err := m.api().Restore(ctx, request); err != nil {
			wantError(t, "the interrupted restore", err, client.Unreachable)
			interrupted++
		}
		m.eventually("the worker is dead", func() bool { return !processRuns(worker) })
		awaitChurn()
		_, err = m.api().Restore(ctx, request)
		check(t, err)
		wantEqual(t, fmt.Sprint("the tree after round ", round), survey(t, tree, false), want[to])
		awaitChurn()
	}
	stopChurning()
	if interrupted == 0 {
		t.Error("no kill fell inside a restore")
	}
	m.loam("check", "--read-data")
}

func TestAMountedSnapshotOutlastsTheCapAndTheWorker(t *testing.T) {
	m := startWithPolicy(t, "[socket]\nmax_snapshots = 2")
	dir := m.mount("demo")
	snapshotFromInside := func() client.Taken {
		return ask[client.Taken](m, "--socket", dir+"/.loam/control.sock", "snapshot", "self")
	}
	writeFile(t, dir+"/workspace/file", "then")
	oldest := snapshotFromInside()
	shown := m.workspace(oldest.Ref)
	writeFile(t, dir+"/workspace/file", "now")
	for range 2 {
		snapshotFromInside()
		snapshotFromInside()
		m.killWorker()
	}
	wantFile(t, shown+"/file", "then")

	m.loam("unmount", oldest.Ref)
	snapshotFromInside()
	m.refuses(exitNotFound, "ls", oldest.Ref+":/workspace")
}

func TestRestartRunsTheNewBinary(t *testing.T) {
	m := newMachine(t)
	installed := m.path("loam")
	install := func(script string) {
		shell(t, m.dir, script+` >loam.new; chmod +x loam.new; mv loam.new loam`, loamBinary)
	}
	install(`cat "$1"`)
	daemon := exec.CommandContext(m.ctx, installed, "daemon", "--detach")
	daemon.Env = m.env
	succeed(t, daemon)
	log, lines := openFile(t, m.workspace("demo")+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND), 0
	stop := keepDoing(t, func(round int) error {
		lines = round + 1
		_, err := fmt.Fprintln(log, lines)
		return err
	})
	wantInstalledToServe := func() {
		t.Helper()
		shell(t, m.dir, `test "/proc/$1/exe" -ef loam`, fmt.Sprint(m.workerPID()))
	}

	install(`{ cat "$1"; echo second; }`)
	m.loam("daemon", "restart")
	wantInstalledToServe()

	// A binary that cannot serve only makes calls wait for one that can.
	install(`printf '#!/bin/sh\nexit 1\n'`)
	restarted := make(chan outcome)
	go func() { restarted <- m.try("daemon", "restart") }()
	m.eventually("the bad binary has been tried", func() bool { return strings.Contains(m.log(), "backing off") })
	install(`{ cat "$1"; echo third; }`)
	wantEqual(t, "the restart's exit code", (<-restarted).code, 0)
	wantInstalledToServe()

	stop()
	wantStored(t, log.Name(), []byte(shell(t, "/", `seq "$1"`, fmt.Sprint(lines))))
}
