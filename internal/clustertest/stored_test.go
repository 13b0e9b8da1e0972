package clustertest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/snapshot"
)

var storeBucket = flag.String("store-bucket", "", "write a bucket of today's format, with its key file, to this `directory`")

func worldIn(t *testing.T, dir string) *world {
	check(os.MkdirAll(filepath.Join(dir, "bucket"), 0o755))
	return &world{t: t, bucket: must(objects.OpenDirectory(filepath.Join(dir, "bucket"))), keyFile: filepath.Join(dir, "key")}
}

// fillBucket leaves a sandbox that is held, with enough segments that one repeats others, after a collection and the erasure of a name that is used again.
func fillBucket(w *world) {
	a := w.startHost()
	a.create("demo")
	a.edit(memories, "notes.md", "# Notes\n")
	a.giveAnn("erased")
	must(a.erase(eraseAnn))
	a.giveAnn("new")
	s := must(a.enter(demo, false))
	check(errors.Join(s.write("kept", bulk(0)[:4<<10]), s.write("dead", bulk(1)), s.Send(), s.write("dead", "")))
	for i := range 9 {
		check(s.write("file", fmt.Sprint(i)))
		must(s.Snapshot(snapshot.Request{Name: fmt.Sprint("v", i)}))
		check(s.Send())
	}
	must(a.artifacts.Promote(w.t.Context(), artifact.Caller{Tenant: tenant}, live("demo"), client.PromoteRequest{Path: "/workspace/file"}))
	must(a.collect(snapshot.CollectOptions{}))
	if forwards, _ := w.objects("moved/"); len(forwards) == 0 {
		w.t.Fatal("no blob moved")
	}
	check(a.sync())
}

func TestEveryStoredBucketStillOpens(t *testing.T) {
	if *storeBucket != "" {
		fillBucket(worldIn(t, *storeBucket))
	}
	for _, stored := range must(os.ReadDir("testdata")) {
		dir := t.TempDir()
		check(os.CopyFS(dir, os.DirFS(filepath.Join("testdata", stored.Name()))))
		h := worldIn(t, dir).startHost()
		wantText(t, h.read(demo, "file")+h.read(memories, "notes.md"), "8# Notes\n")
		wantText(t, h.read(demo, "kept"), bulk(0)[:4<<10])
		wantText(t, h.read(named("anns"), "file"), "new")
		s := must(h.enter(demo, true))
		wantText(t, must(contentOf(h.library.View(must(s.Resolve("v3")).Volumes[s.volume]), "file")), "3")
		s.close()
		versions := must(h.artifacts.Versions(t.Context(), artifact.Caller{Tenant: tenant}, client.ArtifactRef{Sandbox: "demo", Name: "file"}))
		checked := must(h.library.Check(t.Context(), snapshot.CheckOptions{ReadData: true}))
		if len(versions) != 1 || len(checked.Problems) > 0 {
			t.Errorf("%s: versions %+v, problems %+v", stored.Name(), versions, checked.Problems)
		}
	}
}
