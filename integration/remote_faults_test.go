package integration

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/s3test"
)

func TestWorkGoesOnInAnOutage(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a, proxy := f.startHost()
	b, _ := f.startHost()
	dir := a.mount("demo")
	a.mount("other")
	a.loam("sync")
	proxy.Inject(s3test.Always(s3test.Drop))
	writeFile(t, dir+"/outputs/report", "made offline")
	writeFile(t, dir+"/memories/notes.md", "learned offline\n")
	a.loam("snapshot", "demo", "offline")

	refusals := make(chan outcome)
	waiting := [][]string{{"turn", "demo"}, {"sync"}, {"op", "begin", "demo", "pay"}, {"create", "new"}, {"unmount", "other"}, {"log", "unknown"}}
	for _, args := range waiting {
		go func() { refusals <- a.try(args...) }()
	}
	for range waiting {
		if refusal := <-refusals; refusal.code != exitUnreachable || !strings.Contains(refusal.stderr, f.url) {
			t.Errorf("want exit 7 and the remote's name, got %v", refusal)
		}
	}
	a.loam("daemon", "restart")
	wantFile(t, dir+"/outputs/report", "made offline")
	a.eventually("the status tells of the outage", func() bool {
		status := a.remote()
		return status.UnsentBytes > 0 && status.UnsentSeconds > 0 && strings.Contains(fmt.Sprint(status.Unsent), "demo")
	})

	proxy.Inject(nil)
	a.loam("unmount", "demo")
	wantEqual(t, "the queued artifact", b.loam("artifact", "get", "demo", "report"), "made offline")
	b.eventually("the failed unmount is made good", func() bool { return b.try("mount", "other", b.path("other")).code == 0 })
	wantFile(t, b.path("other/memories/notes.md"), "learned offline\n")
}

func TestARunThatLosesItsDaemonDoesNotPassForSent(t *testing.T) {
	a, _ := newFleet(t).startHost()
	finish := a.runUntilTold("demo")
	a.crash()
	wantEqual(t, "the exit code", finish("true").code, exitUnreachable)
	a.start()
}

func TestAStopThatCannotUploadFreesTheHomeAndKeepsTheData(t *testing.T) {
	f := newFleet(t)
	a, proxy := f.startHost()
	dir := a.workspace("demo")
	proxy.Inject(s3test.Always(s3test.Deny))
	writeFile(t, dir+"/file", "unsent")
	slow, err := net.Dial("unix", a.home+"/control.sock") // The daemon waits a moment for its request.
	check(t, err)
	defer slow.Close()
	time.AfterFunc(time.Second, func() { _ = slow.Close() })
	wantMention(t, a.refuses(exitUnreachable, "daemon", "stop"), "safe on this host")
	proxy.Inject(nil)
	a.loam("daemon", "--detach")
	a.loam("sync")
	b, _ := f.startHost()
	wantFile(t, b.workspace("demo")+"/file", "unsent")
}

func TestAMountedSnapshotOutlastsARestartInAnOutage(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	content := string(noise(1, mib))
	writeFile(t, a.workspace("demo")+"/big", content)
	a.loam("snapshot", "demo", "v1")
	a.loam("unmount", "demo")
	b, proxy := f.startHost()
	b.loam("mount", "demo@v1", b.path("v1"))
	wantEqual(t, "the listing", entryNames(t, b.path("v1/workspace")), []string{"big"})

	proxy.Inject(s3test.Always(s3test.Hang))
	b.killWorker()
	wantEqual(t, "mounts after the restart", len(ask[client.Status](b, "status").Mounts), 1)
	proxy.Inject(nil)
	wantFile(t, b.path("v1/workspace/big"), content)
}

func TestVersionsAndOperationsAreUniqueAcrossHostsOnABadNetwork(t *testing.T) {
	f := newFleet(t)
	const rounds = 6
	var hosts []*machine
	for i := range 3 {
		m, proxy := f.startHost()
		if hosts = append(hosts, m); i == 0 {
			writeFile(t, m.mount("origin")+"/outputs/report", "text")
			m.loam("fork", "origin", "try", "--count", "3")
		}
		var requests atomic.Int64
		proxy.Inject(func(*http.Request) s3test.Fault {
			faults := map[int64]s3test.Fault{1: s3test.LoseReply, 4: s3test.Fail, 7: s3test.Collide, 9: s3test.CutBody, 11: s3test.Drop}
			return faults[requests.Add(1)%13]
		})
	}
	begun, promoted := make(chan outcome, rounds*len(hosts)), make(chan outcome, rounds*len(hosts))
	var working sync.WaitGroup
	for i, m := range hosts {
		working.Go(func() {
			for round := range rounds {
				begun <- m.try("op", "begin", fmt.Sprint("try-", i+1), fmt.Sprint(round), "--json")
				promoted <- m.try("promote", fmt.Sprint("try-", i+1), "/outputs/report", "--scope", "user", "--json")
			}
		})
	}
	working.Wait()
	winners, versions := map[string]int{}, map[int]int{}
	for range rounds * len(hosts) {
		op, version := <-begun, <-promoted
		if op.code != 0 || version.code != 0 {
			t.Fatalf("%v\n%v", op, version)
		}
		if op := decode[client.Op](t, op.stdout); op.State == client.OpNew {
			winners[op.Key]++
		}
		versions[decode[client.Artifact](t, version.stdout).Version]++
	}
	for round := range rounds {
		wantEqual(t, fmt.Sprint("winners of operation ", round), winners[fmt.Sprint(round)], 1)
	}
	for version := 1; version <= rounds*len(hosts); version++ {
		wantEqual(t, fmt.Sprint("artifacts of version ", version), versions[version], 1)
	}
}
