package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestExampleMergesTheBestOfFourForks(t *testing.T) {
	m := startMachine(t)
	script := exec.CommandContext(m.ctx, "../examples/best-of-four.sh", "app")
	script.Env = append(m.env, "PATH="+filepath.Dir(loamBinary)+":"+os.Getenv("PATH"))
	wantMention(t, succeed(t, script), "app-try-1 fails", "app-try-2 fails", "app-try-3 passes", "app-try-4 fails")

	wantEqual(t, "the merged repository", m.inside("app", "node test.js; git fsck --strict; git log --format=%s; git status --porcelain"),
		"Make slugs\nAdd a test of slugs\n?? TODO\n")
	wantMention(t, m.loam("cat", "app:package.json"), "unaccent")
	wantMention(t, m.loam("ls", "app:node_modules/unaccent"), "index.js")
	wantEqual(t, "the memories", m.loam("cat", "memories/default:/notes.md"), `slugs: require("unaccent")(s).toLowerCase().replace(/ /g, "-")`+"\n")
	wantEqual(t, "what is left", listedRefs(m), []string{"app"})
}
