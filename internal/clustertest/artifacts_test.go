package clustertest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
)

func TestTurnsOfAnOutageArePromotedInOrder(t *testing.T) {
	_, a, b := twoHosts(t)
	caller, ctx := artifact.Caller{Tenant: tenant}, context.Background()
	s := must(a.enter(demo, false))
	s.volume = policy.Outputs
	a.set(always(fails))
	drafts := []string{"one", "three", "eleven"}
	for _, draft := range drafts {
		check(s.write("report", draft))
		a.library.Ask()
		wantKind(t, second(a.artifacts.Turn(ctx, caller, live("demo"), client.TurnRequest{})), fault.Unreachable, "will be promoted")
	}
	a.kill()
	a.set(nil)
	check(a.start())
	defer must(a.enter(demo, false)).close() // So that no other host can finish them.
	check(a.sync())
	b.library.Ask()
	versions := must(b.artifacts.Versions(ctx, caller, client.ArtifactRef{Sandbox: "demo", Name: "report"}))
	if !slices.EqualFunc(versions, drafts, func(a client.Artifact, draft string) bool { return a.Size == int64(len(draft)) }) {
		t.Fatalf("the versions are %+v", versions)
	}
}

func TestArtifactsAreListedInAnOutageAsLastSeen(t *testing.T) {
	_, a, b := twoHosts(t)
	caller, ctx := artifact.Caller{Tenant: tenant}, context.Background()
	s := must(a.enter(demo, false))
	s.volume = policy.Outputs
	check(s.write("report", "published"))
	must(a.artifacts.Turn(ctx, caller, live("demo"), client.TurnRequest{}))
	list := func(h *host) {
		t.Helper()
		h.library.Ask()
		if listed, err := h.artifacts.List(ctx, caller, client.ArtifactFilter{Sandbox: "demo"}); len(listed) != 1 || err != nil {
			t.Errorf("listed %+v: %v", listed, err)
		}
	}
	list(b)
	a.set(always(fails))
	b.set(always(fails))
	check(s.write("other", "queued"))
	wantKind(t, second(a.artifacts.Turn(ctx, caller, live("demo"), client.TurnRequest{})), fault.Unreachable, "will be promoted")
	list(a)
	list(b)
}

func TestAFencedHostPublishesNothingThoughItHasNothingUnsent(t *testing.T) {
	_, a, b := twoHosts(t)
	promote := func(h *host, scope client.Scope) (client.Artifact, error) {
		h.library.Ask()
		return h.artifacts.Promote(context.Background(), artifact.Caller{Tenant: tenant}, live("demo"), client.PromoteRequest{Path: "/workspace/file", Scope: scope})
	}
	for _, scope := range []client.Scope{client.ScopeSandbox, client.ScopeTenant} {
		loser := must(a.enter(demo, true))
		must(promote(a, scope))
		winner := must(b.enter(demo, true))
		wantKind(t, second(promote(a, scope)), fault.Conflict, "taken over")
		if made := must(promote(b, scope)); made.Version != 2 {
			t.Errorf("the winner made version %d", made.Version)
		}
		loser.close()
		winner.close()
		check(errors.Join(a.sync(), b.sync()))
	}
}

func TestAHolderGoesOnIfATakeoverOnlyLeftItsFence(t *testing.T) {
	_, a, b := twoHosts(t)
	defer must(a.enter(demo, false)).close()
	b.library.Ask()
	id := must(b.library.Stat(demo)).ID
	b.set(func(name string) fate {
		if strings.HasPrefix(name, "streams/"+string(id)+"/f") {
			return fails
		}
		return passes
	})
	wantKind(t, second(b.enter(demo, true)), fault.Unreachable, "503")
	save := func() error {
		a.library.Ask()
		return second(a.artifacts.Save(context.Background(), artifact.Caller{Tenant: tenant}, live("demo"), client.SaveRequest{Name: "report", Content: strings.NewReader("text")}))
	}
	wantKind(t, save(), fault.Conflict, "about to")
	check(save())
}
