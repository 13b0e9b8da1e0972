package clustertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
)

func TestAConflictInMemoriesChangesNothingUntilItIsSettled(t *testing.T) {
	for prefer, want := range map[client.Prefer]string{client.PreferLocal: "# B\n", client.PreferRemote: "# A\n"} {
		_, a, b := twoHosts(t)
		b.edit(memories, "notes.md", "# B\n")
		a.edit(memories, "notes.md", "# A\n")
		a.edit(memories, "other", "a")
		check(a.sync())
		for range 2 {
			wantKind(t, b.sync(), fault.Conflict, `"notes.md"`)
			wantText(t, b.read(memories, "notes.md")+b.read(memories, "other"), "# B\n")
			if len(b.library.RemoteStatus(tenant).Unmerged) != 1 {
				t.Fatal("the status does not tell of the conflict")
			}
			b.kill()
			check(b.start())
		}
		check(b.sandboxes.Sync(tenant, ref.Ref{}, prefer))
		a.library.Ask()
		check(a.sandboxes.Sync(tenant, live("demo"), ""))
		for _, h := range []*host{a, b} {
			wantText(t, h.read(memories, "notes.md")+h.read(memories, "other"), want+"a")
		}
	}
}

func TestAnOfferWhoseReplyWasLostIsNotMergedAgain(t *testing.T) {
	_, a, b := twoHosts(t)
	a.edit(memories, "notes.md", "# Notes\nsoon deleted\n")
	a.set(onLedgers(losesReply))
	wantKind(t, a.sync(), fault.Unreachable, "503")
	a.set(nil)
	wantText(t, b.read(memories, "notes.md"), "# Notes\nsoon deleted\n")
	b.edit(memories, "other", "b")
	check(b.sync())
	a.edit(memories, "notes.md", "# Notes\n")
	check(a.sync())
	wantText(t, a.read(memories, "notes.md")+a.read(memories, "other"), "# Notes\nb")
}

func TestMemoriesThatWereSentOutliveTheirHostEvenIfItWasBehind(t *testing.T) {
	w, a, b := twoHosts(t)
	s := must(a.enter(memories, false))
	b.edit(memories, "notes.md", "# Notes\nb\n")
	check(b.sync())
	for _, line := range []string{"a1", "a2"} {
		must(s.add("notes.md", line))
		a.library.Ask()
		check(s.Send())
	}
	wantText(t, a.read(memories, "notes.md"), "# Notes\na1\na2\n")
	const all = "# Notes\na1\na2\nb\n"
	wantText(t, w.startHost().read(memories, "notes.md"), all)
	wantText(t, b.read(memories, "notes.md"), all)
	check(s.Sync(""))
	s.close()
	wantText(t, a.read(memories, "notes.md"), all)
}

func TestANamedSnapshotOfMemoriesIsFoundFromEveryHost(t *testing.T) {
	_, a, b := twoHosts(t)
	whole := ref.Ref{Kind: ref.Memories, Name: memories.Name}
	must(a.sandboxes.Snapshot(tenant, whole, client.SnapshotRequest{Name: "v1"}, sandbox.Limits{}))
	a.edit(memories, "notes.md", "spoilt")
	check(a.sync())
	b.library.Ask()
	if log := must(b.sandboxes.Log(tenant, whole, client.LogRequest{})); len(log) != 1 || log[0].Name != "v1" {
		t.Fatalf("the log is %+v", log)
	}
	must(b.sandboxes.Restore(tenant, whole.At("v1"), ref.Ref{}, client.RestoreRequest{}, sandbox.Limits{}))
	check(b.sync())
	wantText(t, a.read(memories, "notes.md"), "# Notes\n")
}

func TestMemoriesThatConflictOutliveTheirHost(t *testing.T) {
	_, a, b := twoHosts(t)
	b.edit(memories, "notes.md", "# B\n")
	a.edit(memories, "notes.md", "# A\n")
	check(a.sync())
	for range 2 {
		check(b.library.Leave())
	}
	b.kill()
	a.library.Ask()
	whole := ref.Ref{Kind: ref.Memories, Name: memories.Name}
	log := must(a.sandboxes.Log(tenant, whole, client.LogRequest{}))
	if len(log) != 1 || !strings.HasPrefix(log[0].Name, "unmerged-") {
		t.Fatalf("the log is %+v", log)
	}
	must(a.sandboxes.Restore(tenant, whole.At(log[0].Name), ref.Ref{}, client.RestoreRequest{}, sandbox.Limits{}))
	wantText(t, a.read(memories, "notes.md"), "# B\n")
}

func TestMemoriesAreUnsentUntilOtherHostsCanHaveThem(t *testing.T) {
	_, a, _ := twoHosts(t)
	a.edit(memories, "notes.md", "learned")
	a.set(onLedgers(fails))
	wantKind(t, a.sync(), fault.Unreachable, "503")
	wantText(t, fmt.Sprint(a.library.RemoteStatus(tenant).Unsent), `[memories "default"]`)
	a.set(nil)
	check(a.sync())
	wantText(t, fmt.Sprint(a.library.RemoteStatus(tenant).Unsent), "[]")
}
