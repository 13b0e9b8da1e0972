package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/loamfs/loam/client"
)

// said returns an entry for each uuid.
func said(uuids ...string) string {
	var lines strings.Builder
	for _, uuid := range uuids {
		fmt.Fprintf(&lines, "{\"uuid\": %q}\n", uuid)
	}
	return lines.String()
}

// tell appends lines to a transcript, which may fail.
func (m *machine) tell(sandbox, lines string, flags ...string) outcome {
	cmd := m.command(append([]string{"--json", "transcript", "append", sandbox}, flags...)...)
	cmd.Stdin = strings.NewReader(lines)
	return capture(cmd)
}

// say is tell for an append that must succeed.
func (m *machine) say(sandbox, lines string, flags ...string) client.Appended {
	m.t.Helper()
	result := m.tell(sandbox, lines, flags...)
	if result.code != 0 {
		m.t.Fatalf("append to %s: %v", sandbox, result)
	}
	return decode[client.Appended](m.t, result.stdout)
}

func (m *machine) wantTranscript(ref, want string, flags ...string) {
	m.t.Helper()
	wantEqual(m.t, fmt.Sprint("the transcript of ", ref, flags), m.loam(append([]string{"transcript", "read", ref}, flags...)...), want)
}

func TestATranscriptRewindsAndForksWithTheFiles(t *testing.T) {
	m := startMachine(t)
	work := m.workspace("demo", "--user", "alice")
	m.loam("snapshot", "demo", "silent")
	m.wantTranscript("demo", "")
	m.say("demo", said("a", "b"))
	m.say("demo", said("a"), "--stream", "subagents/one")
	writeFile(t, work+"/plan", "good")
	wantEqual(t, "a turn's position", ask[client.Turn](m, "turn", "demo").TranscriptPosition, 3)

	wantEqual(t, "a repeat", m.say("demo", said("b", "c", "c")), client.Appended{Stream: "main", Appended: 1, Dropped: 2, Entries: 3, Position: 4})
	writeFile(t, work+"/plan", "bad")
	m.loam("restore", "demo@turn", "--path", "/workspace/plan")
	m.loam("restore", "demo@turn", "--keep-transcript")
	m.wantTranscript("demo", said("a", "b", "c"))
	m.wantTranscript("demo@turn", said("a", "b"))

	undo := ask[client.Restored](m, "restore", "demo@turn").Undo
	wantFile(t, work+"/plan", "good")
	m.wantTranscript("demo", said("a", "b"))
	m.wantTranscript(undo, said("a", "b", "c"))
	wantEqual(t, "a uuid that was rewound", m.say("demo", said("b", "d", "c")).Appended, 2)

	m.loam("fork", "demo", "try")
	wantEqual(t, "a fork's uuids", m.say("try", said("a", "e")).Appended, 1)
	m.wantTranscript("try", said("a"), "--stream", "subagents/one")
	m.loam("merge", "try", "demo")
	m.wantTranscript("demo", said("a", "b", "d", "c"))
	wantEqual(t, "files that differ", ask[client.Diff](m, "diff", "demo", "try").Changes, nil)
	m.loam("restore", "try", "--into", "demo")
	m.wantTranscript("demo", said("a", "b", "d", "c", "e"))

	m.loam("fork", "demo", "bobs", "--user", "bob")
	m.loam("create", "job", "--from", "demo", "--user", "alice")
	for _, stranger := range []string{"bobs", "job"} {
		wantEqual(t, "streams of "+stranger, ask[[]client.Stream](m, "transcript", "list", stranger), nil)
		m.loam("restore", "demo", "--into", stranger)
		m.wantTranscript(stranger, "")
	}

	m.loam("fork", "demo@silent", "early")
	m.loam("restore", "try", "--into", "early")
	m.wantTranscript("early", said("a", "b", "d", "c", "e"))
	m.loam("restore", "demo@silent")
	m.wantTranscript("demo", "")
}

