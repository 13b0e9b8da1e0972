package integration

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/loamfs/loam/client"
)

const modelKeepLast = 3

// TestModel does the same random things to a mount and to a native directory, and compares.
// The native side's snapshots, forks and restores are copies.
func TestModel(t *testing.T) {
	defaultFlags(t, map[string]string{
		"rapid.seed":       "1",
		"rapid.checks":     scaled("25", "500"),
		"rapid.steps":      "150",
		"rapid.nofailfile": "true",
	})
	// The daemon then expires and collects by itself, about every second.
	m := startWithPolicy(t, fmt.Sprintf("[retention]\nkeep_last = %d\nkeep_within = '1ms'\n", modelKeepLast))
	var sandboxes int
	newName := func() string {
		sandboxes++
		return fmt.Sprint("s", sandboxes)
	}
	rapid.Check(t, func(t *rapid.T) {
		model := &model{m: m, newName: newName}
		defer model.discard(t)
		model.adopt(t, newName(), "")

		actions := map[string]func(*rapid.T){
			"snapshot": model.snapshot, "restore": model.restore, "fork": model.fork,
			"switch": model.switchSandbox, "interrupt": model.interrupt, "collect": model.collect,
			"compare": func(t *rapid.T) { model.current.compare(t) },
		}
		for name, draw := range fileOperations {
			actions[name] = func(t *rapid.T) { model.current.apply(t, draw(t, model.current.native)) }
		}
		t.Repeat(actions)
		for _, pair := range model.pairs {
			pair.compare(t)
			pair.remount(t, m)
			pair.compare(t)
		}
	})
	m.loam("check", "--read-data")
}

// defaultFlags sets each flag that neither the command line nor its variable, such as RAPID_SEED, did.
func defaultFlags(t *testing.T, defaults map[string]string) {
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if os.Getenv(strings.ToUpper(strings.ReplaceAll(name, ".", "_"))) == "" {
			// flag.Set would make it look given to the next test.
			setting := flag.Lookup(name).Value
			old := setting.String()
			check(t, setting.Set(value))
			t.Cleanup(func() { check(t, setting.Set(old)) })
		}
	}
}

type model struct {
	m       *machine
	newName func() string
	pairs   []*pair
	current *pair
}

// A pair is a mounted sandbox and the native directory that it must resemble.
type pair struct {
	sandbox      string
	loam, native *side
	saved        []*savedState
	// automatic is at least the number of its automatic snapshots, since some come of other work.
	automatic int
}

// A savedState is a snapshot, and a native copy taken at the same point.
type savedState struct {
	ref, copy string
	// number is the pair's automatic when it was made. One that is named, or has a fork, never expires.
	number           int
	lasting, removed bool
}

// promised returns the snapshots that retention must have left.
func (p *pair) promised() []*savedState {
	return slices.DeleteFunc(slices.Clone(p.saved), func(s *savedState) bool {
		return s.removed || !s.lasting && p.automatic-s.number >= modelKeepLast
	})
}

func (p *pair) apply(t *rapid.T, do operation) {
	wantResult, wantErr := do(p.native)
	gotResult, gotErr := do(p.loam)
	wantEqual(t, "errno", fmt.Sprint(gotErr), fmt.Sprint(wantErr))
	if wantErr == nil {
		wantEqual(t, "result", gotResult, wantResult)
	}
}

func (p *pair) compare(t *rapid.T) {
	wantEqual(t, "tree of "+p.sandbox, survey(t, p.loam.root, withoutTimes), survey(t, p.native.root, withoutTimes))
	for slot := range p.native.files {
		p.apply(t, describeOpenFile(slot))
	}
}

func (p *pair) closeFiles(t *rapid.T) {
	check(t, p.loam.closeAll())
	check(t, p.native.closeAll())
}

// remount empties the kernel's caches, so that answers come from the store.
func (p *pair) remount(t *rapid.T, m *machine) {
	p.closeFiles(t)
	_, err := m.api().Unmount(m.ctx, client.UnmountRequest{Sandbox: p.sandbox})
	check(t, err)
	p.automatic++
	p.mount(t, m)
}

