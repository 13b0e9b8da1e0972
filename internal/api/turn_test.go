package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
)

func outputs(count int) (entries []policy.Entry) {
	for i := range count {
		entries = append(entries, file(fmt.Sprintf("/outputs/%03d", i), fmt.Sprint(i)))
	}
	return entries
}

func TestATurnFromInsideStopsAtTheCapAndCountsTheRest(t *testing.T) {
	f := newFixture(t, func(p *policy.Policy) { p.Socket.MaxArtifacts = 70 })
	f.create("mine", client.Options{}, outputs(175)...)
	turn := must(client.New(f.ownSocket("mine"), "").Turn(t.Context(), client.TurnRequest{Sandbox: client.Self}))
	if len(turn.Artifacts) != 70 || len(turn.Refused) != 100 || turn.MoreRefused != 5 || !strings.Contains(turn.Refused[0].Reason, "max_artifacts") {
		t.Errorf("got %d artifacts, and %d and %d refusals", len(turn.Artifacts), len(turn.Refused), turn.MoreRefused)
	}
	if turn = must(f.host.Turn(t.Context(), client.TurnRequest{Sandbox: "mine"})); len(turn.Artifacts) != 105 {
		t.Errorf("the host's turn promoted %d", len(turn.Artifacts))
	}
}

func TestTheLargestClaimsFitInARecord(t *testing.T) {
	f := newFixture(t, nil)
	f.create("mine", client.Options{}, outputs(1)...)
	claims := client.Claims{Meta: map[string]string{}, Tools: map[string]string{}}
	for i := range 62 {
		claims.Meta[fmt.Sprint(i)], claims.Tools[fmt.Sprint(i)] = strings.Repeat("m", 1024), strings.Repeat("t", 1024)
	}
	turn := must(f.host.Turn(t.Context(), client.TurnRequest{Sandbox: "mine", Claims: claims}))
	if got := must(f.host.ShowArtifact(t.Context(), client.ArtifactRef{ID: turn.Artifacts[0].ID})); !cmp.Equal(got.Provenance.Claimed.Claims, claims) {
		t.Error("the claims changed")
	}
	claims.Meta["0"] = strings.Repeat("<", 1024) // JSON spends six bytes on each.
	wantCode(t, client.Usage, second(f.host.Turn(t.Context(), client.TurnRequest{Sandbox: "mine", Claims: claims})))
}

func TestARepeatedArtifactRequestHasItsFirstOutcome(t *testing.T) {
	f := newFixture(t, nil)
	f.create("mine", client.Options{}, outputs(1)...)
	twice := func(key string, send func(context.Context) any) {
		ctx := client.WithIdempotencyKey(t.Context(), key)
		if first, again := send(ctx), send(ctx); !cmp.Equal(first, again) {
			t.Errorf("%s: %s", key, cmp.Diff(first, again))
		}
	}
	for _, scope := range []client.Scope{client.ScopeSandbox, client.ScopeTenant} {
		twice("promote "+string(scope), func(ctx context.Context) any {
			return must(f.host.Promote(ctx, client.PromoteRequest{Sandbox: "mine", Path: "/outputs/000", Scope: scope}))
		})
	}
	one := client.ArtifactRef{Sandbox: "mine", Name: "000"}
	twice("save", func(ctx context.Context) any {
		return must(f.host.SaveArtifact(ctx, client.SaveRequest{Sandbox: "mine", Name: "000", Content: strings.NewReader("other")}))
	})
	twice("turn", func(ctx context.Context) any { return must(f.host.Turn(ctx, client.TurnRequest{Sandbox: "mine"})) })
	twice("approve", func(ctx context.Context) any { return must(f.host.ApproveArtifact(ctx, one)) })
	twice("remove a snapshot", func(ctx context.Context) any {
		return must(f.host.Remove(ctx, client.RemoveRequest{Ref: "mine@latest"}))
	})
	twice("remove the sandbox", func(ctx context.Context) any { return must(f.host.Remove(ctx, client.RemoveRequest{Ref: "mine"})) })
	twice("remove the artifact", func(ctx context.Context) any {
		removed := must(f.host.RemoveArtifact(ctx, one))
		if len(removed.Versions) != 3 {
			t.Errorf("got %+v", removed)
		}
		return removed
	})
}

func TestAStreamThatBreaksKeepsNothingAndBlamesNoDaemon(t *testing.T) {
	f, ctx, cause := newFixture(t, nil), t.Context(), errors.New("broken")
	f.create("mine", client.Options{})
	broken := func() io.Reader {
		return io.MultiReader(strings.NewReader(strings.Repeat("1\n", 20_000)), iotest.ErrReader(cause))
	}
	for _, err := range []error{
		second(f.host.SaveArtifact(ctx, client.SaveRequest{Sandbox: "mine", Name: "a", Content: broken()})),
		second(f.host.AppendTranscript(ctx, "mine", "", broken())),
	} {
		if !errors.Is(err, cause) {
			t.Errorf("got %v", err)
		}
	}
	saved := must(f.host.SaveArtifact(ctx, client.SaveRequest{Sandbox: "mine", Name: "a"}))
	if appended := must(f.host.AppendTranscript(ctx, "mine", "", strings.NewReader("1"))); saved.Version != 1 || appended.Entries != 1 {
		t.Errorf("next came %+v and %+v", saved, appended)
	}
}
