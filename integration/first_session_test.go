package integration

import (
	"os/exec"
	"strings"
	"testing"
)

func TestACommandRefusedInsideIsOneRecord(t *testing.T) {
	m := startMachine(t)
	m.loam("run", "demo", "--", "sh", "-c", `for verb in list status; do /run/loam/loam $verb; test $? = 5 || exit; done`)
	refusals := m.loam("audit", "--outcome", "refused")
	wantMention(t, refusals, " list ", " status ")
	wantEqual(t, "the refusals in\n"+refusals, strings.Count(refusals, " refused "), 2)
}

// Go's source tree, which "make demo" copies, has keys in it too.
func TestTheDemoRunsOnATreeWithASecret(t *testing.T) {
	m := newMachine(t)
	shell(t, m.dir, `mkdir tree; echo "$1" >tree/token`, plantedKeys()["github-pat"])
	demo := exec.CommandContext(m.ctx, "../scripts/demo", loamBinary, m.path("tree"))
	demo.Env = m.with("TMPDIR=" + m.dir).env
	result := capture(demo)
	if result.code != 0 {
		t.Fatal(result)
	}
	wantMention(t, result.stdout, "ok: every file is back", "ok: the artifact has the file's bytes")
}
