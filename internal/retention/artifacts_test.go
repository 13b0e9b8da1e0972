package retention

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
)

func (f *fixture) save(sandbox, name, content string) client.Artifact {
	return must(f.Artifacts.Save(f.t.Context(), caller, parse(sandbox), client.SaveRequest{Name: name, Content: strings.NewReader(content)}))
}

func (f *fixture) approve(a client.Artifact) {
	must(f.Artifacts.Approve(f.t.Context(), caller, client.ArtifactRef{ID: a.ID}))
}

func (f *fixture) content(want client.ArtifactRef) string {
	file := must(f.Artifacts.Open(f.t.Context(), caller, want))
	return string(must(io.ReadAll(file.Content)))
}

func (f *fixture) wantVersions(sandbox, name string, want ...int) {
	f.t.Helper()
	var got []int
	for _, a := range must(f.Artifacts.Versions(f.t.Context(), caller, client.ArtifactRef{Sandbox: sandbox, Name: name})) {
		got = append(got, a.Version)
	}
	wantEqual(f.t, "the versions of "+name, slices.Sorted(slices.Values(got)), want)
}

func TestVersionsExpireUnlessApproved(t *testing.T) {
	f := newFixture(t, "[retention.artifacts]\nkeep_last = 2\nexpire_after = \"10d\"\n")
	f.create("demo", client.Options{})
	for _, name := range []string{"report", "user:profile"} {
		f.save("demo", name, "draft")
		f.approve(f.save("demo", name, "approved"))
		for range 3 {
			f.save("demo", name, "later")
		}
	}
	for _, stage := range []struct {
		after time.Duration
		left  []int
	}{{0, []int{1, 2, 3, 4, 5}}, {2 * day, []int{2, 4, 5}}, {7 * day, []int{2, 4, 5}}, {2 * day, []int{2}}, {1000 * day, []int{2}}} {
		f.wait(stage.after)
		f.apply()
		f.wantVersions("demo", "report", stage.left...)
		f.wantVersions("demo", "user:profile", stage.left...)
	}
	must(f.free(t.Context(), defaultCollection))
	wantEqual(t, "the content", f.content(client.ArtifactRef{Sandbox: "demo", Name: "report"}), "approved")
	wantEqual(t, "the next number", f.save("demo", "report", "new").Version, 6)
}

func TestTheLastVersionFreesTheNameOfARemovedSandbox(t *testing.T) {
	f := newFixture(t, "[retention.artifacts]\nexpire_after = \"10d\"\n")
	f.create("demo", client.Options{})
	f.save("demo", "report", "draft")
	check(f.Sandboxes.Remove(tenant, parse("demo")))
	f.apply()
	f.wait(11 * day)
	f.apply()
	f.create("demo", client.Options{})
}

func TestVersionsThatChangeDuringAPassStay(t *testing.T) {
	f := newFixture(t, "")
	f.create("demo", client.Options{})
	approved, outdated := f.save("demo", "approved", "1"), f.save("demo", "outdated", "1")
	var due []artifact.Expiry
	for _, series := range must(artifact.AllSeries(f.Library.FindLedger(tenant, "default"))) {
		due = append(due, artifact.Expiry{Series: series, IDs: map[string]bool{approved.ID: true, outdated.ID: true}})
	}
	f.approve(approved)
	f.save("demo", "outdated", "2")
	check(f.Artifacts.Expire(t.Context(), tenant, due, func(_ *artifact.Series, gone []int) { t.Errorf("versions %v went", gone) }))
	f.wantVersions("demo", "approved", 1)
	f.wantVersions("demo", "outdated", 1, 2)
}
