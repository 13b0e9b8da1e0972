package retention

import (
	"encoding/json"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

const (
	tenant = "acme"
	day    = 24 * time.Hour
	// onlyTheLast lets go of all that it can, but for each history's newest snapshot.
	onlyTheLast = "[retention]\nkeep_last = 1\nkeep_within = \"1ns\"\nexpire_after = \"never\"\n"
)

var caller = artifact.Caller{Tenant: tenant, Ref: ref.Parse}

// A fixture is a real store with nothing mounted. Its keeper's two clocks run ahead of the real ones.
type fixture struct {
	*Keeper
	Config
	t            *testing.T
	date, uptime time.Duration
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func newFixture(t *testing.T, rules string) *fixture {
	f := &fixture{t: t, Config: Config{Log: slog.New(slog.DiscardHandler)}}
	f.Library = must(snapshot.Open(disk.At(t.TempDir()), snapshot.Options{Log: f.Log}))
	f.Sandboxes = sandbox.New(sandbox.Config{Log: f.Log, Policy: must(policy.Parse("policy.toml", []byte(rules))), Library: f.Library})
	f.Artifacts = artifact.NewStore(f.Library, f.Sandboxes)
	f.restartKeeper()
	t.Cleanup(func() {
		f.Sandboxes.Close()
		check(f.Library.Close())
	})
	return f
}

func (f *fixture) restartKeeper() {
	f.Keeper, f.uptime = New(f.Config), 0
	f.watch = openWatch(f.Library.Home(), f.Log, func() time.Duration { return f.uptime })
}

// wait lets time pass. A jump of the clock changes only date.
func (f *fixture) wait(length time.Duration) { f.date, f.uptime = f.date+length, f.uptime+length }

func (f *fixture) now() time.Time { return time.Now().Add(f.date) }

// apply makes a pass, which must do what a dry run said.
func (f *fixture) apply() Report {
	f.t.Helper()
	planned := must(f.Apply(f.t.Context(), f.now(), true))
	wantEqual(f.t, "a second dry run", must(f.Apply(f.t.Context(), f.now(), true)).Expired, planned.Expired)
	done := must(f.Apply(f.t.Context(), f.now(), false))
	wantEqual(f.t, "what followed a dry run", done.Expired, planned.Expired)
	return done
}

func parse(name string) ref.Ref { return must(ref.Parse(name)) }

func (f *fixture) create(name string, options client.Options, files ...string) {
	var manifest policy.Manifest
	for _, file := range files {
		manifest.Entries = append(manifest.Entries, policy.Entry{Path: file, Content: &file})
	}
	if len(files) > 0 {
		options.Manifest = must(json.Marshal(manifest))
	}
	must(f.Sandboxes.Create(f.t.Context(), tenant, client.OpenRequest{Sandbox: name, Options: options}, ""))
}

func (f *fixture) acquire(name string) *snapshot.History {
	r := parse(name)
	return must(f.Library.Acquire(snapshot.Name{Tenant: tenant, Kind: snapshot.Kind(r.Kind), Name: r.Name}))
}

// write takes the path of a file in a sandbox's own route, or in the root of a drive or of memories.
func (f *fixture) write(name, path, content string) {
	h, slash := f.acquire(name), strings.LastIndex(path, "/")
	defer h.Release()
	check(fill.Content(h.Volume(path[:max(slash, 1)]), path[slash+1:], []byte(content), 0o644))
}

func (f *fixture) read(name, path string) string {
	content, done, err := f.Sandboxes.ReadFile(tenant, parse(name), path)
	check(err)
	defer done()
	return string(must(io.ReadAll(content)))
}

// snapshot labels an automatic snapshot, and returns its ref.
func (f *fixture) snapshot(name, label string) string {
	return must(f.Sandboxes.Snapshot(tenant, parse(name), client.SnapshotRequest{Labels: map[string]string{"step": label}}, sandbox.Limits{})).Ref
}

func (f *fixture) nameSnapshot(name, as string) {
	must(f.Sandboxes.Snapshot(tenant, parse(name), client.SnapshotRequest{Name: as}, sandbox.Limits{}))
}

// edit writes each label to /workspace/file and snapshots that. It returns the last ref.
func (f *fixture) edit(name string, labels ...string) (last string) {
	for _, label := range labels {
		f.write(name, "/workspace/file", label)
		last = f.snapshot(name, label)
	}
	return last
}

func (f *fixture) fork(from, name string) {
	must(f.Sandboxes.Fork(tenant, parse(from), client.ForkRequest{Name: name}, sandbox.Limits{}))
}

func (f *fixture) merge(source, target string, req client.MergeRequest) (client.Merged, error) {
	return f.Sandboxes.Merge(tenant, parse(source), parse(target), ref.Ref{}, req, sandbox.Limits{})
}

// wantLog takes the names and labels of the snapshots that have one, oldest first.
func (f *fixture) wantLog(name string, want ...string) {
	f.t.Helper()
	var got []string
	for _, s := range slices.Backward(must(f.Sandboxes.Log(tenant, parse(name), client.LogRequest{}))) {
		if called := s.Name + s.Labels["step"]; called != "" {
			got = append(got, called)
		}
	}
	wantEqual(f.t, "the snapshots of "+name, got, want)
}

func (f *fixture) wantSandboxes(want ...string) {
	f.t.Helper()
	var got []string
	for _, info := range must(f.Library.List(tenant)) {
		if info.Name.Kind == snapshot.Sandbox {
			got = append(got, info.Name.Name)
		}
	}
	wantEqual(f.t, "the sandboxes", slices.Sorted(slices.Values(got)), want)
}
