package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
)

func recorded(t *testing.T, c *client.Client, filter client.AuditFilter) (records []client.AuditRecord) {
	t.Helper()
	for record, err := range c.Audit(t.Context(), filter) {
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

func summary(r client.AuditRecord) string {
	words := []string{r.Action, r.Outcome, string(r.Via), r.User, r.Ref, r.Name}
	for _, other := range r.Others {
		words = append(words, "+"+other.User, other.Ref)
	}
	return strings.Join(strings.Fields(strings.Join(slices.Concat(words, r.Paths, r.Overrides), " ")), " ")
}

// wantRecords leaves out the daemon's own work.
func wantRecords(t *testing.T, records []client.AuditRecord, want ...string) {
	t.Helper()
	var got []string
	for _, r := range records {
		if r.Via != client.ViaDaemon {
			got = append(got, summary(r))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestEachChangeAndExportIsRecordedWithItsNamesAndNoContent(t *testing.T) {
	f := newFixture(t, nil)
	ctx := client.WithActor(t.Context(), "Zoë at 100%")
	f.create("demo", client.Options{User: "alice"}, file(report, canary))
	taken := must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo", Name: "v1", Labels: map[string]string{"k": canary}}))
	wantCode(t, client.Conflict, second(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo", Name: "v1"})))
	must(f.host.Fork(ctx, client.ForkRequest{Ref: "demo@v1", Name: "try", Count: 2, User: "bob"}))
	must(f.host.Restore(ctx, client.RestoreRequest{Ref: "demo@v1", Paths: []string{"/outputs"}}))
	must(f.host.Merge(ctx, client.MergeRequest{Source: "try-1", Target: "try-2", DryRun: true}))
	must(f.host.Merge(ctx, client.MergeRequest{Source: "try-1", Target: "try-2", Prefer: "source"}))
	made := must(f.host.Turn(ctx, client.TurnRequest{Sandbox: "demo", Claims: client.Claims{Meta: map[string]string{"k": canary}}})).Artifacts[0]
	must(text(f.host.ReadArtifact(ctx, client.ArtifactRef{ID: made.ID})))
	must(text(f.host.Export(ctx, client.ExportRequest{Ref: "demo@v1", Path: "/outputs"})))
	must(text(f.host.ReadFile(ctx, "demo", report)))
	must(f.host.AppendTranscript(ctx, "demo", "", strings.NewReader(`{"said":"`+canary+`"}`)))
	must(f.host.CreateDrive(ctx, client.DriveRequest{Name: "data"}))
	must(f.host.Remove(ctx, client.RemoveRequest{Ref: "demo", Artifacts: true}))
	wantCode(t, client.NotFound, second(f.host.Remove(ctx, client.RemoveRequest{Ref: "never"})))

	records := recorded(t, f.host, client.AuditFilter{})
	wantRecords(t, records,
		"create done host alice demo",
		"snapshot done host alice demo v1",
		"snapshot conflict host alice demo v1",
		"fork done host alice demo@v1 +bob try-1",
		"fork done host alice demo@v1 +bob try-2",
		"restore done host alice demo@v1 /outputs",
		"merge done host bob try-2 +bob try-1 prefer=source",
		"turn done host alice demo",
		"promote done host alice demo report /outputs/report",
		"get-artifact done host alice demo report",
		"export done host alice demo@v1 /outputs",
		"create-drive done host drive/data",
		"remove done host alice demo artifacts",
		"remove not_found host")
	if all := string(must(json.Marshal(records))); strings.Contains(all, canary) {
		t.Errorf("content is recorded: %s", all)
	}
	first := recorded(t, f.host, client.AuditFilter{Actions: []string{"snapshot"}, Sandbox: "demo"})[0]
	if first.Snapshot != taken.ID || first.Actor != "Zoë at 100%" || first.UID == nil || int(*first.UID) != os.Geteuid() {
		t.Errorf("got %+v", first)
	}
	wantRecords(t, recorded(t, f.host, client.AuditFilter{User: "bob", Sandbox: "try-1"}),
		"fork done host alice demo@v1 +bob try-1", "merge done host bob try-2 +bob try-1 prefer=source")

	other := client.New(f.socket, "other")
	must(other.Create(ctx, client.OpenRequest{Sandbox: "theirs"}))
	wantRecords(t, recorded(t, other, client.AuditFilter{}), "create done host default theirs")
	wantCode(t, client.Usage, second(f.host.Status(client.WithActor(ctx, "two\nlines"))))
}

func TestARemovedSandboxKeepsItsOwnerWhileItHasArtifacts(t *testing.T) {
	f := newFixture(t, nil)
	f.create("demo", client.Options{User: "alice"}, file(report, canary))
	must(f.host.Turn(t.Context(), client.TurnRequest{Sandbox: "demo"}))
	must(f.host.Remove(t.Context(), client.RemoveRequest{Ref: "demo"}))
	must(f.host.Remove(t.Context(), client.RemoveRequest{Ref: "demo", Artifacts: true}))
	if records := recorded(t, f.host, client.AuditFilter{User: "alice", Sandbox: "demo", Actions: []string{"remove"}}); len(records) != 2 {
		t.Errorf("got %+v", records)
	}
}

func TestEveryRefusalOfASandboxIsRecordedWithoutOthersNames(t *testing.T) {
	f := newFixture(t, allVerbs)
	f.create("mine", client.Options{User: "alice"})
	f.create("theirs", client.Options{User: "bob"})
	socket, methods := f.ownSocket("mine"), operations(f.server)
	for id, row := range isolationTable {
		before := f.server.Library.Audit().Last()
		if got := (aim{ref: "theirs", path: report, user: "bob", id: "0"}).request(methods[id], row.requests[0]).send(socket); got.status != http.StatusForbidden {
			continue
		}
		records := recorded(t, f.host, client.AuditFilter{User: "alice"})
		last := records[len(records)-1]
		if last.Number != before+1 || !strings.HasPrefix(summary(last), id+" refused sandbox alice mine") || last.Reason == "" ||
			strings.Contains(fmt.Sprint(last), "theirs") || strings.Contains(fmt.Sprint(last), "bob") {
			t.Errorf("%s: got %+v", id, last)
		}
	}
	if count := len(recorded(t, f.host, client.AuditFilter{User: "alice"})); count < len(isolationTable)*3/4 {
		t.Errorf("only %d refusals", count)
	}
}

func TestAFloodOfRefusalsIsCountedInFewRecords(t *testing.T) {
	const flood = 300
	f := newFixture(t, func(p *policy.Policy) { p.Socket.RequestsPerSecond = 1 })
	f.create("mine", client.Options{})
	socket := f.ownSocket("mine")
	for range flood {
		rawRequest{method: http.MethodGet, target: "/v1/status"}.send(socket)
	}
	records, counted := recorded(t, f.host, client.AuditFilter{Actions: []string{"status"}}), uint64(0)
	for _, r := range records {
		counted += max(r.Coalesced, 1)
	}
	if counted != flood || len(records) > flood/2 {
		t.Errorf("%d records stand for %d refusals", len(records), counted)
	}
}

func TestAnErasureKeepsWhoAskedUnlessThatNamesTheUser(t *testing.T) {
	f := newFixture(t, nil)
	for user, actor := range map[string]string{"alice": "ticket 7", "carol": "carol herself"} {
		ctx := client.WithActor(t.Context(), actor)
		must(f.host.Create(ctx, client.OpenRequest{Sandbox: user + "-chat", Options: client.Options{User: user}}))
		erased := must(f.host.Erase(ctx, client.EraseRequest{User: user, Yes: true}))
		wantCode(t, client.NotFound, second(f.host.Erase(ctx, client.EraseRequest{User: user, Yes: true})))
		wantCode(t, client.NotFound, second(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: user + "-chat"})))

		records := recorded(t, f.host, client.AuditFilter{Owner: erased.Owner})
		wantRecords(t, records, "create done host", "erase done host")
		if last := records[len(records)-1]; !last.Erased || (last.Actor == actor) != (user == "alice") {
			t.Errorf("got %+v", last)
		}
		if all := fmt.Sprint(recorded(t, f.host, client.AuditFilter{})); strings.Contains(all, user) {
			t.Errorf("%s is still named: %s", user, all)
		}
	}
}
