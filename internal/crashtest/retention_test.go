package crashtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/simdisk"
	"github.com/loamfs/loam/snapshot"
)

const keptSnapshots = 1

func (r *run) automaticSnapshot(name string, b *box) error {
	taken, err := r.Snapshot(r.t.Context(), client.SnapshotRequest{Ref: name})
	if err == nil {
		b.snapshots[taken.ID] = &saved{present, b.now()}
	}
	return b.durableUnless(err)
}

func (r *run) artifactRefs() []client.ArtifactRef {
	return slices.SortedFunc(maps.Keys(r.artifacts), func(a, b client.ArtifactRef) int {
		return cmp.Or(cmp.Compare(a.Sandbox, b.Sandbox), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
}

func (r *run) approve(string, *box) error {
	refs := slices.DeleteFunc(r.artifactRefs(), func(ref client.ArtifactRef) bool { return r.artifacts[ref].presence != present })
	if len(refs) == 0 {
		return nil
	}
	ref := refs[r.random.IntN(len(refs))]
	_, err := r.ApproveArtifact(r.t.Context(), ref)
	r.artifacts[ref].approved = r.artifacts[ref].approved || err == nil
	return err
}

// expire applies retention as of two days on, and collects. Whatever the rules do not promise may go.
func (r *run) expire(string, *box) error {
	if err := cmp.Or(r.doubtOldSnapshots(), r.doubtOldVersions()); err != nil {
		return err
	}
	report, err := r.keeper.Apply(r.t.Context(), time.Now().Add(48*time.Hour), false)
	for _, e := range report.Expired {
		for _, id := range e.Snapshots {
			if b := r.boxes[e.Ref]; b != nil && b.snapshots[id] != nil {
				r.noteExpired(e.Ref+"@"+id, &b.snapshots[id].presence)
			}
		}
		for _, number := range e.Versions {
			if v := r.artifacts[client.ArtifactRef{Sandbox: e.Ref, Name: e.Artifact, Version: number}]; v != nil {
				r.noteExpired(fmt.Sprint(e.Artifact, " ", number), &v.presence)
			}
		}
	}
	for _, left := range report.Postponed {
		if !strings.Contains(left.Reason, "just been used") { // By the request before, which may not have ended.
			err = errors.New(left.Reason)
		}
	}
	if err != nil {
		return err
	}
	return r.collect("", nil)
}

func (r *run) noteExpired(what string, p *presence) {
	if *p == present {
		r.fatalf("%s has expired, and had to stay", what)
	}
	*p = absent
}

func (r *run) doubtOldSnapshots() error {
	origins := map[*saved]bool{}
	for _, b := range r.boxes {
		origins[b.origin] = origins[b.origin] || b.presence == present
	}
	for _, name := range slices.Sorted(maps.Keys(r.boxes)) {
		b := r.boxes[name]
		if b.presence == absent {
			continue
		}
		log, err := r.Log(r.t.Context(), client.LogRequest{Ref: name})
		if err != nil && !errors.Is(err, client.NotFound) {
			return err
		}
		automatic := slices.DeleteFunc(log, func(s client.Snapshot) bool { return s.Name != "" })
		for _, old := range automatic[min(keptSnapshots, len(automatic)):] {
			if s := b.snapshots[old.ID]; s != nil && !origins[s] {
				s.presence = doubtful
			}
		}
	}
	return nil
}

func (r *run) doubtOldVersions() error {
	for _, ref := range r.artifactRefs() {
		if v := r.artifacts[ref]; v.presence == present && !v.approved {
			newest, err := r.ShowArtifact(r.t.Context(), client.ArtifactRef{Sandbox: ref.Sandbox, Name: ref.Name})
			if err != nil {
				return err
			}
			if newest.Version > ref.Version {
				v.presence = doubtful
			}
		}
	}
	return nil
}

// afterMark is a context that acts once, when a collection that has marked looks at it while it plans.
type afterMark struct {
	context.Context
	act func()
}

func (c *afterMark) Err() error {
	if act := c.act; act != nil && strings.Contains(string(debug.Stack()), "(*Sweep).Plan(") {
		c.act = nil
		act()
	}
	return c.Context.Err()
}

// revive lets a file's chunks die, and stores them again between a collection's mark and its sweep.
func (r *run) revive(name string, b *box) error {
	const file = "revived"
	data := make([]byte, 2*contentBytes)
	_, _ = rand.NewChaCha8([32]byte{1, byte(r.random.Uint32()), byte(r.random.Uint32())}).Read(data) // It never fails.
	seal := func() error {
		h, err := r.history(name)
		if err == nil {
			_, err = h.Freeze()
		}
		return err
	}
	write := func() error { return r.writeData(name, b, file, 0, data) }
	unlink := func() error { return r.unlinkFile(name, b, file) }
	if err := inTurn(unlink, write, seal, unlink, seal); err != nil {
		return err
	}
	failure := errors.New("the collection made no plan")
	_, err := r.library.Collect(&afterMark{r.t.Context(), func() { failure = inTurn(write, seal) }}, snapshot.CollectOptions{})
	return b.durableUnless(cmp.Or(err, failure))
}

func inTurn(steps ...func() error) (err error) {
	for i := 0; i < len(steps) && err == nil; i++ {
		err = steps[i]()
	}
	return err
}

// The first sandbox gets old snapshots and versions, of which some must stay, and then the forgetting is cut short.
func TestAPowerCutAtEachCallOfRetentionAndCollection(t *testing.T) {
	atEachCall(t, 7, func(r *run, call int) bool {
		r.must(nil, r.start())
		r.must(nil, r.create())
		do := func(names string) (err error) {
			for name := range strings.FieldsSeq(names) {
				if err = operations[name](r, "box1", r.boxes["box1"]); err != nil {
					break
				}
			}
			return err
		}
		r.must(nil, do("import automatic promote approve import fork promote import automatic snapshot import promote automatic"))
		r.follow(simdisk.Plan{Stop: call})
		if err := do("expire revive"); !r.stopped() {
			r.must(nil, err)
		}
		reached := r.stopped()
		r.stop(true)
		r.recover(true)
		r.must(nil, do("expire"))
		r.compare(false)
		if left := r.artifacts[client.ArtifactRef{Sandbox: "box1", Name: "report", Version: 2}]; left.presence != absent {
			r.fatalf("the next pass did not finish the work")
		}
		return reached
	})
}
