package clustertest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

func TestALapsedLeaseIsTakenOverAndTheLoserKeepsItsSnapshots(t *testing.T) {
	w, a, b := twoHosts(t)
	s := must(a.enter(demo, false))
	check(s.Send())
	check(s.write("file", "unsent"))
	must(s.Snapshot(snapshot.Request{Name: "unsent"}))
	check(s.write("file", "unsealed"))
	wantKind(t, second(b.enter(demo, false)), fault.Conflict, "in use on host")

	impatient := w.newHost()
	impatient.lease = time.Nanosecond
	check(impatient.start())
	impatient.edit(demo, "file", "second")
	check(impatient.sync())
	wantKind(t, s.Send(), fault.Conflict, "took over")
	s.close()
	wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
	check(a.sync())

	wantText(t, a.read(demo, "file"), "second")
	wantText(t, b.read(a.onlyFork(), "file"), "unsealed")
	fork := must(b.library.Acquire(a.onlyFork()))
	defer fork.Release()
	wantText(t, must(contentOf(b.library.View(must(fork.Resolve("unsent")).Volumes[policy.Workspace]), "file")), "unsent")
	reverted := must(a.enter(demo, false))
	defer reverted.close()
	wantKind(t, second(reverted.Resolve("unsent")), fault.NotFound, "no snapshot")
}

func TestAWriterThatIsLeavingHearsOfARescueThatOthersMade(t *testing.T) {
	_, a, b := twoHosts(t)
	s := must(a.enter(demo, false))
	defer s.close()
	check(s.write("file", "unsent"))
	must(b.enter(demo, true)).close()

	began := time.Now()
	s.unclaim()
	wantKind(t, a.sync(), fault.Conflict, "took over")
	check(s.Leave())
	wantKind(t, s.CheckNotRescued(began), fault.Conflict, a.onlyFork().Name)
	check(s.CheckNotRescued(time.Now()))
}

func TestAHolderWhomNobodyOvertookGoesOnAfterAnOutageAndACrash(t *testing.T) {
	_, a, b := twoHosts(t)
	a.edit(demo, "file", "second")
	for _, f := range []fate{fails, losesReply} {
		a.set(onStreams(f))
		wantKind(t, a.sync(), fault.Unreachable, "503")
		a.kill()
		a.set(always(fails))
		check(a.start())
		a.edit(demo, "file", fmt.Sprint("after ", f))
	}
	a.set(nil)
	check(a.sync())
	wantText(t, b.read(demo, "file"), fmt.Sprint("after ", losesReply))
	must(b.enter(demo, false)).close()
}

func TestWorkSurvivesAReleaseWhoseReplyWasLost(t *testing.T) {
	_, a, b := twoHosts(t)
	a.edit(demo, "file", "second")
	stream, release := "streams/"+string(must(a.library.Stat(demo)).ID)+"/f", ""
	a.set(func(name string) fate {
		switch {
		case !strings.HasPrefix(name, stream), name == release:
			return passes
		case release == "":
			release = name
			return losesReply
		}
		return fails
	})
	s := must(a.enter(demo, false))
	s.unclaim()
	wantKind(t, s.Send(), fault.Unreachable, "503")
	defer must(s.Claim())()
	check(s.write("file", "third"))
	wantKind(t, s.Send(), fault.Unreachable, "503") // It finds its own release, and gets no further.
	a.kill()
	a.set(nil)
	check(a.start())
	check(a.sync())
	wantText(t, b.read(demo, "file"), "third")
}

func TestWorkSurvivesItsSandboxBeingRemovedElsewhere(t *testing.T) {
	_, a, b := twoHosts(t)
	a.edit(demo, "file", "unsent")
	b.library.Ask()
	wantKind(t, b.sandboxes.Remove(tenant, live("demo")), fault.Conflict, "in use on host")
	must(b.enter(demo, true)).close()
	check(b.sandboxes.Remove(tenant, live("demo")))
	a.library.Ask()
	must(a.library.List(tenant))
	a.kill()
	check(a.start())
	wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
	wantText(t, b.read(a.onlyFork(), "file"), "unsent")
	wantKind(t, second(a.enter(demo, false)), fault.NotFound, "demo")
}

