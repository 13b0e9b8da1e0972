package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

var metricsAddress = regexp.MustCompile(`msg="serving metrics" address=(\S+)`)

// scrape asks the address that the daemon logged.
func (m *machine) scrape(path string) (status int, body string) {
	m.t.Helper()
	m.eventually("metrics are served", func() bool { return metricsAddress.MatchString(m.log()) })
	req, err := http.NewRequestWithContext(m.ctx, http.MethodGet, "http://"+metricsAddress.FindStringSubmatch(m.log())[1]+path, nil)
	check(m.t, err)
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	check(m.t, err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	check(m.t, err)
	return resp.StatusCode, string(content)
}

func TestMetricsHoldNoNamesAndOutliveTheWorker(t *testing.T) {
	const canary = "canary"
	m := newMachine(t)
	writeFile(t, m.home+"/config.toml", `metrics = "127.0.0.1:0"`)
	m.loam("daemon", "--detach")
	dir := m.mount(canary, "--user", canary, "--tenant", canary)
	m.loam("snapshot", canary, canary, "--tenant", canary)
	m.refuses(exitRefused, "--socket", dir+"/.loam/control.sock", "key", "export")
	m.eventually("the refusal is counted", func() bool {
		_, metrics := m.scrape("/metrics")
		return strings.Contains(metrics, `loam_request_duration_seconds_count{operation="public-key"} 1`)
	})
	_, metrics := m.scrape("/metrics")
	wantMention(t, metrics, "\nloam_mounts 1\n", "\nloam_health_problems 0\n", "\nloam_audit_records_total 3\n", "\nprocess_resident_memory_bytes ",
		`loam_requests_total{operation="snapshot",outcome="done"} 1`, `loam_requests_total{operation="public-key",outcome="refused"} 1`)
	wantEqual(t, "a name is in the metrics", strings.Contains(metrics, canary), false)
	status, _ := m.scrape("/v1/status")
	wantEqual(t, "the API at this address", status, http.StatusNotFound)

	m.loam("daemon", "restart")
	m.killWorker()
	_, metrics = m.scrape("/metrics")
	wantMention(t, metrics, "\nloam_mounts 1\n")
}

func TestMetricsAtABadAddressStopTheStart(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	m := newMachine(t)
	for _, address := range []string{taken.Addr().String(), "9464", "127.0.0.1:99999"} {
		wantMention(t, m.refuses(exitUsage, "daemon", "--detach", "--metrics", address), address)
	}
}

func TestHealthFollowsTheDisk(t *testing.T) {
	m, root := newMachine(t), smallDisk(t, "256M")
	m.moveHome(root)
	m.start("--metrics", "127.0.0.1:0")
	answers := func(want int) func() bool {
		return func() bool { status, _ := m.scrape("/health"); return status == want }
	}
	m.eventually("it is healthy", answers(http.StatusOK))
	writeFile(t, root+"/filler", strings.Repeat("x", 128<<20))
	m.eventually("it is not", answers(http.StatusServiceUnavailable))
	health, err := m.api().Health(m.ctx)
	if err != nil || health.Healthy || len(health.Problems) != 1 || health.Problems[0].Check != "disk" {
		t.Errorf("got %+v, %v", health, err)
	}
	check(t, os.Remove(root+"/filler"))
	m.eventually("it is healthy again", answers(http.StatusOK))
}

func TestEventsGoOnAcrossARestartAndAKill(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	events, err := m.api().Events(m.ctx, client.EventQuery{AuditFilter: client.AuditFilter{Actions: []string{"snapshot"}}})
	check(t, err)
	m.loam("snapshot", "demo", "v0")
	steps := []func(){func() { m.loam("daemon", "restart") }, m.killWorker, func() {}}
	var names []string
	for event, failure := range events {
		if err = failure; err != nil {
			break
		}
		if names = append(names, event.Name); len(names) > len(steps) {
			m.stop()
			continue
		}
		steps[len(names)-1]()
		m.loam("snapshot", "demo", fmt.Sprint("v", len(names)))
	}
	wantEqual(t, "the events", names, []string{"v0", "v1", "v2", "v3"})
	wantEqual(t, "the daemon's end is told", errors.Is(err, client.Unreachable), true)
}

func TestAnErasureTakesADamagedFilesPathOutOfTheLog(t *testing.T) {
	const canary = "canary-diary"
	m := newMachine(t)
	m.loam("daemon", "--detach")
	workspace := m.workspace("demo", "--user", "alice")
	writeFile(t, workspace+"/"+canary, string(noise(1, 4<<20)))
	m.loam("daemon", "stop")
	for _, pack := range strings.Fields(shell(t, filepath.Join(m.home, "packs"), `find "$PWD" -type f -size +1M`)) {
		content := []byte(readFile(t, pack))
		content[len(content)/2]++
		writeFile(t, pack, string(content))
	}
	m.mount("demo")
	_, err := os.ReadFile(workspace + "/" + canary)
	wantError(t, "read the damaged file", err, unix.EIO)
	m.eventually("the log names it", func() bool { return strings.Contains(m.log(), canary) })
	m.loam("erase", "--user", "alice", "--yes", "--receipt", m.path("receipt"))
	wantMention(t, m.log(), "a file operation failed")
	wantEqual(t, "the path is in the log", strings.Contains(m.log(), canary), false)
}
