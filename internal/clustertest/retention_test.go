package clustertest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/retention"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// expire applies retention as of a year on, when only what is needed stays.
func (h *host) expire() retention.Report {
	return must(h.keeper.Apply(context.Background(), time.Now().AddDate(1, 0, 0), false))
}

func (h *host) snapshot(name string) ref.Ref {
	h.library.Ask()
	taken := must(h.sandboxes.Snapshot(tenant, live(name), client.SnapshotRequest{}, sandbox.Limits{}))
	return must(ref.Parse(taken.Ref))
}

func (h *host) merge(source, target ref.Ref) error {
	h.library.Ask()
	merged, err := h.sandboxes.Merge(tenant, source, target, ref.Ref{}, client.MergeRequest{}, sandbox.Limits{})
	if len(merged.Conflicts) > 0 {
		return errors.New("a conflict in " + merged.Conflicts[0])
	}
	return err
}

// judge begins a pass, and returns a sandbox as that finds it.
func (h *host) judge(name string) (judged *snapshot.Standing) {
	h.world.t.Cleanup(must(h.library.BeginExpiry()))
	check(h.library.Standings(context.Background(), tenant, func(s *snapshot.Standing, _ []snapshot.Snapshot) error {
		if s.Name == named(name) {
			judged = s
		}
		return nil
	}))
	return judged
}

func TestWhatAnotherHostComesToNeedDuringAPassStays(t *testing.T) {
	for name, need := range map[string]func(*host, *snapshot.History, snapshot.ID){
		"mounted": func(_ *host, history *snapshot.History, id snapshot.ID) {
			must(history.Use(id))
			check(history.NoteUse(0))
		},
		"pinned": func(h *host, history *snapshot.History, id snapshot.ID) {
			check(history.NoteUse(0))
			check(h.library.FindLedger(tenant, "").Update(func(tx *snapshot.LedgerTx) error {
				snapshot.Link{History: history.Info().ID, Snapshot: id}.PinFor(tx, "an artifact")
				return nil
			}))
		},
	} {
		for _, whole := range []bool{false, true} {
			_, a, b := twoHosts(t)
			old := snapshot.ID(a.snapshot("demo").Snapshot)
			check(a.sync())
			judged := a.judge("demo")

			history := must(b.library.Acquire(demo))
			need(b, history, old)
			history.Release()
			if !whole {
				if gone := must(a.library.Expire(judged, []snapshot.ID{old}, false)); len(gone) > 0 {
					t.Errorf("a snapshot that is %s has expired", name)
				}
			} else if err := a.sandboxes.ExpireSandbox(t.Context(), judged); !errors.Is(err, snapshot.ErrUsed) {
				t.Errorf("expiring a sandbox with a snapshot that is %s gave %v", name, err)
			}
		}
	}
}

func TestAHostThatHasNotHeardOfATakeoverKeepsTheNewHoldersBases(t *testing.T) {
	_, a, b := twoHosts(t)
	must(a.sandboxes.Fork(tenant, live("demo"), client.ForkRequest{Name: "side"}, sandbox.Limits{}))
	check(a.sync())
	idle := must(a.enter(demo, false))
	check(idle.Send())

	must(b.enter(demo, true)).close()
	b.edit(named("side"), "file", "second")
	check(b.merge(live("side"), live("demo")))
	b.edit(named("side"), "file", "third")
	b.snapshot("side")
	check(b.sync())

	report := a.expire()
	if err := b.merge(live("side"), live("demo")); err != nil {
		t.Fatalf("%v, after %+v", err, report)
	}
	idle.close()
	check(a.library.Leave())
	if report := a.expire(); len(report.Postponed) > 0 {
		t.Errorf("once it has heard: %+v", report)
	}
}

func TestWhatAnotherHostsMemoriesHaveMergedStays(t *testing.T) {
	_, a, b := twoHosts(t)
	must(b.sandboxes.Fork(tenant, live("demo"), client.ForkRequest{Name: "side", Memories: client.MemoriesFork}, sandbox.Limits{}))
	learn := func(fact string) {
		s := must(b.enter(named("side"), false))
		defer s.close()
		s.volume = "/memories"
		check(s.write("fact", fact))
	}
	shared := ref.Ref{Kind: ref.Memories, Name: memories.Name}
	learn("first")
	check(b.merge(live("side"), shared))
	learn("second")
	b.snapshot("side")
	check(b.sync())

	if report := a.expire(); len(report.Postponed) > 0 {
		t.Errorf("postponed: %+v", report.Postponed)
	}
	if err := b.merge(live("side"), shared); err != nil {
		t.Fatal(err)
	}
	wantText(t, b.read(memories, "fact"), "second")
}

// The record names files that its host never read, and that have since been collected.
func TestAnExpiryThatWasNeverSentIsGivenUpAfterATakeover(t *testing.T) {
	w, a, b := twoHosts(t)
	b.snapshot("demo")
	for _, content := range [][2]string{{"file", bulk(0)}, {"other", "in a pack of its own"}} {
		b.edit(demo, content[0], content[1])
		check(b.sync())
	}
	reached := a.counting(false, 1, func() {}, errOutage) // After the claim.
	if report := a.expire(); len(report.Expired) == 0 || !reached() {
		t.Fatalf("the pass gave %+v", report)
	}
	a.kill()

	must(b.enter(demo, true)).close()
	b.edit(demo, "file", "")
	check(errors.Join(b.sync(), b.sandboxes.Remove(tenant, ref.Ref{Kind: ref.Sandbox, Name: "demo", Snapshot: "latest"}), b.sync()))
	must(b.collect(snapshot.CollectOptions{}))
	w.wantBulks(0)

	check(a.start())
	if err := a.sync(); err != nil {
		t.Error(err)
	}
	wantText(t, a.read(demo, "file"), "")
	w.sound()
}
