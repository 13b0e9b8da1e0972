package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/client"
)

// versioned lists artifacts as NAME@VERSION.
func versioned(artifacts []client.Artifact) (names []string) {
	for _, a := range artifacts {
		names = append(names, fmt.Sprintf("%s@%d", a.Name, a.Version))
	}
	return names
}

func (m *machine) turns(sandbox string) (ids []string) {
	for _, snap := range ask[[]client.Snapshot](m, "log", sandbox) {
		if snap.Reason == "turn" {
			ids = append(ids, snap.ID)
		}
	}
	return ids
}

func TestTheTurnAfterAnUndoBringsTheGoodReportBack(t *testing.T) {
	for outputs, policy := range map[string]string{
		"/outputs":           "",
		"/workspace/outputs": "[[route]]\npath = \"/outputs\"\nbackend = \"none\"\n[[route]]\npath = \"/workspace/outputs\"\n",
	} {
		m := startWithPolicy(t, policy)
		dir := m.mount("demo") + outputs
		turn := func(want ...string) client.Turn {
			t.Helper()
			ended := ask[client.Turn](m, "turn", "demo", "--meta", "job=7")
			wantEqual(t, "promoted from "+outputs, versioned(ended.Artifacts), want)
			wantEqual(t, "refused", ended.Refused, nil)
			return ended
		}
		writeFile(t, dir+"/report.md", "good")
		writeFile(t, dir+"/data/table.csv", "a,b")
		first := turn("data/table.csv@1", "report.md@1")
		wantEqual(t, "metadata and snapshot", []string{first.Artifacts[0].Meta["job"], first.Artifacts[0].Snapshot}, []string{"7", first.Snapshot})
		wantEqual(t, "a turn with no change", turn().Snapshot, first.Snapshot)

		writeFile(t, dir+"/report.md", "evil")
		writeFile(t, dir+"/data/table.csv", "a,b")
		m.loam("snapshot", "demo")
		turn("report.md@2")
		m.loam("snapshot", "demo")
		wantEqual(t, "the last turn", m.loam("cat", "demo@turn:"+outputs+"/report.md"), "evil")
		m.refuses(exitNotFound, "restore", "demo@turn~2")
		m.loam("restore", "demo@turn~1")
		turn("report.md@3")
		wantEqual(t, "the report", m.loam("artifact", "get", "demo", "report.md"), "good")
		wantEqual(t, "turns", len(m.turns("demo")), 3)

		// A finished turn does not undo a removal. The next one sees that the file differs.
		m.loam("artifact", "rm", "demo", "report.md")
		m.refuses(exitNotFound, "artifact", "get", "demo", "report.md")
		turn("report.md@4")
	}
}

func TestARefusedOutputDoesNotLoseTheTurn(t *testing.T) {
	m := startWithPolicy(t, "[promote]\nmax_size = \"1MiB\"\n[[route]]\npath = \"/outputs\"\nexclude = [\"*.pem\"]\n")
	dir := m.mount("demo") + "/outputs/"
	writeFile(t, dir+"fine.txt", "fine")
	writeFile(t, dir+"leak.txt", "token = "+leakedToken())
	writeFile(t, dir+"key.pem", "")
	writeFile(t, dir+"user:profile", "")
	writeFile(t, dir+"two\nlines", "")
	writeFile(t, dir+"sparse", "")
	check(t, os.Truncate(dir+"sparse", 1<<40))
	check(t, syscall.Mkfifo(dir+"pipe", 0o644))
	check(t, os.Symlink("/etc/passwd", dir+"link"))
	check(t, os.Symlink("fine.txt", dir+"latest.txt"))

	turn := ask[client.Turn](m, "turn", "demo")
	wantEqual(t, "promoted", versioned(turn.Artifacts), []string{"fine.txt@1", "latest.txt@1"})
	reasons := map[string]string{"leak.txt": "secret", "key.pem": "excludes", "user:profile": "rename", "two\nlines": "printable", "sparse": "larger", "pipe": "FIFO", "link": "symbolic link"}
	wantEqual(t, "refusals", len(turn.Refused), len(reasons))
	for _, refusal := range turn.Refused {
		wantMention(t, refusal.Reason, reasons[strings.TrimPrefix(refusal.Path, "/outputs/")])
	}
	if printed := m.loam("turn", "demo"); strings.Contains(printed, leakedToken()) || strings.Count(printed, "\n") != 1+len(reasons) {
		t.Errorf("want one line for each refusal, with no secret:\n%s", printed)
	}
	wantMention(t, m.loam("cat", turn.Ref+":/outputs/leak.txt"), leakedToken())
}

// postTurn sends one request and never repeats it.
func (m *machine) postTurn(sandbox, key string) (turn client.Turn, err error) {
	req, err := http.NewRequestWithContext(m.ctx, http.MethodPost, "http://loam/v1/turns", strings.NewReader(`{"sandbox":"`+sandbox+`"}`))
	if err != nil {
		return turn, err
	}
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	resp, err := m.transport().RoundTrip(req)
	if err != nil {
		return turn, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return turn, fmt.Errorf("status %s", resp.Status)
	}
	err = json.NewDecoder(resp.Body).Decode(&turn)
	return turn, err
}

func (m *machine) transport() *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(m.home, "control.sock"))
	}}
}

