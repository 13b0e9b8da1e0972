package retention

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
)

// Two stores go through one random history, and one of them forgets all that it may after every step.
func TestRetentionChangesTheOutcomeOfNoMerge(t *testing.T) {
	seeds, steps := 4, 80
	if os.Getenv("LOAM_SOAK") == "1" {
		seeds = 100
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			whole, pruned := newHistorian(t, seed), newHistorian(t, seed)
			expired := 0
			for step := range steps {
				want, got := whole.step(step), pruned.step(step)
				t.Log(want)
				wantEqual(t, "the outcome", got, want)
				expired += len(must(pruned.Apply(t.Context(), pruned.now(), false)).Expired)
			}
			wantEqual(t, "something expired", expired > 0, true)
			wantEqual(t, "what another pass finds", pruned.apply().Expired, nil)
		})
	}
}

// A historian takes the steps that its seed gives.
type historian struct {
	*fixture
	random    *rand.Rand
	sandboxes []string
	named     []string
}

var historyFiles = []string{"/workspace/a", "/workspace/b", "/workspace/c", "/workspace/d"}

func newHistorian(t *testing.T, seed uint64) *historian {
	h := &historian{fixture: newFixture(t, "[retention]\nkeep_within = \"1ns\"\nexpire_after = \"1ns\"\n"), random: rand.New(rand.NewPCG(seed, 1)), sandboxes: []string{"s"}}
	h.create("s", client.Options{}, historyFiles...)
	return h
}

func (h *historian) oneOf(list []string) string { return list[h.random.IntN(len(list))] }

// step says what it did, and what came of it.
func (h *historian) step(number int) (did string) {
	name, fresh := h.oneOf(h.sandboxes), fmt.Sprint("n", number)
	source := h.oneOf(slices.Concat(h.sandboxes, h.sandboxes, h.named))
	switch kind := h.random.IntN(12); {
	case kind < 2 && len(h.sandboxes) < 4:
		h.fork(source, fresh)
		h.sandboxes, did = append(h.sandboxes, fresh), "fork "+source+" "+fresh
	case kind == 2:
		h.nameSnapshot(name, fresh)
		h.named, did = append(h.named, name+"@"+fresh), "snapshot "+fresh
	case kind == 3 && len(h.named) > 0:
		target := parse(h.oneOf(h.named))
		must(h.Sandboxes.Restore(tenant, target, ref.Ref{}, client.RestoreRequest{}, sandbox.Limits{}))
		name, did = target.Name, "restore "+target.String()
	case kind >= 4 && kind < 8 && source != name:
		req := client.MergeRequest{Prefer: "source"}
		if kind == 4 {
			req.Paths = []string{h.oneOf(historyFiles)}
		}
		merged, err := h.merge(source, name, req)
		did = fmt.Sprint("merge ", source, req.Paths, len(merged.Details), fault.KindOf(err))
	default:
		h.write(name, h.oneOf(historyFiles), fresh)
		if did = "write"; h.random.IntN(2) == 0 {
			h.snapshot(name, fresh)
		}
	}
	did += " leaves " + name
	for _, file := range historyFiles {
		did += " " + h.read(name, file)
	}
	return did
}

func TestTwoSandboxesThatTakeTurnsKeepFewBases(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("a", client.Options{})
	f.fork("a", "b")
	for round := range 10 {
		for _, pair := range [][2]string{{"a", "b"}, {"b", "a"}} {
			f.write(pair[0], "/workspace/file", fmt.Sprint(pair[0], round))
			wantEqual(t, "conflicts", must(f.merge(pair[0], pair[1], client.MergeRequest{})).Conflicts, nil)
			f.apply()
		}
	}
	if left := len(must(f.Sandboxes.Log(tenant, parse("a"), client.LogRequest{}))); left > 5 {
		t.Errorf("%d snapshots are left", left)
	}
}

func TestWhereARestoreWentBackToStaysWhileAForkGoesOnFromThere(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{})
	first := f.edit("demo", "1")
	f.fork(f.edit("demo", "2"), "side")
	must(f.Sandboxes.Restore(tenant, parse(first), ref.Ref{}, client.RestoreRequest{}, sandbox.Limits{}))
	f.snapshot("demo", "3")
	f.apply()
	f.wantLog("demo", "1", "2", "3")
	check(f.Sandboxes.Remove(tenant, parse("side")))
	f.apply()
	f.wantLog("demo", "3")
}

func TestASnapshotThatWasMergedInPartStays(t *testing.T) {
	f := newFixture(t, onlyTheLast)
	f.create("demo", client.Options{})
	f.fork("demo", "side")
	f.write("side", "/workspace/left-behind", "1")
	f.edit("side", "1")
	must(f.merge("side", "demo", client.MergeRequest{Selection: client.Selection{Paths: []string{"/workspace/file"}}}))
	f.edit("side", "2")
	f.apply()
	wantEqual(t, "conflicts", must(f.merge("side", "demo", client.MergeRequest{})).Conflicts, nil)
	wantEqual(t, "the file", f.read("demo", "/workspace/file"), "2")
}