func TestAnInterruptedRemovalLetsNoHostWriteAndAnyFinishIt(t *testing.T) {
	_, a, b := twoHosts(t)
	writes := 0
	a.set(func(name string) fate {
		if onStreams(fails)(name) == fails {
			if writes++; writes > 1 {
				return fails
			}
		}
		return passes
	})
	wantKind(t, a.library.Remove(demo), fault.Unreachable, "503")
	wantKind(t, second(b.enter(demo, true)), fault.Conflict, "began to remove")
	check(b.sandboxes.Remove(tenant, live("demo")))
	b.create("demo")
	wantText(t, b.read(demo, "file"), "")
}

func TestACopyOfAHomeCannotOverwriteTheOriginal(t *testing.T) {
	w, a, b := twoHosts(t)
	a.edit(demo, "file", "held")
	a.kill()
	clone := w.newHost()
	check(os.CopyFS(clone.home, os.DirFS(a.home)))
	for _, h := range []*host{a, clone} {
		check(h.start())
		h.edit(demo, "file", h.home)
		h.edit(memories, "notes.md", h.home)
	}
	check(a.sync())
	wantKind(t, clone.sync(), fault.Conflict, ".unsent-")
	wantText(t, b.read(demo, "file"), a.home)
	wantText(t, b.read(memories, "notes.md"), a.home)
	forked := slices.DeleteFunc(clone.library.RemoteStatus(tenant).Fenced, func(f snapshot.Fenced) bool { return f.Fork.Name == "" })
	if len(forked) != 2 {
		t.Fatalf("forked: %v", forked)
	}
	for _, fenced := range forked {
		wantText(t, b.read(fenced.Fork, map[snapshot.Kind]string{snapshot.Sandbox: "file", snapshot.Drive: "notes.md"}[fenced.Fork.Kind]), clone.home)
	}
}

func TestAHostThatComesBackDoesNotResumeWhatAnotherHasTaken(t *testing.T) {
	_, a, b := twoHosts(t)
	a.edit(demo, "file", "unsent")
	a.kill()
	s := must(b.enter(demo, true))
	defer s.close()
	check(errors.Join(s.write("file", "the winner's"), s.Send()))
	check(a.start())
	wantKind(t, second(a.enter(demo, false)), fault.Conflict, "in use on host")
	wantText(t, a.read(demo, "file")+", "+a.read(a.onlyFork(), "file"), "the winner's, unsent")
}

func TestASnapshotNeverArrivesWithoutThoseThatItLinksTo(t *testing.T) {
	_, a, b := twoHosts(t)
	a.edit(memories, "notes.md", "learned")
	must(a.sandboxes.Snapshot(tenant, live("demo"), client.SnapshotRequest{Name: "v1"}, sandbox.Limits{}))
	s := must(a.enter(demo, false))
	check(s.Send())
	a.kill()
	b.library.Ask()
	replica := must(b.library.Acquire(demo))
	defer replica.Release()
	linked := must(b.library.Snapshot(must(replica.Resolve("v1")).Linked["/memories"]))
	wantText(t, must(contentOf(b.library.View(linked.Volumes["/"]), "notes.md")), "learned")
}

func TestMergingTheLosersForkBringsOnlyWhatWasUnsent(t *testing.T) {
	_, a, b := twoHosts(t)
	s := must(a.enter(demo, false))
	check(errors.Join(s.write("file", "sent, and in no snapshot"), s.Send(), s.write("other", "unsent")))
	s.close()
	s = must(b.enter(demo, true))
	check(s.write("file", "the winner's"))
	s.close()
	wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
	b.library.Ask()
	must(b.sandboxes.Merge(tenant, live(a.onlyFork().Name), live("demo"), ref.Ref{}, client.MergeRequest{}, sandbox.Limits{}))
	wantText(t, b.read(demo, "file")+", "+b.read(demo, "other"), "the winner's, unsent")
}
