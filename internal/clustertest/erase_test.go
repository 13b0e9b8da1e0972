package clustertest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/erase"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

var eraseAnn = client.EraseRequest{User: "ann", Yes: true}

func (h *host) erase(req client.EraseRequest) (client.Erased, error) { return h.eraseOnce(req, "") }

func (h *host) eraseOnce(req client.EraseRequest, once snapshot.Once) (client.Erased, error) {
	h.library.Ask()
	erased, replied, err := (&erase.Eraser{Library: h.library, Sandboxes: h.sandboxes}).Erase(context.Background(), tenant, req, once)
	if err == nil {
		replied(true)
	}
	return erased, err
}

// giveAnn makes a sandbox with a file, and returns its user's id.
func (h *host) giveAnn(content string) (owner string) {
	h.library.Ask()
	must(h.sandboxes.Create(context.Background(), tenant, client.OpenRequest{Sandbox: "anns", Options: client.Options{User: "ann"}}, ""))
	if h.edit(named("anns"), "file", content); h.library.HasRemote() {
		check(h.sync())
	}
	return must(h.library.Find(named("anns"))).Owner().String()
}

// withAnn is twoHosts with a second user, whose id it returns.
func withAnn(t *testing.T) (w *world, a, b *host, owner string) {
	w, a, b = twoHosts(t)
	return w, a, b, a.giveAnn(bulk(1))
}

// traces returns the objects, and the files of some homes, that are named by an owner.
func (w *world) traces(owner string, hosts ...*host) (found []string) {
	names, _ := w.objects("")
	for _, h := range hosts {
		check(filepath.WalkDir(h.home, func(path string, _ fs.DirEntry, _ error) error {
			names = append(names, path)
			return nil
		}))
	}
	for _, name := range names {
		if strings.Contains(name, owner) {
			found = append(found, name)
		}
	}
	return found
}

func (w *world) awaitNoTraces(owner string, hosts ...*host) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); len(w.traces(owner, hosts...)) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("these stay: %v", w.traces(owner, hosts...))
		}
	}
}

func TestAnErasureThatLosesTheBucketAtAnyStepIsFinished(t *testing.T) {
	t.Parallel()
	everyStep(t, func(t *testing.T, step int) bool {
		w, a, _, owner := withAnn(t)
		reached := a.at(step, func() {}, errOutage)
		erased, err := a.erase(client.EraseRequest{User: "ann", Yes: true})
		a.kill()
		interrupted := reached()
		if check(a.start()); err != nil {
			erased = must(a.erase(client.EraseRequest{User: "ann", Yes: true}))
		}
		if left := w.traces(owner, a); len(left) > 0 || len(erased.Removed.Refs) == 0 || erased.Removed.Objects == 0 {
			t.Errorf("%v stay after %+v", left, erased.Erasure)
		}
		fresh := w.sound()
		wantText(t, fresh.read(demo, "file"), "first")
		wantKind(t, second(fresh.erase(client.EraseRequest{User: "ann", Yes: true})), fault.NotFound, "no user")
		return interrupted
	})
}

func TestLockedObjectsHoldUpOnlyTheirOwnersErasure(t *testing.T) {
	for _, user := range []string{"abe", "zoe"} { // One is purged before ann, and the other after.
		w, a, _, ann := withAnn(t)
		for _, name := range []string{user, "garbage"} {
			must(a.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: name, Options: client.Options{User: name}}, ""))
			a.edit(named(name), "file", bulk(2))
		}
		check(a.sync())
		check(a.sandboxes.Remove(tenant, live("garbage")))
		a.locked = ann
		wantKind(t, second(a.erase(client.EraseRequest{User: "ann", Yes: true})), fault.Refused, "locked")
		if left := w.traces(must(a.erase(client.EraseRequest{User: user, Yes: true})).Owner, a); len(left) > 0 {
			t.Errorf("these stay: %v", left)
		}
		if collected := must(a.collect(snapshot.CollectOptions{})); len(collected.Steps) == 0 {
			t.Errorf("gc freed nothing: %+v", collected)
		}

		wantKind(t, second(a.erase(client.EraseRequest{WholeTenant: true, Yes: true})), fault.Refused, "locked")
		a.locked = ""
		if left := w.traces(must(a.erase(client.EraseRequest{WholeTenant: true, Yes: true})).Owner, a); len(left)+len(w.traces(ann, a)) > 0 {
			t.Errorf("these stay: %v, %v", left, w.traces(ann, a))
		}
	}
}

func TestAHostThatHasNotHeardOfAnErasureBringsNothingBack(t *testing.T) {
	for name, req := range map[string]client.EraseRequest{"user": {User: "ann", Yes: true}, "tenant": {WholeTenant: true, Yes: true}} {
		t.Run(name, func(t *testing.T) {
			w, a, b, owner := withAnn(t)
			s := must(b.enter(named("anns"), false))
			check(s.Send())
			must(a.erase(req))

			// The name is free, and its new owner has another key.
			must(a.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: "anns", Options: client.Options{User: "ann"}}, ""))
			a.edit(named("anns"), "file", "new")
			check(a.sync())

			check(s.write("file", bulk(2)))
			_ = s.Send() // It may land where the stream was.
			s.close()
			b.library.Ask()
			if _, err := b.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: "late", Options: client.Options{User: "ann"}}, ""); err == nil && name == "user" {
				t.Error("a sandbox was made under an erased key")
			}
			b.kill()
			b.tends = true
			check(b.start())
			w.awaitNoTraces(owner, a, b)
			for _, h := range []*host{b, w.sound()} {
				for deadline := time.Now().Add(time.Minute); h.library.FindLedger(tenant, "ann") == nil && time.Now().Before(deadline); {
					time.Sleep(10 * time.Millisecond) // It destroys the old key last.
				}
				wantText(t, h.read(named("anns"), "file"), "new")
				if _, err := h.library.Stat(named("late")); !errors.Is(err, fault.NotFound) {
					t.Errorf("the late sandbox: %v", err)
				}
			}
			must(b.collect(snapshot.CollectOptions{}))
		})
	}
}

