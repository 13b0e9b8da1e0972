package clustertest

import (
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/snapshot"
)

func TestCheckLooksInTheBucketAndTellsAnOutageFromDamage(t *testing.T) {
	w, a, b := twoHosts(t)
	a.edit(demo, "file", strings.Repeat("unsent ", 1000))
	wantText(t, b.read(demo, "file"), "first")
	inspect := func(h *host, options snapshot.CheckOptions) (snapshot.Checked, error) {
		h.library.Ask()
		return h.library.Check(t.Context(), options)
	}
	for _, h := range []*host{a, b} {
		for _, options := range []snapshot.CheckOptions{{}, {ReadData: true, Repair: true}} {
			if checked := must(inspect(h, options)); len(checked.Problems) > 0 || checked.Histories < 2 {
				t.Fatalf("a sound home: %+v", checked)
			}
		}
	}
	check(a.sync())
	b.set(func(name string) fate {
		if strings.HasPrefix(name, "packs/") {
			return fails
		}
		return passes
	})
	wantKind(t, second(inspect(b, snapshot.CheckOptions{})), fault.Unreachable, "503")
	b.set(nil)

	for _, pack := range must(w.bucket.List(t.Context(), "packs/", "", objects.MaxPage)) {
		check(w.bucket.Delete(t.Context(), pack.Name))
	}
	checked := must(inspect(a, snapshot.CheckOptions{}))
	if len(checked.Problems) == 0 || !strings.HasPrefix(checked.Problems[0].File, w.bucket.URL("packs")) {
		t.Fatalf("the cache hid that the bucket has lost its packs: %+v", checked)
	}
}
