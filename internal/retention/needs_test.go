package retention

import (
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

func TestAForkKeepsItsOriginUntilItIsRemoved(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{})
	f.fork(f.edit("demo", "1", "2"), "side")
	f.edit("demo", "3", "4")
	f.apply()
	f.wantLog("demo", "2", "4")
	check(f.Sandboxes.Remove(tenant, parse("side")))
	f.apply()
	f.wantLog("demo", "4")
}

func TestAKeptSnapshotKeepsItsMemoriesAndDrives(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	must(f.Sandboxes.CreateDrive(tenant, client.DriveRequest{Name: "data"}, ""))
	f.create("demo", client.Options{Drives: []client.Drive{{Name: "data", Path: "/data"}}})
	for _, step := range []string{"1", "2", "3"} {
		f.write("memories/default", "/note", step)
		f.write("drive/data", "/rows", step)
		if f.edit("demo", step); step == "1" {
			f.nameSnapshot("demo", "first")
		}
	}
	wantEqual(t, "histories that lost snapshots", len(f.apply().Expired), 3)
	wantEqual(t, "the note", f.read("demo@first", "/memories/note"), "1")
	wantEqual(t, "the rows", f.read("demo@first", "/data/rows"), "1")
}

func (f *fixture) driveWith(labels ...string) (ids []string) {
	must(f.Sandboxes.CreateDrive(tenant, client.DriveRequest{Name: "data"}, ""))
	for _, label := range labels {
		f.write("drive/data", "/rows", label)
		ids = append(ids, parse(f.snapshot("drive/data", label)).Snapshot)
	}
	return ids
}

func attaching(id string) client.Options {
	return client.Options{Drives: []client.Drive{{Name: "data", Snapshot: id, Path: "/data"}}}
}

func TestAnAttachedSnapshotOfADriveStays(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", attaching(f.driveWith("1", "2", "3")[0]))
	f.apply()
	f.wantLog("drive/data", "1", "3")
}

func TestWhatThePolicysRouteCountsBackToStays(t *testing.T) {
	f := newFixture(t, onlyTheLast+"[[route]]\npath = \"/data\"\nbackend = \"drive\"\nsource = \"data@latest~1\"\n")
	f.driveWith("1", "2", "3")
	f.apply()
	f.wantLog("drive/data", "2", "3")
}

func TestAPinnedSnapshotStaysAsLongAsItsArtifact(t *testing.T) {
	f := newFixture(t, onlyTheLast+"[promote]\npin_snapshot = true\n")
	f.create("demo", client.Options{})
	made := must(f.Artifacts.Promote(t.Context(), caller, parse(f.edit("demo", "1")), client.PromoteRequest{Path: "/workspace/file"}))
	f.edit("demo", "2", "3")
	f.apply()
	f.wantLog("demo", "1", "3")
	must(f.Artifacts.Remove(t.Context(), caller, client.ArtifactRef{ID: made.ID}))
	f.apply()
	f.wantLog("demo", "3")
}

func TestAMountedSnapshotStays(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{})
	h := f.acquire("demo")
	defer h.Release()
	unmount := must(h.Use(snapshot.ID(parse(f.edit("demo", "1")).Snapshot)))
	f.edit("demo", "2")
	f.apply()
	f.wantLog("demo", "1", "2")
	unmount()
	f.apply()
	f.wantLog("demo", "2")
}

func TestASnapshotThatARequestIsUsingStaysWithItsParts(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{})
	f.write("memories/default", "/note", "old")
	old := f.edit("demo", "1")
	f.write("memories/default", "/note", "new")
	f.edit("demo", "2", "3")

	endRequest := f.Library.Hold()
	f.read(old, "/workspace/file")
	report := must(f.Apply(t.Context(), f.now(), false))
	endRequest()
	if len(report.Postponed) != 1 || !strings.Contains(report.Postponed[0].Reason, "just been used") {
		t.Errorf("postponed: %+v", report.Postponed)
	}
	f.wantLog("demo", "1", "3")
	wantEqual(t, "its memories", f.read(old, "/memories/note"), "old")
}

// The request looks the snapshot up before the pass begins, and ends between the plan and the removal.
func TestASnapshotThatIsAttachedDuringAPassStays(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	id := f.driveWith("1", "2")[0]
	endRequest := f.Library.Hold()
	f.read("drive/data@"+id, "/rows")

	defer must(f.Library.BeginExpiry())()
	var drive *snapshot.Standing
	check(f.Library.Standings(t.Context(), tenant, func(s *snapshot.Standing, _ []snapshot.Snapshot) error {
		drive = s
		return nil
	}))
	endRequest()
	wantEqual(t, "what went", must(f.Library.Expire(drive, []snapshot.ID{snapshot.ID(id)}, false)), nil)
}

func TestForkedMemoriesKeepWhatTheyBeganAs(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{})
	f.write("memories/default", "/note", "first")
	must(f.Sandboxes.Fork(tenant, parse("demo"), client.ForkRequest{Name: "side", Memories: client.MemoriesFork}, sandbox.Limits{}))
	f.write("side", "/memories/learned", "much")
	f.write("memories/default", "/note", "second")
	f.edit("demo", "1")
	f.apply()
	must(f.merge("side", "demo", client.MergeRequest{Memories: true}))
	wantEqual(t, "the memories", f.read("demo", "/memories/note")+f.read("demo", "/memories/learned"), "secondmuch")
}

func TestAnExpiredTurnStillCountsAsRecorded(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{}, "/outputs/report")
	must(f.Artifacts.Turn(t.Context(), caller, parse("demo"), client.TurnRequest{}))
	f.edit("demo", "1")
	wantEqual(t, "snapshots that went", len(f.apply().Expired[0].Snapshots), 1)
	source := must(f.Sandboxes.OpenSource(tenant, parse("demo")))
	defer source.Close()
	wantEqual(t, "unrecorded artifacts", must(f.Artifacts.Unrecorded(t.Context(), tenant, "demo", source)), nil)
}
