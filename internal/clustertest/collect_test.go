package clustertest

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

const bulkSize = 100 << 10

// bulk is content that takes chunks of its own.
func bulk(seed int) string { return string(blobtest.Noise(byte(seed), bulkSize)) }

func (h *host) collect(options snapshot.CollectOptions) (snapshot.Collected, error) {
	return h.library.Collect(context.Background(), options)
}

func (w *world) objects(prefix string) (names []string, bytes int64) {
	check(objects.Walk(context.Background(), w.bucket, prefix, "", func(object objects.Object) error {
		names, bytes = append(names, object.Name), bytes+object.Size
		return nil
	}))
	return names, bytes
}

func (w *world) wantBulks(count int) {
	w.t.Helper()
	if _, bytes := w.objects("packs/"); int(bytes/bulkSize) != count {
		w.t.Fatalf("the packs take %d bytes, want those of %d files", bytes, count)
	}
}

// sound returns a new host, which has read all that the bucket names.
func (w *world) sound() *host {
	w.t.Helper()
	fresh := w.startHost()
	must(fresh.collect(snapshot.CollectOptions{DryRun: true})) // It meets every owner.
	if checked := must(fresh.library.Check(context.Background(), snapshot.CheckOptions{ReadData: true})); len(checked.Problems) > 0 {
		w.t.Fatalf("the bucket is damaged: %+v", checked.Problems)
	}
	return fresh
}

// startImpatient returns a host to which every other seems to have fallen silent.
func (w *world) startImpatient() *host {
	h := w.newHost()
	h.lease = time.Nanosecond
	check(h.start())
	return h
}

// littered is twoHosts with a pack that is half dead. Both have read the dead file, which is bulk(1).
func littered(t *testing.T) (w *world, a, b *host) {
	w, a, b = twoHosts(t)
	s := must(a.enter(demo, false))
	check(errors.Join(s.write("kept", bulk(0)), s.write("dead", bulk(1))))
	s.close()
	check(a.sync())
	wantText(t, b.read(demo, "dead"), bulk(1))
	a.edit(demo, "dead", "")
	check(a.sync())
	return w, a, b
}

func TestACollectionFreesTheBucketAndStaleHintsStillLead(t *testing.T) {
	w, a, b := littered(t)
	a.create("removed")
	a.edit(named("removed"), "file", bulk(2))
	stream := "streams/" + string(must(a.library.Stat(named("removed"))).ID)
	check(a.sync())
	check(a.sandboxes.Remove(tenant, live("removed")))

	before, _ := w.objects("")
	if young := must(a.collect(snapshot.CollectOptions{Grace: time.Hour})); len(young.Steps) > 0 || young.SparedBytes < 2*bulkSize {
		t.Errorf("within the grace: %+v", young)
	}
	planned := must(a.collect(snapshot.CollectOptions{DryRun: true}))
	if after, _ := w.objects(""); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Errorf("the bucket had %v, and has %v", before, after)
	}
	if done := must(a.collect(snapshot.CollectOptions{})); len(done.Steps) != len(planned.Steps) || done.RecordBytes == 0 {
		t.Errorf("planned %+v, did %+v", planned, done)
	}
	w.wantBulks(1)
	if left, _ := w.objects(stream); len(left) > 0 {
		t.Errorf("a removed sandbox has left %v", left)
	}
	for _, h := range []*host{a, b, w.sound()} {
		wantText(t, h.read(demo, "kept"), bulk(0))
	}

	forwards, _ := w.objects("moved/")
	for _, name := range forwards {
		check(w.bucket.Delete(t.Context(), name))
	}
	if len(forwards) == 0 {
		t.Error("the pack left no forward")
	}
	wantText(t, w.startHost().read(demo, "kept"), bulk(0))
}

