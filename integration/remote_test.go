package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

func TestASecondHostIsRefusedUntilItFencesTheFirst(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	hostname, err := os.Hostname()
	check(t, err)
	a.loam("drive", "create", "data")
	dir := a.mount("demo", "--drive", "data:/data")
	writeFile(t, dir+"/workspace/file", "sent")
	writeFile(t, dir+"/data/file", "sent too")
	a.loam("snapshot", "demo", "v1", "--wait", "remote")
	a.killWorker()
	a.loam("sync")

	for _, refused := range [][]string{
		{"mount", "demo", b.path("mnt")}, {"snapshot", "demo"}, {"restore", "demo@v1"}, {"rm", "demo"}, {"sync", "demo"},
		{"mount", "other", b.path("mnt"), "--drive", "data:/data"},
	} {
		wantMention(t, b.refuses(exitConflict, refused...), hostname)
	}
	wantEqual(t, "a read from the other host", b.loam("cat", "demo:/data/file"), "sent too")
	b.loam("fork", "demo@v1", "copy")

	taken := b.mounted("demo", "--force")
	if len(taken.TakenOver) != 2 || taken.TakenOver[0].Host != hostname || time.Since(taken.TakenOver[0].Sent) > timeLimit {
		t.Errorf("taken over: %+v", taken.TakenOver)
	}
	wantFile(t, taken.Dir+"/workspace/file", "sent")
	writeFile(t, taken.Dir+"/workspace/file", "the winner's")
	writeFile(t, dir+"/workspace/file", "the loser's")
	told := a.refuses(exitConflict, "sync", "demo")
	wantEqual(t, "mounts of the loser", len(ask[client.Status](a, "status").Mounts), 0)
	fenced := a.remote().Fenced
	slices.SortFunc(fenced, func(x, y client.Fenced) int { return strings.Compare(x.Ref, y.Ref) })
	if len(fenced) != 2 || fenced[1].Ref != "drive/data" || fenced[1].Fork != "" {
		t.Fatalf("fenced: %+v", fenced)
	}
	wantMention(t, told, fenced[0].Fork)
	wantEqual(t, "the fork", b.loam("cat", fenced[0].Fork+":/workspace/file"), "the loser's")
	b.loam("unmount", "demo")
	wantFile(t, a.workspace("demo")+"/file", "the winner's")
}

func TestChangesLeaveByThemselvesAndAFencedMountEnds(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	dir := a.mount("demo")
	writeFile(t, dir+"/workspace/file", "unasked")
	writeFile(t, dir+"/memories/file", "unasked")
	b.eventually("the changes are in the bucket", func() bool {
		return b.try("cat", "demo:/workspace/file").stdout == "unasked" && b.try("cat", "memories/default:/file").stdout == "unasked"
	})
	a.eventually("nothing is unsent", func() bool { return len(a.remote().Unsent) == 0 && a.remote().UnsentBytes == 0 })
	b.mount("demo", "--force")
	writeFile(t, dir+"/workspace/file", "too late")
	a.eventually("the loser has a fork", func() bool { return len(a.remote().Fenced) == 1 })
	wantMention(t, a.refuses(exitConflict, "unmount", "demo"), a.remote().Fenced[0].Fork)
}

func TestAMountThatWasTakenOverIsNotJoined(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	writeFile(t, a.workspace("demo")+"/file", "first")
	a.loam("sync")
	writeFile(t, b.workspace("demo", "--force")+"/file", "second")
	b.loam("sync")
	wantMention(t, a.refuses(exitConflict, "run", "demo", "--", "true"), "in use on host")
	wantFile(t, a.workspace("demo", "--force")+"/file", "second")
	writeFile(t, a.path("mnt/demo/workspace/file"), "third")
	a.loam("unmount", "demo")
	wantFile(t, b.workspace("demo")+"/file", "third")
}

func TestAnUnmountTellsOfALostDrive(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	a.loam("drive", "create", "data")
	dir := a.mount("one", "--drive", "data:/data")
	b.mount("two", "--drive", "data:/data", "--force")
	writeFile(t, dir+"/data/file", "too late")
	a.refuses(exitConflict, "run", "one", "--", "true") // It ends the mount.
	wantMention(t, a.refuses(exitConflict, "unmount", "one"), "data.unsent-")
}

func TestARunHearsThatItWasFenced(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	finish := a.runUntilTold("demo")
	a.loam("sync")
	forced := b.try("run", "demo", "--force", "--", "cat", "file")
	wantEqual(t, "the winner's output", forced.stdout, "early\n")
	wantMention(t, forced.stderr, "took demo over")
	a.refuses(exitConflict, "sync")
	if loser := finish("true"); loser.code != exitConflict || !strings.Contains(loser.stderr, "took over") {
		t.Errorf("the loser's run ended with %v", loser)
	}
}

func TestMemoriesMergeAcrossHosts(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	ofA := a.mount("one", "--user", "alice") + "/memories"
	writeFile(t, ofA+"/notes.md", "# Notes\n")
	writeFile(t, ofA+"/state.json", "1")
	a.loam("turn", "one")
	ofB := b.mount("two", "--user", "alice") + "/memories"
	shell(t, ofA, `echo a >> notes.md`)
	shell(t, ofB, `echo b >> notes.md`)
	a.loam("sync")
	b.loam("turn", "two")
	a.loam("sync")
	wantFile(t, ofB+"/notes.md", "# Notes\nb\na\n")
	wantFile(t, ofA+"/notes.md", "# Notes\nb\na\n")

	writeFile(t, ofA+"/state.json", "2")
	a.loam("sync")
	open, err := os.Open(ofB + "/state.json")
	check(t, err)
	wantMention(t, b.refuses(exitConflict, "sync"), "state.json", "open")
	wantFile(t, ofB+"/state.json", "1")
	check(t, open.Close())
	b.eventually("the closed file is merged", func() bool { return b.try("sync").code == 0 })
	wantFile(t, ofB+"/state.json", "2")

	writeFile(t, ofA+"/state.json", "3")
	a.loam("sync")
	writeFile(t, ofB+"/state.json", "4")
	wantMention(t, b.loam("turn", "two"), "unmerged", "state.json")
	wantMention(t, b.loam("unmount", "two"), "unmerged", "state.json")
	wantMention(t, b.loam("mount", "two", filepath.Dir(ofB)), "unmerged", "state.json")
	b.loam("sync", "--prefer", "local")
	a.loam("sync", "one")
	wantFile(t, ofA+"/state.json", "4")

	b.loam("unmount", "two")
	finish := b.runUntilTold("three", "--user", "alice", "--ephemeral", "--memories", "shared")
	writeFile(t, ofA+"/state.json", "5")
	a.loam("sync")
	wantMention(t, finish("echo 6 > /memories/state.json").stderr, "unmerged", "state.json")
	wantMention(t, b.loam("daemon", "stop"), "unmerged", "state.json")
	kept := regexp.MustCompile(`unmerged-\w+`).FindString(a.loam("log", "memories/alice"))
	wantEqual(t, "the side that was not merged", a.loam("cat", "memories/alice@"+kept+":/state.json"), "6\n")
	a.loam("restore", "memories/alice@"+kept, "--path", "/state.json")
	wantFile(t, ofA+"/state.json", "6\n")
}
