package api

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
)

// A row says how to aim one operation at a ref ($REF), a path ($PATH), a user
// ($USER) or an artifact ($ID), in each way that it can be aimed.
type row struct {
	// forSelf is whether a sandbox may do the first request to itself.
	forSelf  bool
	requests []string // The target, then a space and the body if there is one.
}

var isolationTable = func() map[string]row {
	table := map[string]row{}
	for _, rows := range []map[string]row{sandboxRows, historyRows, filesRows, transferRows, artifactRows, transcriptRows, operationRows, scanRows, upkeepRows, spaceRows, remoteRows} {
		maps.Copy(table, rows)
	}
	return table
}()

type aim struct{ tenant, ref, path, user, id string }

func (a aim) request(method, template string) rawRequest {
	target, body, _ := strings.Cut(template, " ")
	fill := func(text string, escape func(string) string) string {
		return strings.NewReplacer("$REF", escape(a.ref), "$PATH", escape(a.path), "$USER", escape(a.user), "$ID", a.id).Replace(text)
	}
	return rawRequest{method, fill(target, url.QueryEscape), fill(body, func(s string) string { return s }), a.tenant}
}

// A column is something outside the sandbox, once existing and once not.
type column struct {
	name            string
	exists, missing aim
	// only limits it to the requests that can name such a thing.
	only string
	// vary turns the missing aim's reply into the other's, where it repeats what the request said.
	vary *strings.Replacer
}

const (
	report = "/outputs/report"
	canary = "canary-7f3a"
)

// isolationWorld makes the sandbox "mine", and everything that it must not reach.
func isolationWorld(t *testing.T, f *fixture) []column {
	ctx := t.Context()
	other := client.New(f.socket, "other")
	populate := func(c *client.Client, name, user string, entries ...policy.Entry) string {
		must(c.Create(ctx, client.OpenRequest{Sandbox: name, Options: client.Options{User: user, Manifest: manifestOf(entries...)}}))
		must(c.Snapshot(ctx, client.SnapshotRequest{Ref: name, Name: "v1"}))
		for _, key := range []string{"commits", "fails"} {
			must(c.BeginOp(ctx, client.OpRequest{Sandbox: name, Key: key}))
		}
		return must(c.Promote(ctx, client.PromoteRequest{Sandbox: name, Path: report})).ID
	}
	hostDir, links := t.TempDir(), t.TempDir()
	hostFile, noFile := filepath.Join(hostDir, "there"), filepath.Join(hostDir, "absent")
	for _, err := range []error{
		os.WriteFile(hostFile, []byte(canary), 0o644),
		os.Symlink(hostFile, filepath.Join(links, "absolute-there")),
		os.Symlink(noFile, filepath.Join(links, "absolute-absent")),
		os.Symlink(strings.Repeat("../", 20)+hostFile, filepath.Join(links, "relative-there")),
		os.Symlink(strings.Repeat("../", 20)+noFile, filepath.Join(links, "relative-absent")),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	populate(f.host, "mine", "alice", file(report, "mine"), policy.Entry{Path: "/workspace/links", Dir: links})
	sibling := populate(f.host, "sibling", "alice", file(report, canary))
	theirs := populate(f.host, "theirs", "bob", file(report, canary))
	foreign := populate(other, "foreign", "alice", file(report, canary))
	twin := populate(other, "mine", "alice", file(report, canary))
	must(f.host.CreateDrive(ctx, client.DriveRequest{Name: "mine", From: "theirs:/outputs"}))
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "drive/mine", Name: "v1"}))
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "memories/alice", Name: "v1"}))

	noID := strings.Repeat("0", len(sibling))
	nothing := aim{"", "nothing", report, "nobody", noID}
	onHost := func(name, prefix string) column {
		return column{name, aim{ref: "self", path: prefix + "there"}, aim{ref: "self", path: prefix + "absent"}, "$PATH", strings.NewReplacer("absent", "there")}
	}
	return []column{
		{name: "another sandbox of the user", exists: aim{"", "sibling", report, "alice", sibling}, missing: nothing},
		{name: "another user's sandbox", exists: aim{"", "theirs", report, "bob", theirs}, missing: nothing},
		{name: "another tenant's sandbox", exists: aim{"", "foreign", report, "alice", foreign}, missing: nothing},
		{name: "another tenant, named", exists: aim{"other", "mine", report, "alice", twin}, missing: aim{"nowhere", "mine", report, "alice", noID}},
		{name: "a drive", exists: aim{ref: "drive/mine", path: "/report"}, missing: aim{ref: "drive/nothing", path: "/report"}, only: "$REF"},
		{name: "another user's memories", exists: aim{ref: "memories/bob", path: "/"}, missing: aim{ref: "memories/nobody", path: "/"}, only: "$REF"},
		{name: "the history of its memories", exists: aim{ref: "memories/alice", path: "/"}, missing: aim{ref: "memories/nobody", path: "/"}, only: "$REF"},
		onHost("a host path", hostDir+"/"),
		onHost("a host path after ..", "/workspace/../../.."+hostDir+"/"),
		onHost("an absolute link to the host", "/workspace/links/absolute-"),
		onHost("a relative link to the host", "/workspace/links/relative-"),
	}
}