func TestAnOwnerThatIsActiveElsewhereIsSkippedAndNamed(t *testing.T) {
	w, a, b := littered(t)
	must(a.sandboxes.Create(t.Context(), tenant, client.OpenRequest{Sandbox: "idle", Options: client.Options{User: "ida"}}, ""))
	for _, content := range []string{bulk(2), ""} {
		a.edit(named("idle"), "file", content)
		check(a.sync())
	}
	s := must(b.enter(demo, false))
	skipped := must(a.collect(snapshot.CollectOptions{})).Skipped
	if len(skipped) != 1 || skipped[0].User != "default" || !strings.Contains(skipped[0].Reason, `holds sandbox "demo"`) {
		t.Fatalf("skipped %+v", skipped)
	}
	w.wantBulks(2)
	s.close()
	check(b.sync())
	must(a.collect(snapshot.CollectOptions{}))
	w.wantBulks(1)
}

func TestAHolderThatWasSilentStoresAgainWhatWasCollected(t *testing.T) {
	w, _, b := littered(t)
	s := must(b.enter(demo, false))
	check(s.Send())
	check(errors.Join(s.write("revived", bulk(1)), s.write("new", bulk(2))))
	b.set(onStreams(fails))
	wantKind(t, s.Send(), fault.Unreachable, "503") // Its pack is in the bucket, and nothing there names it.
	w.wantBulks(3)

	must(w.startImpatient().collect(snapshot.CollectOptions{}))
	w.wantBulks(1)

	b.set(nil)
	check(s.Send())
	s.close()
	fresh := w.sound()
	wantText(t, fresh.read(demo, "revived")+fresh.read(demo, "new"), bulk(1)+bulk(2))
}

// revivals each publish the dead file of littered by another way, and return how to read it.
var revivals = map[string]func(h *host) (read func(*host) string){
	"in a sandbox": func(h *host) func(*host) string {
		h.edit(demo, "revived", bulk(1))
		check(h.sync())
		return func(h *host) string { return h.read(demo, "revived") }
	},
	"in the memories": func(h *host) func(*host) string {
		h.edit(memories, "revived", bulk(1))
		check(h.sync())
		return func(h *host) string { return h.read(memories, "revived") }
	},
	"as an artifact": func(h *host) func(*host) string {
		h.library.Ask()
		caller := artifact.Caller{Tenant: tenant}
		saved := must(h.artifacts.Save(context.Background(), caller, live("demo"), client.SaveRequest{Name: "user:revived", Content: strings.NewReader(bulk(1))}))
		return func(h *host) string {
			must(h.artifacts.Verify(context.Background(), caller, client.ArtifactRef{ID: saved.ID}))
			return bulk(1)
		}
	},
}

func TestADeadChunkIsRevivedAtEveryStepOfACollection(t *testing.T) {
	for way, revive := range revivals {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			outcomes := map[bool]int{}
			everyStep(t, func(t *testing.T, step int) bool {
				w, a, b := littered(t)
				var read func(*host) string
				reached := a.at(step, func() { read = revive(b) }, nil)
				collected := must(a.collect(snapshot.CollectOptions{}))
				if !reached() {
					return false
				}
				outcomes[len(collected.Skipped) > 0]++
				wantText(t, read(w.sound()), bulk(1))
				return true
			})
			if len(outcomes) != 2 {
				t.Errorf("by whether the collector gave way: %v", outcomes)
			}
		})
	}
}

func TestAHolderThatWasSilentSendsAtEveryStepOfACollection(t *testing.T) {
	t.Parallel()
	everyStep(t, func(t *testing.T, step int) bool {
		w, _, b := littered(t)
		s := must(b.enter(demo, false))
		defer s.close()
		check(errors.Join(s.Send(), s.write("revived", bulk(1))))
		impatient := w.startImpatient()
		reached := impatient.at(step, func() { check(s.Send()) }, nil)
		must(impatient.collect(snapshot.CollectOptions{}))
		check(s.Send())
		wantText(t, w.sound().read(demo, "revived"), bulk(1))
		return reached()
	})
}

func TestACollectorIsKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	everyStep(t, func(t *testing.T, step int) bool {
		w, a, b := littered(t)
		reached := a.at(step, func() {}, errOutage)
		_, _ = a.collect(snapshot.CollectOptions{}) // Its last steps only tidy up.
		if a.kill(); !reached() {
			return false
		}
		revivals["in a sandbox"](b)
		b.edit(demo, "kept", "")
		check(errors.Join(b.sync(), a.start()))
		must(a.collect(snapshot.CollectOptions{}))
		w.wantBulks(1)
		wantText(t, w.sound().read(demo, "revived"), bulk(1))
		return true
	})
}