func TestALateHostDoesNotTakeANewTenantForTheErasedOneOfItsName(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		w, a, b, _ := withAnn(t)
		b.read(named("anns"), "file")
		must(a.erase(client.EraseRequest{WholeTenant: true, Yes: true}))
		must(a.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: "carls", Options: client.Options{User: "carl"}}, ""))
		a.edit(named("carls"), "file", bulk(3))
		if check(a.sync()); restarts {
			b.kill()
			check(b.start())
		}
		_, _ = b.keeper.Apply(t.Context(), time.Now(), false) // It fetches every key, and may fail on the old tenant.
		must(b.collect(snapshot.CollectOptions{}))
		for _, h := range []*host{b, w.sound()} {
			wantText(t, h.read(named("carls"), "file"), bulk(3))
		}
	}
}

func TestAHomeWithAnUnfinishedErasureJoinsABucket(t *testing.T) {
	w := newWorld(t)
	a := w.newHost()
	check(a.open(cluster.Config{}))
	a.create("demo")
	must(a.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: "anns", Options: client.Options{User: "ann"}}, ""))
	a.edit(named("anns"), "file", bulk(1))
	owners := must(a.library.EstateOf(tenant, "ann")).Owners
	check(a.library.Erase(owners))
	a.kill()
	a.tends = true
	check(a.start())
	w.awaitNoTraces(owners[0].String(), a)
	must(w.sound().library.Stat(demo))
}

func TestTheDaemonFinishesAnErasureThatItsRequestLeft(t *testing.T) {
	w := newWorld(t)
	a := w.newHost()
	a.tends = true
	check(a.open(cluster.Config{}))
	owner := a.giveAnn(bulk(1))
	check(a.library.Erase(must(a.library.EstateOf(tenant, "ann")).Owners))
	w.awaitNoTraces(owner, a)
}

func TestTheNoteOfAnErasureExpiresWhileTheDaemonRuns(t *testing.T) {
	w := newWorld(t)
	a := w.newHost()
	check(a.open(cluster.Config{}))
	a.giveAnn("first")
	must(a.eraseOnce(eraseAnn, snapshot.NewOnce([]byte("key"), nil)))
	a.kill()
	note := must(filepath.Glob(a.home + "/erasures/*"))[0]
	check(os.Chtimes(note, time.Time{}, time.Now().Add(time.Second-7*24*time.Hour)))
	a.tends = true
	check(a.open(cluster.Config{}))
	w.awaitNoTraces(filepath.Base(note), a)
}

func TestARepeatedErasureSparesTheNextUserOfTheName(t *testing.T) {
	_, a, _, owner := withAnn(t)
	once := snapshot.NewOnce([]byte("key"), nil)
	a.set(func(name string) fate {
		if strings.HasPrefix(name, "owners/") {
			return fails
		}
		return passes
	})
	wantKind(t, second(a.eraseOnce(eraseAnn, once)), fault.Unreachable, "has not finished")
	a.kill()
	a.set(nil)
	check(a.start())
	check(a.library.Purge(t.Context()))
	a.giveAnn("new")
	wantText(t, must(a.eraseOnce(eraseAnn, once)).Owner, owner)
	wantText(t, a.read(named("anns"), "file"), "new")
}

func TestALateHostErasesTheNextUserOfAName(t *testing.T) {
	for name, req := range map[string]client.EraseRequest{"user": eraseAnn, "tenant": {WholeTenant: true, Yes: true}} {
		t.Run(name, func(t *testing.T) {
			w, a, _, _ := withAnn(t)
			b := w.startImpatient()
			b.read(named("anns"), "file")
			must(a.erase(eraseAnn))
			owner := a.giveAnn("new")
			must(b.erase(req))
			if left := w.traces(owner, b); len(left) > 0 {
				t.Errorf("these stay: %v", left)
			}
		})
	}
}

func TestAHostThatStallsInAPurgeSparesTheNextKeyOfTheName(t *testing.T) {
	t.Parallel()
	everyStep(t, func(t *testing.T, step int) bool {
		w, a, b, _ := withAnn(t)
		owners := must(b.library.EstateOf(tenant, "ann")).Owners
		check(errors.Join(a.library.Erase(owners), b.library.Erase(owners)))
		reached := b.at(step, func() {
			check(a.library.Purge(t.Context()))
			a.giveAnn("new")
		}, nil)
		check(b.library.Purge(t.Context()))
		if !reached() {
			return false
		}
		wantText(t, w.sound().read(named("anns"), "file"), "new")
		return true
	})
}
