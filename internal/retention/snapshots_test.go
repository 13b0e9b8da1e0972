package retention

import (
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

func TestSnapshotsGoByAgeThenByCountThenByDisuse(t *testing.T) {
	f := newFixture(t, "[retention]\nkeep_last = 2\n")
	f.create("demo", client.Options{})
	f.edit("demo", "1")
	f.nameSnapshot("demo", "release")
	f.edit("demo", "2", "3", "4")

	f.wait(23 * time.Hour)
	f.apply()
	f.wantLog("demo", "1", "release", "2", "3", "4")
	f.wait(2 * time.Hour)
	f.apply()
	f.wantLog("demo", "release", "3", "4")
	f.wait(28 * day)
	f.apply()
	f.wantLog("demo", "release", "3", "4")
	f.wait(2 * day)
	f.apply()
	f.wantLog("demo", "release", "4") // It is the current state.
	wantEqual(t, "what another pass finds", f.apply().Expired, nil)
}

func TestAClockThatJumpsForwardLeavesTheCurrentState(t *testing.T) {
	f := newFixture(t, "[retention]\nsandboxes.expire_after = \"7d\"\ntranscripts.expire_after = \"7d\"\nartifacts.expire_after = \"7d\"\n")
	f.create("demo", client.Options{})
	f.edit("demo", "1", "2")
	f.write("demo", "/workspace/file", "in no snapshot")
	f.say("demo")
	f.save("demo", "report", "only")
	f.apply()

	f.date += 100 * 365 * day
	for range 3 {
		f.apply()
		must(f.free(t.Context(), defaultCollection))
	}
	f.wantLog("demo")
	wantEqual(t, "the live file", f.read("demo", "/workspace/file"), "in no snapshot")
	wantEqual(t, "transcript streams", f.streams("demo"), 1)
	f.wantVersions("demo", "report", 1)
}

func TestAClockThatJumpsBackTakesNothing(t *testing.T) {
	f := newFixture(t, onlyTheLast+"sandboxes.expire_after = \"1h\"\n")
	f.create("demo", client.Options{})
	f.edit("demo", "1", "2")
	f.date -= 365 * day
	f.apply()
	f.wait(day)
	wantEqual(t, "what expired", f.apply().Expired, nil)
}

func TestEachRouteAndDriveHasItsRule(t *testing.T) {
	f := newFixture(t, onlyTheLast+`drives.keep_last = 2
[[route]]
path = "/outputs"
retention.keep_last = 2
[[route]]
path = "/memories"
retention.keep_last = 3
`)
	f.create("demo", client.Options{})
	must(f.Sandboxes.CreateDrive(tenant, client.DriveRequest{Name: "data"}, ""))
	for _, step := range []string{"1", "2", "3", "4"} {
		f.write("demo", "/outputs/report", step)
		f.edit("demo", step+"a", step+"b")
	}
	for _, step := range []string{"1", "2", "3", "4"} {
		for _, shared := range []string{"memories/default", "drive/data"} {
			f.write(shared, "/file", step)
			f.snapshot(shared, step)
		}
	}
	f.apply()
	f.wantLog("demo", "3b", "4b") // The last that has each of the two newest states of /outputs.
	f.wantLog("memories/default", "2", "3", "4")
	f.wantLog("drive/data", "3", "4")
}

func TestASandboxFollowsTheRuleOfAWorkspaceThatIsADrive(t *testing.T) {
	f := newFixture(t, onlyTheLast+"[[route]]\npath = \"/workspace\"\nbackend = \"drive\"\nsource = \"data\"\nretention.keep_last = 2\n")
	must(f.Sandboxes.CreateDrive(tenant, client.DriveRequest{Name: "data"}, ""))
	f.create("demo", client.Options{})
	for _, step := range []string{"1", "2", "3"} {
		f.write("drive/data", "/file", step)
		f.snapshot("demo", step)
	}
	f.apply()
	f.wantLog("demo", "2", "3")
}

func TestCopyingFromASandboxPutsOffItsExpiry(t *testing.T) {
	const limit = time.Second
	f := newFixture(t, "[retention]\nkeep_within = \"1ns\"\nexpire_after = \"1s\"\n")
	for _, name := range []string{"exported", "unused"} {
		f.create(name, client.Options{})
		f.edit(name, "1", "2")
	}
	time.Sleep(5 * f.Sandboxes.UseSlack())
	used := time.Now()
	_, done, err := f.Sandboxes.Export(tenant, parse("exported"), "/")
	check(err)
	done()
	must(f.Apply(t.Context(), used.Add(limit), false))
	f.wantLog("exported", "1", "2")
	f.wantLog("unused", "2")
}