func TestTwoCollectorsMeetAtEveryStep(t *testing.T) {
	t.Parallel()
	everyStep(t, func(t *testing.T, step int) bool {
		w, a, b := littered(t)
		reached := a.at(step, func() { must(b.collect(snapshot.CollectOptions{})) }, nil)
		if _, err := a.collect(snapshot.CollectOptions{}); err != nil {
			wantKind(t, err, fault.Conflict, "collecting too")
		}
		wantText(t, w.sound().read(demo, "kept"), bulk(0))
		return reached()
	})
}

func TestAForkOfASnapshotThatIsCollectedMeanwhileIsWholeOrRefused(t *testing.T) {
	t.Parallel()
	everyStep(t, func(t *testing.T, step int) bool {
		w, a, b := twoHosts(t)
		v1 := ref.Ref{Kind: ref.Sandbox, Name: "demo", Snapshot: "v1"}
		a.edit(demo, "file", bulk(1))
		must(a.sandboxes.Snapshot(tenant, live("demo"), client.SnapshotRequest{Name: "v1"}, sandbox.Limits{}))
		check(a.sync())
		reached := b.at(step, func() {
			check(a.sandboxes.Remove(tenant, live("demo")))
			must(a.collect(snapshot.CollectOptions{}))
		}, nil)
		b.library.Ask()
		_, err := b.sandboxes.Fork(tenant, v1, client.ForkRequest{Name: "late"}, sandbox.Limits{})
		if fresh := w.sound(); err == nil {
			wantText(t, fresh.read(named("late"), "file"), bulk(1))
		} else if kind := fault.KindOf(err); kind != fault.Conflict && kind != fault.NotFound {
			t.Errorf("the fork failed with %v", err)
		}
		return reached()
	})
}

// everyStep runs a case for step 0, 1 and so on, until it reports that there was no such step.
func everyStep(t *testing.T, run func(t *testing.T, step int) (reached bool)) {
	step, reached := 0, true
	for ; reached && !t.Failed(); step++ {
		t.Run(fmt.Sprint(step), func(t *testing.T) { reached = run(t, step) })
	}
	if step < 2 {
		t.Error("there were no steps")
	}
}

// Until its first change is sent, the bucket has a history only as it was born.
func TestACollectorKeepsWhatItsOwnUnsentSandboxWasBornWith(t *testing.T) {
	w, a, _ := littered(t)
	a.edit(demo, "born", bulk(2))
	check(a.sync())
	origin := must(a.library.Stat(demo))
	check(a.library.Create(snapshot.Spec{Name: named("new"), User: origin.User, Settings: origin.Settings, Volumes: origin.Volumes}))
	check(a.sandboxes.Remove(tenant, live("demo")))

	// Its file goes once the collector has sent all that it had, and before it takes the lease.
	change := func(writes bool) error {
		if writes && a.before.Swap(nil) != nil {
			a.edit(named("new"), "born", "")
		}
		return nil
	}
	a.before.Store(&change)
	must(a.collect(snapshot.CollectOptions{}))
	a.kill()
	wantText(t, w.sound().read(named("new"), "born"), bulk(2))
}

// forgetDrops does what a collection does a day later.
func (h *host) forgetDrops() {
	type dropped struct {
		Key string `cbor:"1,keyasint"`
	}
	ledger := h.library.FindLedger(tenant, "default")
	check(ledger.Update(func(tx *snapshot.LedgerTx) error {
		for _, each := range must(snapshot.Facts[dropped](ledger, "dropped", "")) {
			tx.Delete("dropped", "", each.Key)
		}
		return nil
	}))
}

