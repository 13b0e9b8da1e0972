package integration

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	switch states := p.promised(); rapid.SampledFrom([]string{"after rm", "killed", "revived"}).Draw(t, "how") {
	case "after rm":
		if at := rapid.IntRange(0, len(states)).Draw(t, "snapshot"); at < len(states) {
			m.loam("rm", states[at].ref)
			states[at].removed = true
		}
		check(t, gc())
	case "killed":
		m.killAtStep(rapid.IntRange(1, collectSteps).Draw(t, "step"), nil, func() { _ = gc() })
		m.eventually("a worker answers", m.answers)
	case "revived":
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

// reviveDuring lets a file's chunks die, and stores them again between a collection's mark and its sweep.
// It starts over if the daemon has collected them by itself before that.
func (md *model) reviveDuring(t *rapid.T, gc func() error) {
	const attempts = 20
	for range attempts {
		if md.tryToRevive(t, gc) {
			return
		}
	}
	t.Fatalf("no dead chunk was reused in %d collections", attempts)
}

func (md *model) tryToRevive(t *rapid.T, gc func() error) (reused bool) {
	m, p := md.m, md.current
	name, path := md.newName(), p.loam.root+"/revived"
	content := make([]byte, 300*kib)
	_, _ = rand.Read(content) // It never fails, and the store has none of it.
	store := func() {
		check(t, os.WriteFile(path, content, 0o644))
		_, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: p.sandbox, Name: name})
		check(t, err)
	}
	drop := func() {
		check(t, os.Remove(path))
		_, err := m.api().Remove(m.ctx, client.RemoveRequest{Ref: p.sandbox + "@" + name})
		check(t, err)
	}
	stored := func() int64 {
		status, err := m.api().Status(m.ctx)
		check(t, err)
		return status.StoredBytes
	}
	// A new worker starts a new pack, which is then nearly all dead.
	check(t, gc())
	_, err := m.api().Restart(m.ctx)
	check(t, err)
	store()
	drop()
	planned, err := m.api().Collect(m.ctx, client.CollectRequest{DryRun: true})
	check(t, err)

	// Between its plan and its sweep, gc deletes any journal that a removed sandbox has left.
	leftover := filepath.Join(m.home, "journal", strings.Repeat("0", 16)+"-"+strings.Repeat("0", 16))
	collect := func() error { return errors.Join(os.WriteFile(leftover, nil, 0o600), gc()) }
	check(t, m.pauseAtUnlink(leftover, collect, func() {
		before := stored()
		store()
		reused = planned.FreedBytes >= int64(len(content)) && stored()-before < int64(len(content)/2)
	}))
	m.eventually("a worker answers", m.answers)
	wantStored(t, path, content)
	drop()
	return reused
}