func (p *pair) mount(t *rapid.T, m *machine) {
	_, err := m.api().Mount(m.ctx, client.MountRequest{OpenRequest: client.OpenRequest{Sandbox: p.sandbox}, Dir: m.path("mnt", p.sandbox)})
	check(t, err)
}

// copyTree makes target a copy of source, or an empty directory if there is no source.
func copyTree(t *rapid.T, source, target string) {
	check(t, os.RemoveAll(target))
	check(t, os.MkdirAll(target, 0o755))
	if source != "" {
		if result := capture(exec.Command("cp", "-aT", source, target)); result.code != 0 {
			t.Fatalf("copy %s: %v", source, result)
		}
	}
}

// adopt mounts a sandbox that should equal the native directory origin, and moves on to it.
func (md *model) adopt(t *rapid.T, sandbox, origin string) {
	p := &pair{
		sandbox: sandbox,
		loam:    &side{root: md.m.path("mnt", sandbox, "workspace")},
		native:  &side{root: md.m.path("native", sandbox)},
	}
	copyTree(t, origin, p.native.root)
	p.mount(t, md.m)
	md.pairs, md.current = append(md.pairs, p), p
}

func (md *model) discard(t *rapid.T) {
	for _, p := range md.pairs {
		p.closeFiles(t)
		_, err := md.m.api().Unmount(md.m.ctx, client.UnmountRequest{Sandbox: p.sandbox})
		check(t, err)
	}
	check(t, os.RemoveAll(md.m.path("native")))
}

// remember notes that ref names what the current native directory holds now.
func (md *model) remember(t *rapid.T, ref string, named bool) {
	p := md.current
	if !named {
		p.automatic++
	}
	state := &savedState{ref: ref, copy: fmt.Sprint(p.native.root, "@", len(p.saved)), number: p.automatic, lasting: named}
	copyTree(t, p.native.root, state.copy)
	p.saved = append(p.saved, state)
}

func (md *model) snapshot(t *rapid.T) {
	request := client.SnapshotRequest{Ref: md.current.sandbox}
	if rapid.IntRange(0, 2).Draw(t, "naming") == 2 {
		request.Name = md.newName()
	}
	taken, err := md.m.api().Snapshot(md.m.ctx, request)
	check(t, err)
	md.remember(t, taken.Ref, request.Name != "")
}

func (md *model) restore(t *rapid.T) {
	p := md.current
	states := p.promised()
	if len(states) == 0 {
		t.Skip("no snapshot")
	}
	state := states[rapid.IntRange(0, len(states)-1).Draw(t, "snapshot")]
	// A copy replaces every file and a restore only changed ones, so descriptors would differ.
	p.closeFiles(t)
	restored, err := md.m.api().Restore(md.m.ctx, client.RestoreRequest{Ref: state.ref})
	check(t, err)
	md.remember(t, restored.Undo, false)
	copyTree(t, state.copy, p.native.root)
	p.compare(t)
}

func (md *model) fork(t *rapid.T) {
	if len(md.pairs) == 3 {
		t.Skip("enough forks")
	}
	p := md.current
	states := append([]*savedState{{ref: p.sandbox, copy: p.native.root}}, p.promised()...)
	state, name := states[rapid.IntRange(0, len(states)-1).Draw(t, "origin")], md.newName()
	_, err := md.m.api().Fork(md.m.ctx, client.ForkRequest{Ref: state.ref, Name: name})
	check(t, err)
	state.lasting = true
	p.automatic++
	md.adopt(t, name, state.copy)
}

func (md *model) switchSandbox(t *rapid.T) {
	md.current = md.pairs[rapid.IntRange(0, len(md.pairs)-1).Draw(t, "sandbox")]
}

// interrupt does something that no program using the files should be able to notice.
func (md *model) interrupt(t *rapid.T) {
	switch rapid.SampledFrom([]string{"remount", "restart", "kill"}).Draw(t, "how") {
	case "remount":
		md.current.remount(t, md.m)
	case "restart":
		_, err := md.m.api().Restart(md.m.ctx)
		check(t, err)
	case "kill":
		md.m.killWorker()
	}
}
