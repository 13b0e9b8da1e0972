package supervisor

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// floodLines, of 1 KiB each, fill the log two and a half times.
const floodLines = 5 * maxLogBytes / 2 >> 10

func TestTheLogKeepsItsNewestLinesWithinItsBound(t *testing.T) {
	d := startDaemon(t)
	d.line(d.send("flood"))
	_, _ = io.ReadAll(d.send("crash")) // It ends with the worker.
	d.must(syscall.Kill(d.number("parent"), syscall.SIGTERM))
	d.waitFree()

	older, newer := d.read("log.1"), d.read("log")
	if files, _ := filepath.Glob(d.path("log*")); len(files) != 2 || len(older) > maxLogBytes || len(newer) > maxLogBytes {
		t.Errorf("%v, of %d and %d bytes", files, len(older), len(newer))
	}
	kept := strings.Count(older+newer, "line 0")
	var want strings.Builder
	for i := floodLines - kept; i < floodLines; i++ {
		fmt.Fprintf(&want, "line %01018d\n", i)
	}
	var got strings.Builder
	for line := range strings.Lines(older + newer) {
		if strings.HasPrefix(line, "line 0") {
			got.WriteString(line)
		}
	}
	if got.Len() < maxLogBytes || got.String() != want.String() {
		t.Errorf("the %d lines that were kept are not the last ones, whole and in order", kept)
	}
	for _, text := range []string{"panic: as asked", "the worker died", "told to stop", "stopped"} {
		if !strings.Contains(newer, text) {
			t.Errorf("the log lacks %q", text)
		}
	}
}

func TestADeletedLogIsBegunAgainAndGetsTheSupervisorsOwnCrash(t *testing.T) {
	d := startDaemon(t)
	d.must(os.Remove(d.path("log")))
	d.killWorker()
	d.must(syscall.Kill(d.number("parent"), syscall.SIGQUIT))
	d.eventually("the worker stops", func() bool { return d.exists("stop") })
	if log := d.read("log"); !strings.Contains(log, "SIGQUIT") || !strings.Contains(log, "keepWorker") {
		t.Errorf("the log has no trace of the supervisor: %s", log)
	}
}
