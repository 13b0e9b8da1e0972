package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/loamfs/loam/client"
)

func opStates(ops []client.Op) (states []string) {
	for _, op := range ops {
		states = append(states, fmt.Sprintf("%s %s", op.Key, op.State))
	}
	return states
}

func TestOneOfEightForksBeginsAnOperation(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	m.loam("snapshot", "demo", "before")
	forks := ask[client.Forked](m, "fork", "demo", "try", "--count", "8").Names
	for _, fork := range forks {
		m.loam("snapshot", fork, "before")
	}
	beginAll := func(key string) []string {
		answers := make([]string, len(forks))
		var racing sync.WaitGroup
		for i, fork := range forks {
			racing.Go(func() { answers[i] = m.try("op", "begin", fork, key).stdout })
		}
		racing.Wait()
		slices.Sort(answers)
		return answers
	}
	pending := slices.Repeat([]string{"pending\n"}, len(forks))
	for _, key := range []string{"email", "charge"} {
		wantEqual(t, "answers for "+key, beginAll(key), append([]string{"new\n"}, pending[1:]...))
	}
	for _, fork := range forks {
		m.loam("restore", fork+"@before")
	}
	wantEqual(t, "answers after a restore", beginAll("email"), pending)

	m.loam("op", "commit", "demo", "email", "--result", `{"id": 7}`)
	m.loam("op", "fail", forks[0], "charge")
	m.loam("fork", "demo@before", "late")
	for _, gone := range append(forks, "demo") {
		m.loam("rm", gone)
	}
	m.loam("gc", "--grace", "0s")
	m.crash()
	check(t, os.RemoveAll(filepath.Join(m.home, "index")))
	m.start()
	again := ask[client.Op](m, "op", "begin", "late", "email")
	wantEqual(t, "the result", []any{again.State, decode[map[string]int](t, string(again.Result))["id"]}, []any{client.OpCommitted, 7})
	wantEqual(t, "a failed one", m.loam("op", "begin", "late", "charge"), "failed\n")
	wantEqual(t, "the ledger", opStates(ask[[]client.Op](m, "op", "list", "late")), []string{"email committed", "charge failed"})
	m.refuses(exitConflict, "op", "commit", "late", "charge")
	m.refuses(exitNotFound, "op", "list", "late", "refund")
	m.refuses(exitUsage, "op", "commit", "late", "email", "--result", "sent")
	m.refuses(exitUsage, "op", "begin", "late", "\xff")

	m.loam("create", "job-1", "--from", "late")
	m.loam("create", "job-2", "--from", "late")
	m.loam("fork", "late", "bobs", "--user", "bob")
	for _, stranger := range []string{"job-1", "job-2", "bobs"} {
		wantEqual(t, "the answer for "+stranger, m.loam("op", "begin", stranger, "email"), "new\n")
	}
	m.loam("check")
}

func TestMountReportsTheArtifactsThatARestoreLeftUnsettled(t *testing.T) {
	m := startMachine(t)
	unsettled := func(want ...string) {
		t.Helper()
		wantEqual(t, "unsettled", m.unsettled("demo"), want)
	}
	unsettled()
	dir := m.mount("demo")
	writeFile(t, dir+"/outputs/draft.md", "draft")
	m.loam("turn", "demo")
	unsettled()
	m.say("demo", said("made the draft"))
	unsettled()

	writeFile(t, dir+"/outputs/report.md", "report")
	m.loam("promote", "demo", "/outputs/report.md")
	m.say("demo", said("sent the report"))
	unsettled()
	m.loam("restore", "demo@turn")
	unsettled("report.md@1")

	// The transcript's position alone cannot tell that this turn is undone.
	writeFile(t, dir+"/outputs/draft.md", "spoilt")
	m.loam("turn", "demo")
	m.loam("restore", "demo@turn~1")
	unsettled("draft.md@2", "report.md@1")
}

func TestABeginKilledAtEveryStepIsNewOnce(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	var kept, absent int
	for step, reached := 1, true; reached; step++ {
		req := client.OpRequest{Sandbox: "demo", Key: fmt.Sprint("email-", step)}
		keyed := client.WithIdempotencyKey(m.ctx, req.Key)
		var failure error
		reached = m.killAtStep(step, nil, func() { _, failure = m.api().BeginOp(keyed, req) })
		m.eventually("a worker answers", m.answers)
		if m.try("op", "list", "demo", req.Key).code == 0 {
			kept++
		} else if absent++; failure == nil {
			t.Fatalf("step %d: a begin that was acknowledged is gone", step)
		}
		retried, err := m.api().BeginOp(keyed, req)
		check(t, err)
		wantEqual(t, fmt.Sprint("the retry and a rival after step ", step), []string{string(retried.State), m.loam("op", "begin", "demo", req.Key)}, []string{"new", "pending\n"})
	}
	if kept < 2 || absent < 1 {
		t.Errorf("%d kills left no operation, and %d left it: too few on one side", absent, kept)
	}
}
