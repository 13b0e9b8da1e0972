package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

func storedBytes(m *machine) int {
	m.t.Helper()
	return int(ask[client.Status](m, "status").StoredBytes)
}

// numberFrom runs a script that prints one number.
func numberFrom(t *testing.T, dir, script string, args ...string) int {
	t.Helper()
	number, err := strconv.Atoi(strings.TrimSpace(shell(t, dir, script, args...)))
	check(t, err)
	return number
}

func wantAtMost(t *testing.T, what string, got, limit int) {
	t.Helper()
	t.Logf("%s: %d", what, got)
	if got > limit {
		t.Errorf("%s: got %d, want at most %d", what, got, limit)
	}
}

func TestSyncedAppendsLeaveLittleGarbage(t *testing.T) {
	m := startMachine(t)
	log := openFile(t, m.workspace("demo")+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	const record = 200
	appends := scaled(2000, 10_000)
	for i := range appends {
		_, err := log.Write(noise(i, record))
		check(t, err)
		check(t, log.Sync())
	}
	check(t, log.Close())
	m.loam("unmount", "demo")
	used := numberFrom(t, m.home, `du -scB1 packs journal streams | tail -1 | cut -f1`)
	wantAtMost(t, "bytes on disk", used, 3*appends*record+mib)
}

func TestHistoryCostsOnlyWhatChanged(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	const size = 32 * mib
	writeFile(t, workspace+"/large", string(noise(1, size)))
	m.loam("snapshot", "demo")
	stored := storedBytes(m)
	if stored < size {
		t.Fatalf("%d random bytes are said to take %d", size, stored)
	}
	for _, step := range []struct{ name, script string }{
		{"a small write into a large file", `echo edit | dd of=large bs=1M seek=13 conv=notrunc status=none`},
		{"a copy", `cp large copy`},
		{"a copy with a new first line", `{ echo inserted; cat large; } >shifted`},
		{"a rename", `mkdir dir && mv large dir`},
	} {
		shell(t, workspace, step.script)
		m.loam("fork", "demo", "try", "--count", "3")
		now := storedBytes(m)
		wantAtMost(t, "bytes stored for "+step.name+" and three forks", now-stored, size/8)
		stored = now
	}
}

func TestRepeatedWorkDoesNotGrowTheDaemon(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	for i := range 1000 {
		m.file(fmt.Sprintf("package/%d/%d.js", i%40, i), string(noise(i, i*20)))
	}
	var afterFirst int
	for round := range scaled(5, 100) {
		shell(t, workspace, `cp -r "$1" modules && find modules -type f -exec cat {} + >/dev/null`, m.path("package"))
		m.loam("snapshot", "demo")
		shell(t, workspace, `rm -r modules`)
		if round == 0 {
			afterFirst = storedBytes(m)
		}
		wantAtMost(t, "bytes stored", storedBytes(m), afterFirst+round*afterFirst/10)
	}
	m.loam("snapshot", "demo")
	wantAtMost(t, "bytes of journal", numberFrom(t, m.home, `du -sB1 journal | cut -f1`), afterFirst)
	peak := numberFrom(t, "/proc", `awk '/^VmHWM/ { print $2 }' "$1/status"`, fmt.Sprint(m.workerPID()))
	wantAtMost(t, "peak resident bytes", peak*kib, 512*mib)
}
