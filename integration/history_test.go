package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func snapshotNames(m *machine, args ...string) []string {
	m.t.Helper()
	var names []string
	for _, snapshot := range ask[[]client.Snapshot](m, append([]string{"log"}, args...)...) {
		names = append(names, snapshot.Name)
	}
	return names
}

func TestSnapshotsAreNamedListedAndRead(t *testing.T) {
	m := startMachine(t)
	file := m.workspace("demo") + "/dir/file"
	writeFile(t, file, "one")
	first := ask[client.Taken](m, "snapshot", "demo", "v1", "--label", "step=plan,build")
	writeFile(t, file, "two")
	second := ask[client.Taken](m, "snapshot", "demo", "v2")
	wantEqual(t, "snapshot of an unchanged sandbox", ask[client.Taken](m, "snapshot", "demo", "--if-changed").ID, second.ID)
	writeFile(t, file, "three")

	wantEqual(t, "log", snapshotNames(m, "demo"), []string{"v2", "v1"})
	wantEqual(t, "log by label", snapshotNames(m, "demo", "--label", "step=plan,build"), []string{"v1"})
	for ref, want := range map[string]string{
		"demo": "three", "demo@latest": "two", "demo@v2": "two", "demo@latest~1": "one", "demo@" + first.ID: "one",
	} {
		wantEqual(t, ref, m.loam("cat", ref+":/workspace/dir/file"), want)
	}
	listing := ask[[]client.File](m, "ls", "demo@v1:/workspace/dir")
	wantEqual(t, "listing", len(listing), 1)
	wantEqual(t, "entry", fmt.Sprint(listing[0].Name, " ", listing[0].Type, " ", listing[0].Size), "file file 3")

	frozen := m.workspace("demo@v1")
	wantFile(t, frozen+"/dir/file", "one")
	wantError(t, "write to a snapshot", os.WriteFile(frozen+"/dir/file", nil, 0o644), unix.EROFS)
}

func TestEveryFileTypeSurvivesEveryPath(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	plantEveryFileType(t, workspace)
	want := survey(t, workspace, withTimes)
	m.loam("snapshot", "demo", "full")

	shell(t, workspace, `find . -mindepth 1 -delete`)
	m.loam("restore", "demo@full")
	wantEqual(t, "restored", survey(t, workspace, withTimes), want)
	m.loam("fork", "demo@full", "copy")
	wantEqual(t, "forked", survey(t, m.workspace("copy"), withTimes), want)
	m.loam("fork", "demo@full", "gift", "--user", "other")
	wantEqual(t, "given to another user", survey(t, m.workspace("gift"), withTimes), want)
	m.loam("unmount", "demo")
	wantEqual(t, "resumed", survey(t, m.workspace("demo"), withTimes), want)
}

func TestEveryGenerationOfEditsIsKept(t *testing.T) {
	m := startMachine(t)
	var want string
	for generation := range 5 {
		workspace := m.workspace("demo")
		shell(t, workspace, `echo "before $1" >>log`, fmt.Sprint(generation))
		m.loam("snapshot", "demo")
		shell(t, workspace, `echo "after $1" >>log`, fmt.Sprint(generation))
		want += fmt.Sprintf("before %d\nafter %[1]d\n", generation)
		wantFile(t, workspace+"/log", want)
		if generation%2 == 0 {
			m.loam("unmount", "demo")
		} else {
			m.stop()
			m.start()
		}
	}
	wantFile(t, m.workspace("demo")+"/log", want)
}

// Each way of saving a state must collect open files and dirty mapped pages.
func TestEveryTriggerSeesUnsyncedWrites(t *testing.T) {
	// Each returns a command that prints what it saved.
	for name, trigger := range map[string]func(m *machine) []string{
		"snapshot": func(m *machine) []string {
			return []string{"cat", ask[client.Taken](m, "snapshot", "demo").Ref + ":/outputs/file"}
		},
		"fork": func(m *machine) []string {
			m.loam("fork", "demo", "copy")
			return []string{"cat", "copy:/outputs/file"}
		},
		"undo": func(m *machine) []string {
			return []string{"cat", ask[client.Restored](m, "restore", "demo@empty").Undo + ":/outputs/file"}
		},
		"promote": func(m *machine) []string {
			m.loam("promote", "demo", "/outputs/file")
			return []string{"artifact", "get", "demo", "file"}
		},
		"unmount": func(m *machine) []string {
			return []string{"cat", "demo@" + ask[client.Unmounted](m, "unmount", "demo").Snapshot + ":/outputs/file"}
		},
		"stop": func(m *machine) []string {
			m.stop()
			m.start()
			return []string{"cat", "demo@latest:/outputs/file"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := startMachine(t)
			dir := m.mount("demo")
			m.loam("snapshot", "demo", "empty")
			file := openFile(t, dir+"/outputs/file", os.O_RDWR|os.O_CREATE)
			writeAt(t, file, 0, "written ......")
			copy(mapShared(t, file, 14)[8:], "mapped")
			wantEqual(t, "saved content", m.loam(trigger(m)...), "written mapped")
		})
	}
}

