package integration

import (
	"os"
	"slices"

	"pgregory.net/rapid"

	"github.com/loamfs/loam/client"
)

// collectSteps is about as many storage calls as a gc of the model makes.
const collectSteps = 24

// collect runs gc, which applies retention, and then looks for every snapshot that is promised.
func (md *model) collect(t *rapid.T) {
	m, p := md.m, md.current
	gc := func() error {
		_, err := m.api().Collect(m.ctx, client.CollectRequest{})
		return err
	}
	switch states := p.promised(); rapid.SampledFrom([]string{"after rm", "killed", "raced"}).Draw(t, "how") {
	case "after rm":
		if at := rapid.IntRange(0, len(states)).Draw(t, "snapshot"); at < len(states) {
			m.loam("rm", states[at].ref)
			states[at].removed = true
		}
		check(t, gc())
	case "killed":
		m.killAtStep(rapid.IntRange(1, collectSteps).Draw(t, "step"), nil, func() { _ = gc() })
		m.eventually("a worker answers", m.answers)
	case "raced":
		md.reviveDuring(t, gc)
	}
	for _, p := range md.pairs {
		log, err := m.api().Log(m.ctx, client.LogRequest{Ref: p.sandbox})
		check(t, err)
		for _, state := range p.promised() {
			found := slices.ContainsFunc(log, func(s client.Snapshot) bool { return s.Ref == state.ref || p.sandbox+"@"+s.Name == state.ref })
			wantEqual(t, state.ref+" is there", found, true)
		}
	}
}

// reviveDuring lets a file's chunks die, and stores them again while gc runs.
func (md *model) reviveDuring(t *rapid.T, gc func() error) {
	m, p := md.m, md.current
	path, content := p.loam.root+"/revived", noise(rapid.IntRange(0, 1<<16).Draw(t, "seed"), 300*kib)
	store := func() {
		check(t, os.WriteFile(path, content, 0o644))
		_, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: p.sandbox, Name: "revived"})
		check(t, err)
	}
	drop := func() {
		check(t, os.Remove(path))
		_, err := m.api().Remove(m.ctx, client.RemoveRequest{Ref: p.sandbox + "@revived"})
		check(t, err)
	}
	store()
	drop()
	collected := make(chan error, 1)
	go func() { collected <- gc() }()
	store()
	check(t, <-collected)
	wantStored(t, path, content)
	drop()
}
