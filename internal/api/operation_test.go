package api

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

var operationRows = map[string]row{
	"begin-op":  {true, []string{`/v1/ops/begin {"sandbox":"$REF","key":"another"}`}},
	"commit-op": {true, []string{`/v1/ops/commit {"sandbox":"$REF","key":"commits"}`}},
	"fail-op":   {true, []string{`/v1/ops/fail {"sandbox":"$REF","key":"fails"}`}},
	"list-ops":  {true, []string{`/v1/ops?sandbox=$REF`}},
}

func TestOnlyTheWinnersRetryIsToldNewAgain(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	f.create("mine", client.Options{})
	email := client.OpRequest{Sandbox: "mine", Key: "email"}
	begin := func(key string, want client.OpState) {
		t.Helper()
		if got := must(f.host.BeginOp(client.WithIdempotencyKey(ctx, key), email)).State; got != want {
			t.Errorf("the request %q got %s, want %s", key, got, want)
		}
	}
	begin("winner", client.OpNew)
	begin("loser", client.OpPending)
	begin("loser", client.OpPending)
	begin("winner", client.OpNew)
	wantCode(t, client.Conflict, second(f.host.BeginOp(client.WithIdempotencyKey(ctx, "winner"), client.OpRequest{Sandbox: "mine", Key: "other"})))
	must(f.host.CommitOp(ctx, client.OpOutcome{OpRequest: email}))
	begin("winner", client.OpCommitted)

	// A new sandbox under the name is another lineage, and another caller has begun its operation.
	must(f.host.Remove(ctx, client.RemoveRequest{Ref: "mine"}))
	f.create("mine", client.Options{})
	begin("newcomer", client.OpNew)
	begin("winner", client.OpPending)
}

func TestAnOutcomeIsFinal(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	f.create("mine", client.Options{})
	email := client.OpRequest{Sandbox: "mine", Key: "email"}
	with := func(result string) client.OpOutcome {
		return client.OpOutcome{OpRequest: email, Result: json.RawMessage(result)}
	}
	const result = `{"id":12345678901234567891,"to":"<a>"}`
	wantCode(t, client.NotFound, second(f.host.CommitOp(ctx, with(result))))
	must(f.host.BeginOp(ctx, email))
	wantCode(t, client.Refused, second(f.host.CommitOp(ctx, with(`"`+strings.Repeat("x", 64<<10)+`"`))))
	for _, same := range []string{result, `{"to": "<a>", "id": 12345678901234567891}`, ""} {
		if got := must(f.host.CommitOp(ctx, with(same))); got.State != client.OpCommitted || string(got.Result) != result {
			t.Errorf("committing %s gave %+v", same, got)
		}
	}
	wantCode(t, client.Conflict, second(f.host.CommitOp(ctx, with(`{"id":12345678901234567892,"to":"<a>"}`))))
	wantCode(t, client.Conflict, second(f.host.FailOp(ctx, with(""))))
	for _, bad := range []client.OpRequest{{Sandbox: "mine"}, {Sandbox: "mine", Key: "a\nb"}, {Sandbox: "mine", Key: strings.Repeat("k", 1025)}, {Sandbox: "mine@latest", Key: "k"}} {
		wantCode(t, client.Usage, second(f.host.BeginOp(ctx, bad)))
	}
}
