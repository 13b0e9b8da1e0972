package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/client"
)

func TestMountSaysWhereTheStateCameFrom(t *testing.T) {
	m := startMachine(t)
	fresh := m.mounted("demo")
	wantEqual(t, "first mount", fresh.Source, client.SourceFresh)
	var paths []string
	for _, route := range fresh.Routes {
		paths = append(paths, route.Path)
		wantEqual(t, "what to bind at "+route.Path, route.Source, fresh.Dir+route.Path)
	}
	wantEqual(t, "routes", paths, []string{"/memories", "/outputs", "/scratch", "/secrets", "/workspace"})
	wantEqual(t, "second mount", m.mounted("demo").Source, client.SourceLive)

	writeFile(t, fresh.Dir+"/workspace/file", "kept")
	last := ask[client.Unmounted](m, "unmount", "demo").Snapshot
	wantEqual(t, "left behind", entryNames(t, fresh.Dir), nil)
	wantEqual(t, "after an unmount", m.mounted("demo", "--existing").Source, client.SourceResumed)
	wantEqual(t, "of a snapshot", m.mounted("demo@"+last).Source, client.SourceSnapshot)
	wantFile(t, m.workspace("new", "--from", "demo@"+last)+"/file", "kept")
}

func TestUnmountCutsOffWhoeverStillHasTheFiles(t *testing.T) {
	m := startMachine(t)
	file := openFile(t, m.workspace("demo")+"/file", os.O_WRONLY|os.O_CREATE)
	writeAt(t, file, 0, "in time")
	m.loam("unmount", "demo")
	if _, err := file.WriteAt([]byte("too late"), 0); err == nil {
		t.Error("a write succeeded after the last snapshot")
	}
	wantFile(t, m.workspace("demo")+"/file", "in time")
}

func TestEphemeralSandboxKeepsNothing(t *testing.T) {
	m := startMachine(t)
	m.inside("ran", `echo gone >file`, "--ephemeral")
	writeFile(t, m.workspace("unmounted", "--ephemeral")+"/file", "gone")
	m.loam("unmount", "unmounted")
	wantEqual(t, "sandboxes", listedRefs(m), nil)

	writeFile(t, m.workspace("crashed", "--ephemeral")+"/file", "gone")
	m.crash()
	m.start()
	wantEqual(t, "sandboxes after a crash", listedRefs(m), nil)

	m.inside("durable", `echo kept >file`)
	m.try("run", "durable", "--ephemeral", "--", "true")
	wantEqual(t, "an existing sandbox", m.loam("cat", "durable:/workspace/file"), "kept\n")
}

func TestIdleSandboxIsSnapshottedWithItsUnsyncedWrites(t *testing.T) {
	m := startWithPolicy(t, "[sandbox]\nidle_snapshot = '1s'")
	m.mount("untouched")
	file := openFile(t, m.workspace("demo")+"/file", os.O_RDWR|os.O_CREATE)
	writeAt(t, file, 0, "written ......")
	copy(mapShared(t, file, 14)[8:], "mapped")
	m.eventually("the idle snapshot has both writes", func() bool {
		return m.try("cat", "demo@latest:/workspace/file").stdout == "written mapped"
	})
	wantEqual(t, "snapshots of a sandbox that never changed", snapshotNames(m, "untouched"), nil)
}

func TestForksAreCountedGivenAwayAndOutliveTheirParent(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", `echo work >file; echo private >/memories/notes`, "--user", "u1")
	m.loam("create", "try-2")
	wantEqual(t, "names", ask[client.Forked](m, "fork", "demo", "try", "--count", "3").Names, []string{"try-1", "try-3", "try-4"})
	m.loam("fork", "demo", "gift", "--user", "u2")
	m.loam("rm", "demo")
	m.refuses(exitNotFound, "log", "demo")

	wantEqual(t, "the same user's fork", m.inside("try-4", `cat file; ls /memories`), "work\nnotes\n")
	wantEqual(t, "another user's fork", m.inside("gift", `cat file; ls /memories`), "work\n")
	wantEqual(t, "a new sandbox with the old name", m.inside("demo", `ls`), "")
	wantEqual(t, "its snapshots", len(snapshotNames(m, "demo")), 1)
}

func TestConfigFileStandsInForFlags(t *testing.T) {
	m := newMachine(t)
	m.file("home/config.toml", `policy = "policy.toml"`)
	m.file("home/policy.toml", "[[route]]\npath = '/configured'")
	wantEqual(t, "route", m.inside("demo", `stat -f -c %T /configured`), "fuseblk\n")
}

func TestManySandboxesAtOnceLeakNothing(t *testing.T) {
	const sandboxes = 50
	m := startMachine(t, "--metrics", "127.0.0.1:0")
	round := func(number int) {
		var group errgroup.Group
		for i := range sandboxes {
			name := fmt.Sprint("s", i)
			group.Go(func() error {
				result := capture(shellCommand(m.ctx, m.dir, `
					loam() { "$binary" --home home "$@"; }
					binary=$1 name=$2 round=$3 dir=mnt/$2
					loam mount "$name" "$dir" --user "user-$4"
					echo "$round" | tee -a "$dir/workspace/rounds" "$dir/memories/$name" "$dir/scratch/file"
					cmp "$dir/workspace/rounds" <(seq 0 "$round")
					cmp "$dir/memories/$name" <(seq 0 "$round")
					loam --socket "$dir/.loam/control.sock" snapshot self
					loam unmount "$name"`, loamBinary, name, fmt.Sprint(number), fmt.Sprint(i%5)))
				if result.code != 0 {
					return fmt.Errorf("%s in round %d: %v", name, number, result)
				}
				return nil
			})
		}
		check(t, group.Wait())
		wantEqual(t, "mounts", m.mountPoints(), nil)
	}

	// The first round also starts what is meant to stay, such as each user's open pack.
	round(0)
	first := resourcesOf(m)
	for number := 1; number < scaled(3, 10); number++ {
		round(number)
	}
	// Pools breathe a little. A leak would add at least one for each sandbox in each round.
	const slack = sandboxes / 5
	var last resources
	defer func() { t.Logf("after the first round %+v, after the last %+v", first, last) }()
	m.eventually("the daemon holds no more than after the first round", func() bool {
		last = resourcesOf(m)
		return last.devices == 0 && last.descriptors <= first.descriptors+slack && last.goroutines <= first.goroutines+slack
	})
}

// resources are what the daemon's two processes hold.
type resources struct{ descriptors, devices, goroutines int }

func resourcesOf(m *machine) resources {
	status := ask[client.Status](m, "status")
	var held resources
	_, metrics := m.scrape("/metrics")
	_, count, _ := strings.Cut(metrics, "\ngo_goroutines ")
	_, err := fmt.Sscan(count, &held.goroutines)
	check(m.t, err)
	for _, pid := range []int{status.SupervisorPID, status.WorkerPID} {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		for _, name := range entryNames(m.t, dir) {
			held.descriptors++
			if target, err := os.Readlink(dir + name); err == nil && target == "/dev/fuse" {
				held.devices++
			}
		}
	}
	return held
}