// A writer moves /workspace first and /outputs second, so no instant has /outputs ahead.
func TestSnapshotIsOneInstantAcrossRoutes(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo")
	leader := openFile(t, dir+"/workspace/count", os.O_WRONLY|os.O_CREATE)
	follower := openFile(t, dir+"/outputs/count", os.O_WRONLY|os.O_CREATE)
	keepDoing(t, func(int) error {
		if _, err := leader.WriteString("x"); err != nil {
			return err
		}
		_, err := follower.WriteString("x")
		return err
	})
	for range scaled(15, 200) {
		before := int(fstat(t, follower).Size)
		ref := ask[client.Taken](m, "snapshot", "demo").Ref
		after := int(fstat(t, follower).Size) + 1
		led, followed := len(m.loam("cat", ref+":/workspace/count")), len(m.loam("cat", ref+":/outputs/count"))
		if led-followed > 1 || led < followed || followed < before || followed > after {
			t.Fatalf("the snapshot has counts %d and %d, and was taken between %d and %d", led, followed, before, after)
		}
	}
}

func TestInheritedFilesKeepTheirInodeNumbers(t *testing.T) {
	m := startMachine(t)
	shell(t, m.workspace("parent"), `mkdir dir; for name in written linked renamed deleted; do echo $name >dir/$name; done`)
	m.loam("fork", "parent", "child")
	dir := m.workspace("child") + "/dir"
	before := shell(t, dir, `stat -c %i . written linked renamed`)
	deleted := lstat(t, dir+"/deleted").Ino

	shell(t, dir, `echo more >>written; ln linked alias; mv renamed moved; rm deleted; echo new >new`)
	wantEqual(t, "inode numbers", shell(t, dir, `stat -c %i . written alias moved`), before)
	m.loam("unmount", "child")
	m.mount("child")
	wantEqual(t, "inode numbers after a resume", shell(t, dir, `stat -c %i . written alias moved`), before)
	if lstat(t, dir+"/new").Ino == deleted {
		t.Error("a new file has the number of a deleted one")
	}
	wantEqual(t, "the parent", shell(t, m.path("mnt/parent/workspace/dir"), `cat *`), "deleted\nlinked\nrenamed\nwritten\n")
}

func TestPromotedHashesMatchOtherTools(t *testing.T) {
	m := startMachine(t)
	outputs := m.mount("demo") + "/outputs"
	sizes := []int{0, 11, 5*mib + 3}
	for i, size := range sizes {
		writeFile(t, outputs+"/reports/final.bin", string(noise(size, size)))
		sums := strings.Fields(shell(t, outputs, `b3sum reports/final.bin; sha256sum reports/final.bin`))
		artifact := ask[client.Artifact](m, "promote", "demo", "/outputs/reports/final.bin")
		wantEqual(t, "artifact", []any{artifact.Name, artifact.Version, artifact.Size, artifact.BLAKE3, artifact.SHA256},
			[]any{"reports/final.bin", i + 1, int64(size), sums[0], sums[2]})
		wantMention(t, m.loam("promote", "demo", "/outputs/reports/final.bin", "--name", "copy"), sums[0], sums[2])
	}

	m.loam("unmount", "demo")
	m.loam("rm", "demo")
	wantEqual(t, "artifacts of a removed sandbox", len(ask[[]client.Artifact](m, "artifact", "list", "demo")), 2)
	for i, size := range sizes {
		m.loam("artifact", "get", "demo", "reports/final.bin", "--version", fmt.Sprint(i+1), "-o", m.path("got"))
		wantStored(t, m.path("got"), noise(size, size))
	}
	m.refuses(exitConflict, "create", "demo")
	m.loam("rm", "demo", "--artifacts")
	m.loam("create", "demo")
}
