package clustertest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// overtake takes a sandbox over, empties its file, and collects all that it had before.
func (h *host) overtake(name snapshot.Name) {
	must(h.enter(name, true)).close()
	h.edit(name, "file", "")
	check(h.sync())
	h.expire()
	must(h.collect(snapshot.CollectOptions{}))
	h.world.wantBulks(0)
}

// unread is twoHosts with a file that the first has never read, and that shares no pack with the tree's nodes.
func unread(t *testing.T) (w *world, a, b *host) {
	w, a, b = twoHosts(t)
	for _, content := range [][2]string{{"file", bulk(0)}, {"other", "in a pack of its own"}} {
		b.edit(demo, content[0], content[1])
		check(b.sync())
	}
	return w, a, b
}

func TestARescuedForkDoesWithoutAForkPointThatWasCollected(t *testing.T) {
	w, a, b := unread(t)
	b.snapshot("demo")
	check(b.sync())
	b.edit(demo, "file", "small")
	check(b.sync())
	s := must(a.enter(demo, false))
	check(errors.Join(s.Send(), s.write("other", "unsent")))
	s.close()
	b.overtake(demo)

	wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
	wantText(t, w.sound().read(a.onlyFork(), "other"), "unsent")
	a.edit(a.onlyFork(), "other", "more")
	check(a.sync())
}

func TestUnsentWorkIsRescuedThoughItLacksAFile(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		t.Run(fmt.Sprint("restarts ", restarts), func(t *testing.T) {
			_, a, b := unread(t)
			s := must(a.enter(demo, false))
			check(errors.Join(s.Send(), s.write("other", "unsent")))
			must(s.Snapshot(snapshot.Request{Name: "unsent"}))
			if s.close(); restarts {
				a.kill()
				check(a.start())
			}
			b.overtake(demo)

			wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
			check(a.sync())
			wantText(t, a.read(demo, "file")+b.read(a.onlyFork(), "other"), "unsent")
			fork := must(b.library.Acquire(a.onlyFork()))
			defer fork.Release()
			must(fork.Resolve("unsent"))
		})
	}
}

// withLackingFork leaves a with a rescued fork, one of whose files has been collected.
func withLackingFork(t *testing.T) (w *world, a, b *host) {
	w, a, b = unread(t)
	s := must(a.enter(demo, false))
	check(errors.Join(s.Send(), s.write("other", "unsent")))
	s.close()
	b.overtake(demo)
	wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
	return w, a, b
}

func TestARescuedForkThatLacksAFileHoldsUpOnlyItsOwner(t *testing.T) {
	w, a, b := withLackingFork(t)
	must(b.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: "idle", Options: client.Options{User: "ida"}}, ""))
	for _, edited := range []snapshot.Name{demo, named("idle")} {
		for _, content := range []string{bulk(1), ""} {
			b.edit(edited, "file", content)
			check(b.sync())
		}
	}
	wantKind(t, second(b.collect(snapshot.CollectOptions{})), fault.Damaged, "loam check")
	w.wantBulks(1)
	wantText(t, w.startHost().read(a.onlyFork(), "other"), "unsent")

	check(b.sandboxes.Remove(tenant, live(a.onlyFork().Name)))
	must(b.collect(snapshot.CollectOptions{}))
	w.wantBulks(0)
	w.sound()
}

func TestAChangeBesideTheFilesIsNotLostSilentlyInATakeover(t *testing.T) {
	for name, change := range map[string]func(*session) error{
		"settings": func(s *session) error { return s.Configure([]byte{0xa0}, nil) },
		"a named snapshot's removal": func(s *session) error {
			return s.RemoveSnapshot(must(s.Resolve("v1")).ID, "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, a, b := twoHosts(t)
			must(a.sandboxes.Snapshot(tenant, live("demo"), client.SnapshotRequest{Name: "v1"}, sandbox.Limits{}))
			s := must(a.enter(demo, false))
			check(errors.Join(s.Send(), change(s)))
			s.close()
			must(b.enter(demo, true)).close()
			wantKind(t, a.sync(), fault.Conflict, "demo.unsent-")
		})
	}
}

// Its claim records the head that it was born with.
func TestAForkThatWasOnlyClaimedIsGivenUpAfterATakeover(t *testing.T) {
	w, a, b := unread(t)
	must(b.sandboxes.Fork(tenant, live("demo"), client.ForkRequest{Name: "side"}, sandbox.Limits{}))
	check(errors.Join(b.sync(), b.sandboxes.Remove(tenant, live("demo"))))
	must(a.enter(named("side"), false)).close()
	must(b.enter(named("side"), true)).close()
	check(errors.Join(b.sync(), a.sync()))
	if fork := a.onlyFork(); fork.Name != "" {
		t.Errorf("%s has no work in it", fork)
	}
	w.sound()
}

func TestARescuedForkThatLacksAFileCanBeUsedAndRemoved(t *testing.T) {
	w, a, _ := withLackingFork(t)
	must(a.enter(a.onlyFork(), false)).close()
	if err := errors.Join(a.sync(), a.sandboxes.Remove(tenant, live(a.onlyFork().Name))); err != nil {
		t.Fatal(err)
	}
	w.sound()
}
