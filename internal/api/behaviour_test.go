package api

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
)

func (f *fixture) wantFile(ref, path, want string) {
	f.t.Helper()
	if got, err := text(f.host.ReadFile(f.t.Context(), ref, path)); got != want || err != nil {
		f.t.Errorf("%s:%s holds %q, %v; want %q", ref, path, got, err, want)
	}
}

func TestLinksResolveAsInsideTheSandbox(t *testing.T) {
	f, links := newFixture(t, nil), t.TempDir()
	for name, target := range map[string]string{"absolute": "/outputs/a", "relative": "../outputs/a", "dir": "/outputs", "loop": "loop", "secret": "/secrets/key"} {
		if err := os.Symlink(target, filepath.Join(links, name)); err != nil {
			t.Fatal(err)
		}
	}
	f.create("demo", client.Options{}, file("/outputs/a", "A"), policy.Entry{Path: "/workspace", Dir: links})
	for _, path := range []string{"/workspace/absolute", "relative", "dir/a", "dir/../outputs//./a"} {
		f.wantFile("demo", path, "A")
	}
	for path, code := range map[string]client.Code{"loop": client.Usage, "dir": client.Usage, "secret": client.Refused, "absolute/x": client.NotFound, strings.Repeat("n", 300): client.NotFound} {
		wantCode(t, code, second(f.host.ReadFile(t.Context(), "demo", path)))
	}
	wantCode(t, client.Refused, second(f.host.Promote(t.Context(), client.PromoteRequest{Sandbox: "demo", Path: "absolute"})))
}

func TestAUserMayHaveAnAtSign(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	f.create("short", client.Options{User: "ann"})
	f.create("long", client.Options{User: "ann@example.org"})
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "memories/ann@example.org", Name: "v1"}))
	must(f.host.Restore(ctx, client.RestoreRequest{Ref: must(f.host.Restore(ctx, client.RestoreRequest{Ref: "memories/ann@example.org@v1"})).Undo}))
	if log := must(f.host.Log(ctx, client.LogRequest{Ref: "memories/ann"})); len(log) != 0 {
		t.Errorf("the other user got %v", log)
	}
}

func TestIfChangedStillMakesANameOrALabel(t *testing.T) {
	f, ctx, labels := newFixture(t, nil), t.Context(), map[string]string{"a": "b"}
	f.create("demo", client.Options{})
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo"}))
	for _, req := range []client.SnapshotRequest{{Name: "v1"}, {Labels: labels}, {}} {
		req.Ref, req.IfChanged = "demo", true
		must(f.host.Snapshot(ctx, req))
	}
	if log := must(f.host.Log(ctx, client.LogRequest{Ref: "demo"})); len(log) != 3 || log[0].Labels["a"] != "b" || log[1].Name != "v1" {
		t.Errorf("the log has %+v", log)
	}
}

func TestAMissingSourceIsNotFound(t *testing.T) {
	f, absent := newFixture(t, nil), filepath.Join(t.TempDir(), "absent")
	for _, entry := range []policy.Entry{{File: absent}, {Dir: absent}, {Tar: absent}} {
		entry.Path = "/workspace/a"
		wantCode(t, client.NotFound, second(f.host.Create(t.Context(), client.OpenRequest{Sandbox: "demo", Options: client.Options{Manifest: manifestOf(entry)}})))
	}
}

