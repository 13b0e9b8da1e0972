package integration

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// TestMainJob does an agent's work with real tools, and then uses the history.
func TestMainJob(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	unpackAndCommitGoSource(t, m, workspace)
	buildWithGo(t, m, workspace)
	installWithNPM(t, m, workspace)
	shell(t, workspace, `
		python3 -m venv venv
		sqlite3 app.db 'pragma journal_mode=wal; create table notes(text); insert into notes values("kept")'`)
	toolsWork := func(dir string) {
		t.Helper()
		wantEqual(t, "output of the tools", shell(t, dir, `
			git fsck --strict --no-progress --no-dangling
			git status --porcelain src
			hello/hello 2>&1
			app/node_modules/.bin/greet
			venv/bin/python -B -c 'import pip; print("python")'
			sqlite3 app.db 'pragma integrity_check; select text from notes'`),
			"go\nnode\npython\nok\nkept\n")
	}
	toolsWork(workspace)

	// Neither of these has been closed or synced when the snapshot is taken.
	open := openFile(t, workspace+"/open.log", os.O_RDWR|os.O_CREATE)
	writeAt(t, open, 0, "written, not closed")
	mapped := openFile(t, workspace+"/mapped", os.O_RDWR|os.O_CREATE)
	check(t, mapped.Truncate(6))
	memory := mapShared(t, mapped, 6)
	copy(memory, "stored")
	m.loam("snapshot", "demo", "good")
	wantEqual(t, "open file", m.loam("cat", "demo@good:/workspace/open.log"), "written, not closed")
	wantEqual(t, "mapped file", m.loam("cat", "demo@good:/workspace/mapped"), "stored")
	good := survey(t, workspace, withTimes)

	m.loam("fork", "demo@good", "attempt")
	fork := m.workspace("attempt")

	writeAt(t, open, 0, "WRECKED")
	copy(memory, "BROKEN")
	shell(t, workspace, `
		rm -rf .git/objects app/node_modules venv/lib
		find src -name '*_test.go' -delete
		find src -name 'doc.go' -exec truncate -s 10 {} +
		chmod -R go-rwx src/go && mv src/go src/gone
		ln -sfn /nowhere venv/bin/python
		rm app.db && mkdir app.db && echo junk >junk`)
	wantEqual(t, "the fork, with its parent wrecked", survey(t, fork, withTimes), good)

	m.loam("restore", "demo@good")
	shell(t, fork, `echo '// fork only' >>hello/main.go && rm open.log`)
	wantEqual(t, "the restored tree, with its fork edited", survey(t, workspace, withTimes), good)
	toolsWork(workspace)
	trees := map[string]map[string]string{"demo": survey(t, workspace, withTimes), "attempt": survey(t, fork, withTimes)}

	for _, lost := range []string{"", "index"} {
		m.stop()
		if lost != "" {
			shell(t, m.home, `rm -r "$1"`, lost)
		}
		m.start()
		for sandbox, tree := range trees {
			wantEqual(t, sandbox+" after a new start, having lost ["+lost+"]", survey(t, m.workspace(sandbox), withTimes), tree)
		}
	}
	wantEqual(t, "the snapshot, mounted", survey(t, m.workspace("demo@good"), withTimes), good)
	toolsWork(fork)
}

func unpackAndCommitGoSource(t *testing.T, m *machine, workspace string) {
	goroot := strings.TrimSpace(succeed(t, exec.Command("go", "env", "GOROOT")))
	part := scaled("src/go", "src")
	shell(t, workspace, `
		tar -C "$1" -chf "$3" "$2" && tar -xf "$3"
		diff -r "$1/$2" "$2"
		git init -q && git add src && git -c gc.auto=0 commit -qm import`, goroot, part, m.path("src.tar"))
}

// The compiler's cache and the linker's mapped output are on the mount too.
func buildWithGo(t *testing.T, m *machine, workspace string) {
	writeFile(t, workspace+"/hello/go.mod", "module hello\n")
	writeFile(t, workspace+"/hello/main.go", `package main; func main() { println("go") }`)
	shell(t, workspace+"/hello", `HOME=$1 GOCACHE=$PWD/cache CGO_ENABLED=0 go build -buildvcs=false`, m.dir)
}

func installWithNPM(t *testing.T, m *machine, workspace string) {
	m.file("greet/package.json", `{"name": "greet", "version": "1.0.0", "bin": {"greet": "cli.js"}}`)
	m.file("greet/cli.js", "#!/usr/bin/env node\nconsole.log(require('./lib/word'))\n")
	m.file("greet/lib/word.js", "module.exports = 'node'\n")
	writeFile(t, workspace+"/app/package.json", `{"name": "app", "private": true}`)
	shell(t, workspace+"/app", `
		export npm_config_{offline=true,audit=false,fund=false,update_notifier=false,cache=$PWD/.npm}
		npm pack "$1"
		npm install ./greet-1.0.0.tgz`, m.path("greet"))
}
