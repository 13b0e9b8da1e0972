package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/loamfs/loam/client"
)

func TestManifestFillsOnlyAFreshSandbox(t *testing.T) {
	m := startMachine(t)
	check(t, os.MkdirAll(m.path("inputs/tree"), 0o755))
	plantEveryFileType(t, m.path("inputs/tree"))
	shell(t, m.path("inputs"), `
		rm tree/socket
		tar -C tree --format=posix --xattrs --sparse --zstd -cf tree.tar.zst .
		echo copied >single
		git init -qb main repo && cd repo
		echo released >version && git add . && git commit -qm first && git tag v1
		echo unreleased >version && git commit -qam second`)
	manifest := m.file("inputs/manifest.toml", `
		setup = ["cat repo/version >>setup.log", "./bin/greet >>setup.log"]
		entry = [
			{ path = "/workspace/bin/greet", content = "#!/bin/sh\necho $GREETING\n", mode = "0755" },
			{ path = "/outputs/single", file = "single" },
			{ path = "/workspace/copied", dir = "tree" },
			{ path = "/workspace/unpacked", tar = "tree.tar.zst" },
			{ path = "/workspace/repo", git = "repo", ref = "v1" },
		]
		route = [{ path = "/cache" }]
		env = { GREETING = "hello" }`)

	mounted := m.mounted("demo", "--manifest", manifest)
	workspace := mounted.Dir + "/workspace"
	wantEqual(t, "reported environment", mounted.Env, map[string]string{"GREETING": "hello"})
	wantFile(t, workspace+"/setup.log", "released\nhello\n")
	wantFile(t, mounted.Dir+"/outputs/single", "copied\n")
	wantEqual(t, "the clone", shell(t, workspace+"/repo", `git fsck --strict; git status --porcelain; git describe --tags`), "v1\n")
	for _, filled := range []string{"/copied", "/unpacked"} {
		const describe = `find . -mindepth 1 -printf '%p %y %l\n' | sort; find . -type f -print0 | sort -z | xargs -0 sha256sum; stat -c '%a %h' first locked`
		wantEqual(t, filled, shell(t, workspace+filled, describe), shell(t, m.path("inputs/tree"), describe))
	}

	shell(t, workspace, `rm -r repo`)
	m.loam("unmount", "demo")
	const show = `echo $GREETING; cat setup.log; ls -d /cache repo 2>/dev/null || true`
	wantEqual(t, "resumed with the manifest", m.inside("demo", show, "--manifest", manifest), "hello\nreleased\nhello\n/cache\n")
	wantEqual(t, "resumed without it", m.inside("demo", show), "hello\nreleased\nhello\n/cache\n")
}

func TestFailedManifestLeavesNoSandbox(t *testing.T) {
	m := startMachine(t)
	m.file("inputs/broken.tar", "not an archive")
	shell(t, m.path("inputs"), `git init -q repo && git -C repo commit -q --allow-empty -m first`)
	var mistakes []mistake
	for i, bad := range []struct {
		code          int
		mention, text string
	}{
		{exitNotFound, "absent", "[[entry]]\npath = '/workspace/b'\nfile = 'absent'"},
		{exitUsage, "tar archive", "[[entry]]\npath = '/workspace/b'\ntar = 'broken.tar'"},
		{exitFailed, "no-such-ref", "[[entry]]\npath = '/workspace/b'\ngit = 'repo'\nref = 'no-such-ref'"},
		{exitUsage, ":7:", "[[entry]]\npath = '/workspace/b'\ngit = 'repo'\nref = '--quiet'"},
		{exitUsage, ":6:", "[[entry]]\npath = '/workspace/b'\ngit = '--version'"},
		{exitUsage, ":5:", "[[entry]]\npath = '/workspace/../b'\ncontent = ''"},
		{exitUsage, "/elsewhere", "[[entry]]\npath = '/elsewhere/b'\ncontent = ''"},
		{exitRefused, "host_sources", fmt.Sprintf("[[route]]\npath = '/data'\nbackend = 'host'\nsource = %q", m.path("inputs"))},
	} {
		manifest := m.file(fmt.Sprintf("inputs/%d.toml", i), "[[entry]]\npath = '/workspace/a'\ncontent = 'fine'\n"+bad.text)
		mistakes = append(mistakes, mistakeOf(bad.code, bad.mention, "mount", "demo", m.path("unused"), "--manifest", manifest))
	}
	failingSetup := m.file("inputs/setup.json", `{"setup": ["touch made", "exit 3"]}`)
	m.refusesAll(append(mistakes,
		mistakeOf(exitFailed, "exit 3", "mount", "demo", m.path("unused"), "--manifest", failingSetup),
		mistakeOf(exitNotFound, "absent.toml", "create", "demo", "--manifest", m.path("absent.toml")))...)
	wantEqual(t, "the name afterwards", m.mounted("demo").Source, client.SourceFresh)
}

// asSaved returns a text in the ways that editors save one.
func asSaved(t *testing.T, text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	forms := map[string]string{"clean": text, "crlf": windows, "bom": "\ufeff" + windows}
	for name, order := range map[string]unicode.Endianness{"utf16le": unicode.LittleEndian, "utf16be": unicode.BigEndian} {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		check(t, err)
		forms[name] = encoded
	}
	return forms
}

func TestFilesAsPeopleSaveThemGiveOneResult(t *testing.T) {
	manifests := asSaved(t, "[[entry]]\npath = '/données/note'\ncontent = '''\ncafé\n'''\n")
	for form, policy := range asSaved(t, "[[route]]\npath = '/données/'\nbackend = 'Volume'\nscope = 'SANDBOX'\nquota = '2 gib'\n") {
		t.Run(form, func(t *testing.T) {
			m := startWithPolicy(t, policy)
			dir := m.mount("demo", "--manifest", m.file("manifest.toml", manifests[form])) + "/données"
			wantFile(t, dir+"/note", "café\n")
			wantEqual(t, "quota", numberFrom(t, dir, `df -B1 --output=size . | tail -1`), 2<<30)
		})
	}
}

func TestBadPolicyNamesItsLineAndStartsNothing(t *testing.T) {
	m := newMachine(t)
	for cause, lines := range map[string]string{
		"qouta":     "path = '/data'\nqouta = '1GiB'",
		"duplicate": "\npath = '/first/'",
		"..":        "\npath = '/data/../etc'",
		"/proc":     "\npath = '/proc/self'",
		"read_only": "path = '/data'\nread_only = 'yes'",
		"floppy":    "path = '/data'\nbackend = 'floppy'",
	} {
		policy := m.file("policy.toml", "[[route]]\npath = '/first'\n[[route]]\n"+lines)
		wantMention(t, m.refuses(exitUsage, "daemon", "--policy", policy), "policy.toml:5:", cause)
		wantMention(t, m.refuses(exitUsage, "daemon", "--detach", "--policy", policy), "policy.toml:5:", cause)
		m.refuses(exitUnreachable, "status")
	}
}

func TestRestartWithABrokenPolicyKeepsTheMountsWorking(t *testing.T) {
	m := startWithPolicy(t, "[[route]]\npath = '/data'")
	dir := m.mount("demo")
	m.file("policy.toml", "[[route]]\npath = ")
	wantMention(t, m.refuses(exitUsage, "daemon", "restart"), "policy.toml:2:")
	writeFile(t, dir+"/data/file", "still served")
	m.loam("snapshot", "demo")
}
