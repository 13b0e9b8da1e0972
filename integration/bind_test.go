package integration

import (
	"os"
	"testing"
)

func TestRunBindsDirectoriesOfTheHost(t *testing.T) {
	m := newMachine(t)
	shared := m.path("shared")
	check(t, os.Mkdir(shared, 0o755))

	script := `echo one > /run/rw/note; cat /run/ro/note; touch /run/ro/other 2>/dev/null || echo refused`
	wantEqual(t, "the output", m.inside("demo", script, "--bind", shared+":/run/rw", "--bind", shared+":/run/ro:ro"), "one\nrefused\n")
	note, err := os.ReadFile(m.path("shared", "note"))
	check(t, err)
	wantEqual(t, "the host's file", string(note), "one\n")

	for _, bad := range []struct {
		flag, mention string
		code          int
	}{
		{shared, "DIR:PATH", 2},
		{shared + ":relative", "DIR:PATH", 2},
		{shared + ":/", "DIR:PATH", 2},
		{shared + ":/data:rw", "DIR:PATH", 2},
		{shared + "/note:/data", "not a directory", 2},
		{shared + "/missing:/data", "does not exist", 3},
		{shared + ":/workspace/", "would hide", 2},
		{shared + ":/run", "would hide", 2},
	} {
		wantMention(t, m.refuses(bad.code, "run", "demo", "--bind", bad.flag, "--", "true"), bad.mention)
	}
}