func TestTranscriptStreamsAndRanges(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	m.say("demo", said("a", "b", "c"))
	m.say("demo", "1\n1\n", "--stream", "../side")
	m.wantTranscript("demo", said("b", "c"), "--after", "1")
	m.wantTranscript("demo", said("c"), "--after", "1", "--last", "1")
	m.wantTranscript("demo", said("a", "b", "c"), "--last", "9")
	m.wantTranscript("demo", "", "--after", "9")
	wantEqual(t, "as JSON", ask[[]int](m, "transcript", "read", "demo", "--stream", "../side"), []int{1, 1})
	wantEqual(t, "nothing as JSON", ask[[]int](m, "transcript", "read", "demo", "--after", "3"), nil)
	listed := ask[[]client.Stream](m, "transcript", "list", "demo")
	wantEqual(t, "streams", []any{len(listed), listed[0].Name, listed[0].Bytes, listed[1].Entries}, []any{2, "../side", int64(4), int64(3)})

	m.loam("snapshot", "demo", "v1")
	m.refuses(exitUsage, "transcript", "rm", "demo", "--stream", "")
	m.refuses(exitUsage, "transcript", "rm", "demo@v1")
	m.refuses(exitUsage, "transcript", "read", "memories/default")
	m.refuses(exitNotFound, "transcript", "append", "nothing")
	wantEqual(t, "removed", ask[client.RemovedStreams](m, "transcript", "rm", "demo", "--stream", "../side"), client.RemovedStreams{Streams: 1, Entries: 2})
	m.refuses(exitNotFound, "transcript", "read", "demo", "--stream", "../side")
	wantEqual(t, "removed", ask[client.RemovedStreams](m, "transcript", "rm", "demo"), client.RemovedStreams{Streams: 1, Entries: 3})
	m.wantTranscript("demo@v1", said("a", "b", "c"))
	wantEqual(t, "after a removal", m.say("demo", said("a")), client.Appended{Stream: "main", Appended: 1, Entries: 1, Position: 6})
}

func TestABadLineRefusesItsBatch(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	m.say("demo", "\ufeff{\"uuid\": \"a\"}\r\n\r\n \n{\"uuid\": \"b\"}")
	for _, bad := range []struct {
		lines, mention string
		code           int
	}{
		{said("c") + "\n{\"uuid\":\n" + said("d"), "line 3", exitUsage},
		{said("c") + `"` + strings.Repeat("x", 16<<20) + `"`, "line 2", exitRefused},
		{strings.Repeat(" ", 33<<20), "32 MiB", exitRefused},
	} {
		result := m.tell("demo", bad.lines)
		wantEqual(t, "exit code for "+bad.mention, result.code, bad.code)
		wantMention(t, result.stderr, bad.mention)
	}
	m.wantTranscript("demo", said("a", "b"))
	wantEqual(t, "a uuid of a refused batch", m.say("demo", said("c")).Appended, 1)
}

func TestASandboxKeepsItsOwnTranscript(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "other")
	inside := m.loam("run", "demo", "--", "sh", "-c", `
		loam=${LOAM_SOCKET%/*}/loam
		echo '{"uuid": "a"}' | $loam transcript append self >/dev/null && $loam transcript read self
		$loam transcript rm self; echo $?
		$loam transcript read other; echo $?
		yes 1 | head -c 8000000 | $loam transcript append self; echo $?`)
	wantEqual(t, "from inside", inside, said("a")+"5\n5\n5\n")
	m.wantTranscript("demo@latest", said("a"))
}

