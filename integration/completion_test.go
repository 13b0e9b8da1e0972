package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var completingShells = map[string]struct{ start, setup string }{
	"bash": {"bash --norc --noprofile", `source <(loam completion bash)`},
	"zsh":  {"zsh -f", `autoload compinit; compinit -u -D; source <(loam completion zsh)`},
	"fish": {"fish --no-config", `set fish_autosuggestion_enabled 0; loam completion fish | source`},
}

func TestShellsCompleteCommandsSandboxesAndSnapshots(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	m.loam("snapshot", "demo", "before-lunch")
	m.loam("create", "elsewhere", "--tenant", "acme")
	m.loam("drive", "create", "data")
	m.file("policy.toml", "")
	for name, sh := range completingShells {
		t.Run(name, func(t *testing.T) {
			m := m.with("TERM=dumb", "HOME="+t.TempDir(), "XDG_CONFIG_HOME=", "XDG_DATA_HOME=", "PATH="+filepath.Dir(loamBinary)+":"+os.Getenv("PATH"))
			m.t = t
			start := strings.Fields(sh.start)
			cmd := exec.CommandContext(m.ctx, start[0], start[1:]...)
			cmd.Dir, cmd.Env = m.dir, m.env
			screen := m.openTerminal(cmd)
			screen.press(sh.setup + "; printf 're%s\\n' ady\r")
			screen.await("ready")
			for i, c := range [][2]string{
				{"snaps\t", "snapshot"},
				{"artifact appr\t", "artifact approve"},
				{"restore demo --keep\t", "restore demo --keep-transcript"},
				{"mount d\t", "mount demo"},
				{"log dr\t", "log drive/data"},
				{"restore demo@b\t", "restore demo@before-lunch"},
				{"cat de\t/workspace", "cat demo:/workspace"},
				{"--tenant acme rm e\t", "--tenant acme rm elsewhere"},
				{"create new --from=demo@b\t", "create new --from=demo@before-lunch"},
				{"fork demo new --memories sh\t", "fork demo new --memories shared"},
				{"daemon --policy pol\t", "daemon --policy policy.toml"},
			} {
				// The completed line is then made the arguments of echo.
				file := m.path(fmt.Sprint(name, i))
				screen.press("loam " + c[0] + " >" + file + "\x01echo \r")
				m.eventually("the line has run", func() bool {
					text, _ := os.ReadFile(file)
					return len(text) > 0
				})
				wantFile(t, file, "loam "+c[1]+"\n")
			}
		})
	}
}

func TestCompletionStartsNoDaemon(t *testing.T) {
	m := newMachine(t)
	wantEqual(t, "the offers", m.loam("__complete", "--", "run", ""), "")
	wantAbsent(t, m.home)
}