func TestRacingForksTakeDistinctFreeNames(t *testing.T) {
	f := newFixture(t, nil)
	f.create("demo", client.Options{})
	f.create("try-2", client.Options{})
	results := make([][]string, 4)
	var racers sync.WaitGroup
	for i := range results {
		racers.Go(func() {
			results[i] = must(f.host.Fork(t.Context(), client.ForkRequest{Ref: "demo", Name: "try", Count: 2})).Names
		})
	}
	racers.Wait()
	got := slices.Sorted(slices.Values(slices.Concat(results...)))
	if want := strings.Fields("try-1 try-3 try-4 try-5 try-6 try-7 try-8 try-9"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEverySnapshotOfASandboxForksWithItsDrive(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	f.create("source", client.Options{}, file("/workspace/set/a", "A"))
	must(f.host.CreateDrive(ctx, client.DriveRequest{Name: "data", From: "source:/workspace/set", User: "alice"}))
	attach := []client.Drive{{Name: "data", Path: "/data"}}
	wantCode(t, client.Refused, second(f.host.Create(ctx, client.OpenRequest{Sandbox: "bobs", Options: client.Options{User: "bob", Drives: attach}})))
	f.create("demo", client.Options{User: "alice", Drives: attach})
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo", Name: "v1"}))
	must(f.host.Fork(ctx, client.ForkRequest{Ref: must(f.host.Restore(ctx, client.RestoreRequest{Ref: "demo@v1"})).Undo, Name: "given", User: "bob"}))
	must(f.host.Remove(ctx, client.RemoveRequest{Ref: "demo"}))
	must(f.host.Remove(ctx, client.RemoveRequest{Ref: "drive/data"}))
	f.wantFile("given", "/data/a", "A")
	if bobs := must(f.host.List(ctx, client.ListRequest{User: "bob"})); len(bobs) != 2 || bobs[1].Ref != "drive/data.given" {
		t.Errorf("bob has %v", bobs)
	}
}

func TestArtifactsOutliveTheirSandboxAndReserveItsName(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	content := strings.Repeat("0123456789", downloadBlock/4)
	source := filepath.Join(t.TempDir(), "big")
	if err := os.WriteFile(source, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	f.create("demo", client.Options{User: "alice"}, policy.Entry{Path: "/outputs/sub/a.txt", File: source}, file("/workspace/empty", ""))
	first := must(f.host.Promote(ctx, client.PromoteRequest{Sandbox: "demo", Path: "/outputs/sub/a.txt"}))
	if first.Name != "sub/a.txt" || first.Version != 1 || first.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(content))) {
		t.Errorf("got %+v", first)
	}
	must(f.host.Promote(ctx, client.PromoteRequest{Sandbox: "demo", Path: "empty", Name: first.Name}))
	must(f.host.Remove(ctx, client.RemoveRequest{Ref: "demo"}))
	for ref, want := range map[client.ArtifactRef]string{{ID: first.ID}: content, {Sandbox: "demo", Name: first.Name, Version: 1}: content, {Sandbox: "demo", Name: first.Name}: ""} {
		if got := must(text(f.host.ReadArtifact(ctx, ref))); got != want {
			t.Errorf("%+v has %d bytes, want %d", ref, len(got), len(want))
		}
	}
	wantCode(t, client.Conflict, second(f.host.Create(ctx, client.OpenRequest{Sandbox: "demo"})))
	if removed := must(f.host.Remove(ctx, client.RemoveRequest{Ref: "demo", Artifacts: true})); removed.Artifacts != 2 {
		t.Errorf("got %+v", removed)
	}
	f.create("demo", client.Options{User: "alice"})
	if left := must(f.host.ListArtifacts(ctx, client.ArtifactFilter{Sandbox: "demo"})); len(left) > 0 {
		t.Errorf("the new sandbox has %v", left)
	}
	wantCode(t, client.NotFound, second(f.host.ReadArtifact(ctx, client.ArtifactRef{ID: first.ID})))
}

// damagedAfter reads as zeros up to its value, and fails from there on.
type damagedAfter int64

func (d damagedAfter) ReadAt(p []byte, at int64) (int, error) {
	if at+int64(len(p)) > int64(d) {
		return 0, fault.Damaged.Errorf("a chunk is damaged")
	}
	clear(p)
	return len(p), nil
}

func TestADownloadThatFailsMidwayGivesItsError(t *testing.T) {
	f := newFixture(t, nil)
	socket, listener := f.listen()
	f.server.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d := download{content: io.NewSectionReader(damagedAfter(2*downloadBlock+5), 0, 4*downloadBlock)}
		_, _ = fmt.Sscan(r.FormValue("offset"), &d.offset) // The first request has none.
		d.send(w, replyTo)
	}))
	got, err := text(client.New(socket, "").ReadFile(t.Context(), "demo", "/workspace/a"))
	if len(got) != 2*downloadBlock || !errors.Is(err, client.Damaged) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}
