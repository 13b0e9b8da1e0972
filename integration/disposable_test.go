package integration

import (
	"os"
	"testing"
)

func TestAnEphemeralSandboxTakesNoLastingWork(t *testing.T) {
	m := startMachine(t)
	m.mount("brief", "--ephemeral")
	m.refusesAll(mistakeOf(exitConflict, "--ephemeral", "run", "brief", "--", "true"))
	m.inside("brief", "true", "--ephemeral")
	m.loam("snapshot", "brief", "v1")
	m.mount("brief@v1")
	m.loam("unmount", "brief")
	m.refusesAll(mistakeOf(exitConflict, "--ephemeral", "run", "brief", "--", "true"))
	m.loam("unmount", "brief@v1")
	wantEqual(t, "sandboxes", listedRefs(m), nil)
}

func TestASandboxIsLeftAloneDuringItsSetup(t *testing.T) {
	m := startMachine(t)
	manifest := m.file("manifest.toml", `setup = ["/run/loam/loam snapshot self early; until test -e $GO; do sleep 0.05; done"]`)
	m.env = append(m.env, "GO="+m.path("go"))
	created := make(chan outcome, 1)
	go func() { created <- m.try("create", "slow", "--manifest", manifest) }()
	m.eventually("the setup runs", func() bool { return m.try("log", "slow@early").code == 0 })
	m.refusesAll(
		mistakeOf(exitConflict, "setup", "fork", "slow", "copy"),
		mistakeOf(exitConflict, "setup", "fork", "slow@early", "copy"),
		mistakeOf(exitConflict, "setup", "create", "copy", "--from", "slow"),
		mistakeOf(exitConflict, "setup", "drive", "create", "copy", "--from", "slow:/workspace"),
		mistakeOf(exitConflict, "setup", "unmount", "slow"),
		mistakeOf(exitConflict, "setup", "rm", "slow"),
	)
	check(t, os.WriteFile(m.path("go"), nil, 0o644))
	wantEqual(t, "exit of create", (<-created).code, 0)
	m.inside("slow@early", "true") // Its end must not take the finished sandbox along.
	m.loam("fork", "slow", "copy")
}