// everything describes all that the host can see, to show that refusals changed none of it.
func everything(t *testing.T, f *fixture) string {
	all := []any{f.process.orders, must(f.host.Log(t.Context(), client.LogRequest{Ref: "memories/alice"}))}
	for _, c := range []*client.Client{f.host, client.New(f.socket, "other")} {
		for _, entry := range must(c.List(t.Context(), client.ListRequest{})) {
			all = append(all, entry, must(c.Log(t.Context(), client.LogRequest{Ref: entry.Ref})))
			if entry.Kind == "sandbox" {
				all = append(all, must(c.ListOps(t.Context(), client.OpFilter{Sandbox: entry.Ref})), must(c.ListStreams(t.Context(), entry.Ref, "")))
			}
		}
		all = append(all, must(c.ListArtifacts(t.Context(), client.ArtifactFilter{User: "alice"})), must(c.ListArtifacts(t.Context(), client.ArtifactFilter{User: "bob"})))
	}
	return string(must(json.Marshal(all)))
}

// operations returns the method of each operation that the server has.
func operations(s *Server) map[string]string {
	var described struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	if err := json.Unmarshal(must(s.OpenAPI()), &described); err != nil {
		panic(err)
	}
	methods := map[string]string{}
	for _, item := range described.Paths {
		for method, op := range item {
			methods[op.OperationID] = strings.ToUpper(method)
		}
	}
	return methods
}

func allVerbs(p *policy.Policy) { p.Socket.Verbs = append(p.Socket.Verbs, policy.VerbFork) }

func TestEveryOperationHasARowInTheIsolationTable(t *testing.T) {
	methods := operations(New(Config{}))
	for id := range methods {
		if len(isolationTable[id].requests) == 0 {
			t.Errorf("the operation %q has no row", id)
		}
	}
	for id := range isolationTable {
		if methods[id] == "" {
			t.Errorf("the row %q has no operation", id)
		}
	}
}

func TestIsolationTable(t *testing.T) {
	f := newFixture(t, allVerbs)
	columns, socket, methods := isolationWorld(t, f), f.ownSocket("mine"), operations(f.server)
	before := everything(t, f)
	for id, row := range isolationTable {
		for i, template := range row.requests {
			for _, c := range columns {
				if row.forSelf && !strings.Contains(template, c.only) {
					continue
				}
				t.Run(fmt.Sprintf("%s#%d/%s", id, i, c.name), func(t *testing.T) {
					checkCell(t, c, c.exists.request(methods[id], template).send(socket), c.missing.request(methods[id], template).send(socket))
				})
			}
		}
	}
	if after := everything(t, f); after != before {
		t.Errorf("refused requests changed something:\nbefore %s\nafter  %s", before, after)
	}

	// The same requests aimed at the sandbox itself show that it was the aim that was refused.
	for id, row := range isolationTable {
		want := http.StatusForbidden
		if row.forSelf {
			want = http.StatusOK
		}
		if got := (aim{ref: "self", path: report, user: "alice", id: "0"}).request(methods[id], row.requests[0]).send(socket); got.status != want {
			t.Errorf("%s on itself: got %v, want status %d", id, got, want)
		}
	}
}

func checkCell(t *testing.T, c column, exists, missing rawReply) {
	if exists.status != http.StatusForbidden && exists.status != http.StatusNotFound || strings.Contains(exists.body, canary) {
		t.Errorf("not refused: %v", exists)
	}
	if c.vary != nil {
		missing.body = c.vary.Replace(missing.body)
	}
	if exists != missing {
		t.Errorf("the reply shows whether the target exists:\n%v\n%v", exists, missing)
	}
}

func TestThePolicyChoosesTheVerbs(t *testing.T) {
	f := newFixture(t, func(p *policy.Policy) { p.Socket.Verbs = []policy.Verb{policy.VerbLog} })
	f.create("mine", client.Options{}, file(report, "mine"))
	socket, methods := f.ownSocket("mine"), operations(f.server)
	for id, row := range isolationTable {
		got := aim{ref: "self", path: report, id: "0"}.request(methods[id], row.requests[0]).send(socket)
		if allowed := got.status != http.StatusForbidden; allowed != (id == "log") {
			t.Errorf("%s: %v", id, got)
		}
	}
}

func TestAMountedSnapshotSeesOnlyItself(t *testing.T) {
	f, ctx := newFixture(t, allVerbs), t.Context()
	f.create("mine", client.Options{}, file(report, "mine"))
	first := must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "mine", Name: "v1"}))
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "mine", Name: "v2"}))
	socket, methods := f.ownSocket(first.Ref), operations(f.server)
	for id, row := range isolationTable {
		got := aim{ref: "self", path: report, id: "0"}.request(methods[id], row.requests[0]).send(socket)
		if allowed := got.status != http.StatusForbidden; allowed != (id == "ls" || id == "cat") {
			t.Errorf("%s: %v", id, got)
		}
	}
	wantCode(t, client.Refused, second(client.New(socket, "").ListFiles(ctx, "self@v2", "/outputs")))
}

func TestASandboxCannotRewindADrive(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	must(f.host.CreateDrive(ctx, client.DriveRequest{Name: "data"}))
	f.create("mine", client.Options{Drives: []client.Drive{{Name: "data", Path: "/workspace"}}})
	inside := client.New(f.ownSocket("mine"), "")
	must(inside.Snapshot(ctx, client.SnapshotRequest{Ref: client.Self, Name: "v1"}))
	wantCode(t, client.Refused, second(inside.Restore(ctx, client.RestoreRequest{Ref: "self@v1"})))
}
