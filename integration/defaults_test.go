package integration

import (
	"os"
	"testing"
)

func TestTheHomeRemembersItsPolicy(t *testing.T) {
	m := startWithPolicy(t, "[sandbox]\nrequire_user = true")
	m.refuses(exitConflict, "daemon", "--detach", "--policy", m.file("lax.toml", ""))
	m.stop()
	m.refuses(exitRefused, "run", "demo", "--", "true")
	m.loam("daemon", "stop")

	check(t, os.Remove(m.path("policy.toml")))
	wantMention(t, m.try("run", "demo", "--", "true").stderr, "policy.toml", "policy.path")
	check(t, os.Remove(m.home+"/policy.path"))
	m.inside("demo", "true")
}

func TestASandboxFindsItsSocketWithNoVariable(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", `env -i /run/loam/loam snapshot self found`)
	m.loam("log", "demo@found")
}
