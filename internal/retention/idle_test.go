package retention

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

const idleForAWeek = "[retention.sandboxes]\nexpire_after = \"7d\"\n"

var defaultCollection = snapshot.CollectOptions{}

func (f *fixture) say(name string) {
	must(f.Sandboxes.AppendTranscript(tenant, parse(name), "", strings.NewReader("{\"text\": \"hello\"}\n"), ""))
}

func (f *fixture) streams(name string) int {
	return len(must(f.Sandboxes.ListStreams(tenant, parse(name), "")))
}

func TestNoSandboxOrTranscriptOrArtifactExpiresByDefault(t *testing.T) {
	f := newFixture(t, "")
	f.create("demo", client.Options{})
	f.say("demo")
	for range 21 {
		f.save("demo", "report", "again")
	}
	f.apply()
	f.wait(100 * 365 * day)
	wantEqual(t, "what expired", f.apply().Expired, nil)
}

func TestAnIdleSandboxGoesAndLeavesItsArtifacts(t *testing.T) {
	f := newFixture(t, idleForAWeek)
	for _, name := range []string{"idle", "written", "named", "origin"} {
		f.create(name, client.Options{})
	}
	f.save("idle", "report", "done")
	f.nameSnapshot("named", "v1")
	f.fork("origin", "fork")
	f.apply()
	f.wait(6 * day)
	f.write("written", "/workspace/file", "still at work")
	wantEqual(t, "what expired early", f.apply().Expired, nil)

	f.wait(2 * day)
	wantEqual(t, "what is put off", f.apply().Postponed, []client.Postponed{
		{Tenant: tenant, Ref: "named", Reason: "it is idle, but has a named snapshot"},
		{Tenant: tenant, Ref: "origin", Reason: "it is idle, but has forks"},
	})
	f.wantSandboxes("named", "origin", "written")
	f.apply()
	f.wantSandboxes("named", "written")
	must(f.free(t.Context(), defaultCollection))
	wantEqual(t, "the artifact", f.content(client.ArtifactRef{Sandbox: "idle", Name: "report"}), "done")
}

func TestAnIdleSandboxStaysWhileItHasTheBaseOfANamedSnapshot(t *testing.T) {
	f := newFixture(t, idleForAWeek)
	f.create("demo", client.Options{})
	f.nameSnapshot("demo", "before")
	f.fork("demo", "idle")
	f.fork("demo", "other")
	f.edit("idle", "1")
	for _, name := range []string{"demo", "other"} {
		must(f.merge("idle", name, client.MergeRequest{}))
		f.nameSnapshot(name, "merged")
	}
	must(f.Sandboxes.Restore(tenant, parse("demo@before"), ref.Ref{}, client.RestoreRequest{}, sandbox.Limits{}))
	f.apply()
	f.wait(8 * day)
	f.apply()
	must(f.merge("demo@merged", "other", client.MergeRequest{}))
}

func TestASandboxThatIsOpenOrJustUsedIsNotRemoved(t *testing.T) {
	f := newFixture(t, idleForAWeek)
	f.create("demo", client.Options{})
	f.apply()
	f.wait(8 * day)
	open := f.acquire("demo")
	wantEqual(t, "what expired", must(f.Apply(t.Context(), f.now(), false)).Expired, nil)
	open.Release()

	var judged *snapshot.Standing
	check(f.Library.Standings(t.Context(), tenant, func(s *snapshot.Standing, _ []snapshot.Snapshot) error {
		if s.Name.Kind == snapshot.Sandbox {
			judged = s
		}
		return nil
	}))
	f.say("demo")
	_, transcriptErr := f.Sandboxes.ExpireTranscript(judged, false)
	check(transcriptErr) // It had none when it was judged.
	wantEqual(t, "the refusal", f.Sandboxes.ExpireSandbox(t.Context(), judged).Error(), snapshot.ErrUsed.Error())
	wantEqual(t, "streams", f.streams("demo"), 1)
}

func TestIdlenessAddsUpAcrossRestartsAndIsCountedAfreshIfLost(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		f := newFixture(t, idleForAWeek)
		f.create("demo", client.Options{})
		f.apply()
		f.wait(4 * day)
		f.apply()
		if damaged {
			check(f.Library.Home().Publish(watchFile, append(watchFormat.Header(), "torn"...)))
		}
		f.restartKeeper()
		f.apply()
		f.wait(4 * day)
		wantEqual(t, "the sandbox stayed", len(f.apply().Expired) == 0, damaged)
	}
}

func TestAnIdleTranscriptGoesWithoutCountingAsAUse(t *testing.T) {
	f := newFixture(t, idleForAWeek+"[retention.transcripts]\nexpire_after = \"3d\"\n")
	f.create("demo", client.Options{}, "/workspace/file")
	f.say("demo")
	f.apply()
	f.wait(3*day + time.Hour)
	wantEqual(t, "what expired", f.apply().Expired, []client.Expired{{Kind: client.ExpiredTranscript, Tenant: tenant, User: "default", Ref: "demo"}})
	wantEqual(t, "streams", f.streams("demo"), 0)
	wantEqual(t, "the file", f.read("demo", "/workspace/file"), "/workspace/file")
	f.wait(4 * day)
	f.apply()
	f.wantSandboxes()
}

func TestEachRemovalIsAudited(t *testing.T) {
	f := newFixture(t, onlyTheLast+"artifacts.keep_last = 1\nsandboxes.expire_after = \"7d\"\n")
	f.create("demo", client.Options{})
	old := parse(f.edit("demo", "1")).Snapshot
	f.edit("demo", "2")
	f.save("demo", "report", "1")
	f.save("demo", "report", "2")
	f.apply()
	f.wait(8 * day)
	f.apply()
	var got []string
	check(f.Library.Audit().List(t.Context(), tenant, client.AuditFilter{}, func(r *client.AuditRecord) error {
		if r.Reason == "retention" {
			got = append(got, fmt.Sprint(r.Action, " ", r.User, " ", r.Ref, "@", r.Snapshot, " ", r.Name, r.Version))
		}
		return nil
	}))
	wantEqual(t, "the records", got, []string{"remove default demo@" + old + " 0", "remove default demo@ 0", "remove-artifact default demo@ report1"})
}