func TestATurnKilledAtEveryStepIsWholeOrAbsent(t *testing.T) {
	type mode struct{ wholeDaemon, keyed, looksFirst bool }
	outputs := scaled(3, 70) // The full count is more than one record publishes.
	modes := []mode{{true, false, true}, {false, true, false}}
	for _, mode := range scaled(modes, append(modes, mode{true, true, true}, mode{false, false, false})) {
		t.Run(fmt.Sprintf("%+v", mode), func(t *testing.T) {
			m := startMachine(t)
			var whole, absent int
			for step, reached := 1, true; reached; step++ {
				sandbox, key, first := fmt.Sprint("demo-", step), "", []int(nil)
				dir, want := m.mount(sandbox), []string{}
				for i := range outputs {
					writeFile(t, fmt.Sprintf("%s/outputs/%02d", dir, i), fmt.Sprint(sandbox, i))
					want = append(want, fmt.Sprintf("%02d@1", i))
				}
				m.say(sandbox, said("a"))
				if mode.keyed {
					key = sandbox
				}
				if mode.wholeDaemon {
					first = []int{m.daemon.Process.Pid}
				}
				var failure error
				reached = m.killAtStep(step, first, func() { _, failure = m.postTurn(sandbox, key) })
				if mode.wholeDaemon {
					<-m.exited
					m.start()
				}
				m.eventually("a worker answers", m.answers)

				survived := m.turns(sandbox)
				if len(survived) > 0 {
					whole++
				} else if absent++; failure == nil {
					t.Fatalf("step %d: a turn that was acknowledged is gone", step)
				}
				if mode.looksFirst {
					wantEqual(t, fmt.Sprint("artifacts after step ", step), versioned(ask[[]client.Artifact](m, "artifact", "list", sandbox)), want[:len(want)*len(survived)])
				}
				retried, err := m.postTurn(sandbox, key)
				check(t, err)
				if mode.keyed || len(survived) == 0 {
					wantEqual(t, fmt.Sprint("the reply after step ", step), versioned(retried.Artifacts), want)
				}
				wantEqual(t, fmt.Sprint("turns after step ", step), m.turns(sandbox), []string{retried.Snapshot})
				wantEqual(t, fmt.Sprint("artifacts after the retry of step ", step), versioned(ask[[]client.Artifact](m, "artifact", "list", sandbox)), want)
				wantEqual(t, "the last output", m.loam("artifact", "get", sandbox, fmt.Sprintf("%02d", outputs-1)), fmt.Sprint(sandbox, outputs-1))
				m.wantTranscript(sandbox+"@turn", said("a"))
				if !mode.wholeDaemon {
					m.loam("unmount", sandbox)
				}
			}
			t.Logf("%d kills left no turn, and %d the whole turn", absent, whole)
			if absent < 2 || whole < 4 {
				t.Error("too few kills fell on one side of the commit")
			}
		})
	}
}

// interruptTurn hangs up on a turn whose snapshot is taken, and whose outputs wait for a validator.
func (m *machine) interruptTurn(sandbox string) {
	before, turn := len(m.turns(sandbox)), m.command("turn", sandbox)
	check(m.t, turn.Start())
	m.eventually("the turn has its snapshot", func() bool { return len(m.turns(sandbox)) > before })
	check(m.t, turn.Process.Kill())
	_ = turn.Wait() // It was killed.
}

const endlessValidator = `[promote]
	validator = ["/bin/sh", "-c", "test $LOAM_ARTIFACT_NAME != slow || exec sleep 3600"]
	validator_timeout = "1h"`

func TestAnEndlessTurnKeepsNobodyFromMountingOrRemoving(t *testing.T) {
	m := startWithPolicy(t, endlessValidator)
	writeFile(t, m.mount("demo")+"/outputs/slow", "")
	m.interruptTurn("demo")
	m.loam("unmount", "demo")
	wantMention(t, m.mounted("demo").Incomplete, "left to promote")
	m.loam("unmount", "demo")
	m.loam("rm", "demo", "--artifacts")
}

func TestDamageToAnUnfinishedTurnHidesNoArtifact(t *testing.T) {
	m := startWithPolicy(t, endlessValidator)
	dir := m.mount("demo")
	writeFile(t, dir+"/outputs/report", "good")
	m.loam("turn", "demo")
	writeFile(t, dir+"/outputs/slow", "")
	m.stop()
	older, _ := filepath.Glob(filepath.Join(m.home, "packs", "*"))
	m.start() // Each worker has packs of its own, so this one's hold just the transcript.
	m.say("demo", said("a"))
	m.interruptTurn("demo")
	m.stop()
	packs, _ := filepath.Glob(filepath.Join(m.home, "packs", "*"))
	m.start()
	m.say("demo", said("b")) // The live transcript gets a sound root, so the sandbox still opens.
	m.stop()
	for _, pack := range slices.DeleteFunc(packs, func(pack string) bool { return slices.Contains(older, pack) }) {
		check(t, os.Truncate(pack, 8))
	}
	m.start()
	m.refuses(exitDamaged, "transcript", "read", "demo@turn")
	wantEqual(t, "the earlier artifact", m.loam("artifact", "get", "demo", "report"), "good")
	m.loam("rm", "demo")
}