// Batches race with each other, with snapshots and with collection, and each stays whole and in order.
func TestRacingAppendsStayWhole(t *testing.T) {
	const writers, batches = 4, 40
	m := startMachine(t)
	m.mount("demo")
	var racing sync.WaitGroup
	for writer := range writers {
		racing.Go(func() {
			for batch := range batches {
				id := fmt.Sprint(writer, "-", batch)
				if _, err := m.api().AppendTranscript(m.ctx, "demo", "", strings.NewReader(said(id, fmt.Sprint("all-", batch), id+"-end"))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	var seen []string
	for range 5 {
		seen = append(seen, m.loam("transcript", "read", "demo"), m.loam("transcript", "read", ask[client.Taken](m, "snapshot", "demo").Ref))
		m.loam("gc", "--grace", "0s")
	}
	racing.Wait()
	whole := m.loam("transcript", "read", "demo")
	wantEqual(t, "entries", strings.Count(whole, "\n"), (2*writers+1)*batches)
	for _, part := range seen {
		if !strings.HasPrefix(whole, part) || part != "" && !strings.HasSuffix(part, "-end\"}\n") {
			t.Errorf("a reader saw what is no run of whole batches:\n%s", part)
		}
	}
}

func TestAnAppendKilledAtEveryStepIsWholeOrAbsent(t *testing.T) {
	const batch = "1\n2\n" // With no uuids, only the key can tell a retry.
	for _, mounted := range scaled([]bool{true}, []bool{true, false}) {
		m := startMachine(t)
		var whole, absent int
		for step, reached := 1, true; reached; step++ {
			sandbox := fmt.Sprint("demo-", step)
			if m.loam("create", sandbox); mounted {
				m.mount(sandbox)
			}
			send := func() (client.Appended, error) {
				return m.api().AppendTranscript(client.WithIdempotencyKey(m.ctx, sandbox), sandbox, "", strings.NewReader(batch))
			}
			var failure error
			reached = m.killAtStep(step, nil, func() { _, failure = send() })
			m.eventually("a worker answers", m.answers)
			if got := m.loam("transcript", "read", sandbox); got == batch {
				whole++
			} else if absent++; got != "" || failure == nil {
				t.Fatalf("step %d left %q of an append that returned %v", step, got, failure)
			}
			retried, err := send()
			check(t, err)
			wantEqual(t, fmt.Sprint("the reply after step ", step), retried, client.Appended{Stream: "main", Appended: 2, Entries: 2, Position: 2})
			m.wantTranscript(sandbox, batch)
		}
		if whole < 2 || absent < 2 {
			t.Errorf("%d kills left no batch, and %d the whole: too few on one side", absent, whole)
		}
	}
}

func TestGcAndCheckKnowTheTranscript(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	long := fmt.Sprintf("\"%x\"\n", noise(1, 1<<20))
	m.say("demo", long)
	m.loam("fork", "demo", "heir")
	m.loam("rm", "demo")
	m.loam("gc", "--grace", "0s")
	m.stop()
	check(t, os.RemoveAll(filepath.Join(m.home, "index")))
	m.start()
	m.wantTranscript("heir", long)
	m.loam("check", "--read-data")

	m.stop()
	packs, _ := filepath.Glob(filepath.Join(m.home, "packs", "*"))
	for _, pack := range packs {
		if data := []byte(readFile(t, pack)); len(data) > 1<<20 {
			data[1<<19] ^= 1
			check(t, os.WriteFile(pack, data, 0o600))
		}
	}
	m.start()
	wantEqual(t, "reading damage", m.try("transcript", "read", "heir").code, exitDamaged)
	checked := m.try("check", "--read-data")
	wantEqual(t, "checking damage", checked.code, exitDamaged)
	wantMention(t, checked.stdout, "heir", "transcript/streams/main.")

	m.loam("transcript", "rm", "heir")
	m.loam("check", "--read-data")
	m.loam("gc", "--grace", "0s")
	if stored := ask[client.Status](m, "status").StoredBytes; stored > 100<<10 {
		t.Errorf("%d bytes outlived the transcript", stored)
	}
}

func TestATranscriptCountsTowardsTheQuota(t *testing.T) {
	m := startWithPolicy(t, "[quota]\nuser = \"1MiB\"\n")
	m.loam("create", "demo")
	long := `"` + strings.Repeat("x", 600<<10) + "\"\n"
	m.say("demo", long)
	refused := m.tell("demo", "1\n"+long)
	wantEqual(t, "exit code", refused.code, exitRefused)
	wantMention(t, refused.stderr, "quota")
	wantEqual(t, "entries", ask[client.RemovedStreams](m, "transcript", "rm", "demo").Entries, 1)
	m.say("demo", long)
}