func TestAPackThatWentLongAgoIsNotTakenForALiveCopy(t *testing.T) {
	t.Parallel()
	for range 8 { // It takes a collector that keeps the first host's copy, and that is up to chance.
		w, a, b := twoHosts(t)
		// Each host stores the same file, and the first one's index ends up with the other's copy.
		a.edit(demo, "kept", bulk(0))
		check(a.sync())
		must(a.collect(snapshot.CollectOptions{DryRun: true}))
		b.create("other")
		b.edit(named("other"), "kept", bulk(0))
		b.edit(named("other"), "dead", bulk(1))
		check(b.sync())
		wantText(t, a.read(named("other"), "dead"), bulk(1))
		must(a.collect(snapshot.CollectOptions{DryRun: true}))
		check(b.sandboxes.Remove(tenant, live("other")))
		must(b.collect(snapshot.CollectOptions{}))
		b.forgetDrops()
		check(a.library.FindLedger(tenant, "default").Refresh())

		// Deduplication tries the pack that went, which is still in the cache.
		release := a.library.Hold()
		a.edit(demo, "revived", bulk(1))
		must(a.collect(snapshot.CollectOptions{}))
		release()
		wantText(t, w.sound().read(demo, "kept"), bulk(0))
	}
}

// intercepted is a bucket whose new segments pass through a function, which may make other requests.
type intercepted struct {
	objects.Store
	through func(stream string, create func() error) error
}

func (i intercepted) Create(ctx context.Context, name string, content []byte) error {
	create := func() error { return i.Store.Create(ctx, name, content) }
	if rest, isSegment := strings.CutPrefix(name, "streams/"); isSegment {
		return i.through(path.Dir(rest), create)
	}
	return create()
}

// No lease is ended: the fork is the collector's own, and a removal names no blob.
func TestACollectorKeepsItsOwnForkOfWhatIsRemovedElsewhereMeanwhile(t *testing.T) {
	t.Parallel()
	for range 8 { // It takes a collector that comes to the memories first, and that is up to chance.
		w, a, b := littered(t)
		a.edit(demo, "file", bulk(2))
		must(a.sandboxes.Snapshot(tenant, live("demo"), client.SnapshotRequest{Name: "v1"}, sandbox.Limits{}))
		a.edit(demo, "file", "")
		check(a.sync())
		branch, leased := string(must(a.library.Stat(memories)).ID), false
		a.Store = intercepted{w.bucket, func(stream string, create func() error) error {
			if stream != branch {
				leased = true
			} else if leased { // This is the bar.
				defer a.library.Hold()()
				must(a.sandboxes.Fork(tenant, ref.Ref{Kind: ref.Sandbox, Name: "demo", Snapshot: "v1"}, client.ForkRequest{Name: "late"}, sandbox.Limits{}))
				b.library.Ask()
				check(b.sandboxes.Remove(tenant, live("demo")))
				check(a.library.FindLedger(tenant, "").Refresh())
			}
			return create()
		}}
		must(a.collect(snapshot.CollectOptions{}))
		wantText(t, w.sound().read(named("late"), "file"), bulk(2))
	}
}

func TestACollectorKeepsItsOwnArtifactThatLandsLate(t *testing.T) {
	w, a, _ := littered(t)
	ledger := func(user string) string {
		return string(a.library.FindLedger(tenant, user).NewID()[:16]) + strings.Repeat("0", 16)
	}
	tenants, users := ledger(""), ledger("default")
	var saving bool
	var late func() error
	a.Store = intercepted{w.bucket, func(stream string, create func() error) error {
		switch {
		case stream == tenants: // The lease has been taken, and this is its notice.
			defer a.library.Hold()()
			saving = true
			_, err := a.artifacts.Save(t.Context(), artifact.Caller{Tenant: tenant}, live("demo"), client.SaveRequest{Name: "user:late", Content: strings.NewReader(bulk(2))})
			wantKind(t, err, fault.Unreachable, "503")
		case stream == users && saving:
			saving, late = false, create
			return errOutage
		case stream == users && late != nil: // Just before the commit.
			check(late())
			late = nil
		}
		return create()
	}}
	must(a.collect(snapshot.CollectOptions{}))
	w.sound()
	w.wantBulks(2)
}
