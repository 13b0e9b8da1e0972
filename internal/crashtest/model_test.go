package crashtest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// presence is what the answers so far say of a thing's existence.
type presence int

const (
	absent presence = iota
	// doubtful follows a request that failed, which may or may not have taken effect.
	doubtful
	present
)

func after(err error, success presence) presence {
	if err != nil {
		return doubtful
	}
	return success
}

// A box is the model of one sandbox.
type box struct {
	presence
	// passed has the states that a power cut may leave: the last one that was acknowledged as durable, and all since.
	passed []files
	// attempted has the targets of the rewrites that failed.
	attempted []files
	snapshots map[string]*saved
	// origin is the snapshot that it was forked from, if that is known.
	origin *saved
}

type saved struct {
	presence
	files
}

type version struct {
	presence
	content  string
	approved bool
}

func newBox(p presence, state files) *box {
	return &box{presence: p, passed: []files{state}, snapshots: map[string]*saved{}}
}

func (b *box) now() files { return b.passed[len(b.passed)-1] }

// noteDurable records that the current state was acknowledged as durable.
func (b *box) noteDurable() { b.passed = []files{b.now()} }

func (f files) String() string {
	var text string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		text += fmt.Sprintf("%s:%d:%08x ", name, len(f[name]), crc32.ChecksumIEEE([]byte(f[name])))
	}
	return "{" + text + "}"
}

// settle compares whether a thing was found with what the answers said, and reports whether it is there.
func (r *run) settle(what string, p *presence, err error) bool {
	missing := errors.Is(err, fault.NotFound) || errors.Is(err, client.NotFound)
	switch {
	case err != nil && !missing:
		r.fatalf("%s cannot be read: %v", what, err)
	case missing && *p == present:
		r.fatalf("%s was acknowledged, and is lost", what)
	case !missing && *p == absent:
		r.fatalf("%s was removed, and is back", what)
	}
	// Once it has been shown either way, it must stay so.
	if *p = present; missing {
		*p = absent
	}
	return !missing
}

// compare checks all that the store holds. Unless the power was cut, no returned write may be missing.
func (r *run) compare(powerCut bool) {
	for _, name := range slices.Sorted(maps.Keys(r.boxes)) {
		b := r.boxes[name]
		got, err := r.read(name, "")
		if !r.settle(name, &b.presence, err) {
			continue
		}
		same := func(state files) bool { return maps.Equal(state, got) }
		switch {
		case same(b.now()) && !powerCut:
		case slices.ContainsFunc(b.attempted, same), powerCut && slices.ContainsFunc(b.passed, same):
			b.passed = []files{got}
		default:
			r.fatalf("%s holds %v, but since it was last durable it passed through %v", name, got, b.passed)
		}
		b.attempted = nil
		for snapshotName, s := range b.snapshots {
			got, err := r.read(name, snapshotName)
			if r.settle(name+"@"+snapshotName, &s.presence, err) && !maps.Equal(got, s.files) {
				r.fatalf("%s@%s holds %v, not %v", name, snapshotName, got, s.files)
			}
		}
	}
	for ref, want := range r.artifacts {
		if got, err := r.readArtifact(ref); r.settle(fmt.Sprint("artifact ", ref), &want.presence, err) && got != want.content {
			r.fatalf("artifact %v has %d bytes, not the %d that were promoted", ref, len(got), len(want.content))
		}
	}
	checked, err := r.library.Check(r.t.Context(), snapshot.CheckOptions{ReadData: true})
	if err != nil || len(checked.Problems) > 0 {
		r.fatalf("check: %+v, %v", checked.Problems, err)
	}
}
