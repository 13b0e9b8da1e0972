package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/fault"
)

func TestTheLogHasOnlyTheCodeOfAnErrorThatNamesThings(t *testing.T) {
	var out strings.Builder
	log := logTo(&out)
	log.Warn("first", "error", fmt.Errorf("send: %w", fault.Conflict.Errorf("memories/alice is in use")))
	log.Warn("second", "error", errors.Join(errors.New("other"), fault.NotFound.Errorf("no sandbox alice-chat")))
	log.Warn("third", "error", fault.Damaged.Errorf("a pack is damaged"), "count", 2)
	for _, want := range []string{"first code=conflict\n", "second code=not_found\n", `third error="a pack is damaged" count=2`} {
		if got := out.String(); !strings.Contains(got, want) || strings.Contains(got, "alice") {
			t.Errorf("want %q and no name in:\n%s", want, got)
		}
	}
}

func TestScrubbingLeavesOnlyFixedWordsAndIDs(t *testing.T) {
	var out strings.Builder
	log, home := logTo(&out), t.TempDir()
	for _, hostile := range []string{"alice", "a b alice", `"\" x=alice`, "\n alice=\xff", `alice\`} {
		log.Error("a file operation failed", "mount", "0a1b", "path", hostile, "error", errors.New(hostile), "opcode", 15)
	}
	paths := []string{filepath.Join(home, logName), filepath.Join(home, logName+".1")}
	for _, path := range paths {
		if err := os.WriteFile(path, []byte(out.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(Options{Home: home}.scrubLog(), Options{Home: t.TempDir()}.scrubLog()); err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		text := string(content)
		if err != nil || strings.Contains(text, "alice") || strings.Count(text, `failed" mount=0a1b path=-`) != 5 || strings.Count(text, "- opcode=15\n") != 5 {
			t.Errorf("%v:\n%s", err, text)
		}
	}
}
