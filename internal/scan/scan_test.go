package scan

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// A tree is a volume that the sandbox would see at /w.
type tree struct {
	*store.Volume
	t *testing.T
}

func newTree(t *testing.T) tree { return tree{store.New(blobtest.New(t).Blobs).View(store.State{}), t} }

func (v tree) create(name string, spec store.NewInode) store.Ino {
	dir, err := v.MkdirAll(path.Dir(name))
	must(v.t, err)
	ino, err := v.Create(store.Request{}, store.Place{Dir: dir, Name: path.Base(name)}, spec)
	must(v.t, err)
	return ino
}

func (v tree) file(name, content string) store.Ino {
	ino := v.create(name, store.NewInode{Mode: syscall.S_IFREG | 0o644})
	v.write(ino, 0, content)
	return ino
}

func (v tree) write(ino store.Ino, offset int64, content string) {
	must(v.t, v.Write(store.Request{}, ino, offset, []byte(content), 0))
}

func (v tree) link(name, target string) {
	v.create(name, store.NewInode{Mode: syscall.S_IFLNK | 0o777, Target: target})
}

func (v tree) scan(temporary ...string) client.Scanned {
	scanned, err := Volumes(v.t.Context(), []Root{{"/w", v.Volume}}, nil, client.ScanRequest{Temporary: temporary})
	must(v.t, err)
	return scanned
}

// findings returns them as PATH:LINE RULE.
func (v tree) findings(temporary ...string) (found []string) {
	for _, f := range v.scan(temporary...).Findings {
		found = append(found, fmt.Sprintf("%s:%d %s", strings.TrimPrefix(f.Path, "/w/"), f.Line, f.Rule))
	}
	return found
}

func utf16(t *testing.T, order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	must(t, err)
	return encoded
}

func TestUTF16IsReadAsTextAndAsBytes(t *testing.T) {
	v, text := newTree(t), strings.Repeat("é", block-20)+"\r\n"+token(t)
	v.file("be", utf16(t, unicode.BigEndian, unicode.UseBOM, text))
	v.file("le", utf16(t, unicode.LittleEndian, unicode.UseBOM, text))
	v.file("marked", "\xff\xfe"+token(t))
	wantFound(t, "findings", v.findings(), "be:2 github-pat", "le:2 github-pat", "marked:1 github-pat")
}

func TestHolesAreSkippedAndJoinNothing(t *testing.T) {
	v, key := newTree(t), token(t)
	v.write(v.file("far", "a\n"), 1<<40, key)
	must(t, v.SetAttr(store.Request{}, v.file("first", key), store.SetSize, store.Attr{Size: 1 << 40}))
	v.write(v.file("split", key[:20]), 1<<20, key[20:])
	v.write(v.file("wide", "\xff\xfea"), 1<<40, utf16(t, unicode.LittleEndian, unicode.IgnoreBOM, key))
	wantFound(t, "findings", v.findings(), "far:2 github-pat", "first:1 github-pat", "wide:1 github-pat")
}

func TestASecretInANameOrALinkIsFoundAndNotShown(t *testing.T) {
	v := newTree(t)
	v.file("a/"+token(t)+"/.bashrc", "true")
	v.link("link", "/"+token(t))
	v.file("store.p12", "\x30")
	wantFound(t, "findings", v.findings(), "a/[redacted]:0 github-pat", "a/[redacted]/.bashrc:0 shell-startup", "link:1 github-pat", "store.p12:0 pkcs12-file")
}

func TestConfigurationThatRunsCodeIsFlagged(t *testing.T) {
	const fsmonitor = "[core]\n\tfsmonitor = ./x\n"
	for name, rule := range map[string]string{
		".git/hooks/post-checkout": ":0 git-hook", "bare/hooks/pre-receive": ":0 git-hook", "a/.husky/_/pre-commit": ":0 git-hook",
		".git/config": ":2 git-fsmonitor", "bare/config": ":2 git-fsmonitor", "bare/config.worktree": ":2 git-fsmonitor", "home/.config/git/config": ":2 git-fsmonitor",
		".bashrc": ":0 shell-startup", "a/.envrc": ":0 shell-startup", "etc/profile.d/a.sh": ":0 shell-startup",
		"a/.claude/settings.json": ":0 agent-settings", ".mcp.json": ":0 agent-settings",
		".git/hooks/pre-commit.sample": "", "src/hooks/useThing.js": "", "src/config": "", "settings.json": "", "a.bashrc": "", "CLAUDE.md": "",
	} {
		v := newTree(t)
		v.file("bare/HEAD", "ref: refs/heads/main\n")
		if v.file(name, fsmonitor); rule == "" {
			wantFound(t, name, v.findings())
		} else {
			wantFound(t, name, v.findings(), name+rule)
		}
	}
	v := newTree(t)
	for _, name := range []string{".claude", ".git/config", ".git/hooks", ".zshrc"} {
		v.link(name, "elsewhere")
	}
	v.file("big/.gitconfig", strings.Repeat("\n", maxGitConfig)+fsmonitor)
	v.file("empty/.bashrc", "")
	v.file("marked/.gitconfig", "\ufeff"+fsmonitor)
	wantFound(t, "findings", v.findings(), ".claude:0 agent-settings", ".git/config:0 git-config-command", ".git/hooks:0 git-hook", ".zshrc:0 shell-startup",
		"big/.gitconfig:0 git-config-command", "marked/.gitconfig:2 git-fsmonitor")
}

var gitConfigCases = map[string]string{
	"[core]\n\tbare = false\n\tfsmonitor = true\n[remote \"origin\"]\n\turl = /srv/a\n[alias]\n\tco = checkout\n[pager]\n\tlog = off": "",
	"[core]\n# fsmonitor = x\n[other]\nfsmonitor = x\n[credential]\nhelper =":                                                         "",

	"[CORE] FSMonitor=x":                          "git-fsmonitor:1",
	"[core]\r\n\r\n  fsmonitor = \"x\" # y\r\n":   "git-fsmonitor:3",
	"[user][core]fsmonitor = \\\nx":               "git-fsmonitor:1",
	"[core]\na = \\\n[user]\nfsmonitor = x":       "git-fsmonitor:4",
	"[user]\n# \\\n[core]\nfsmonitor = x":         "git-fsmonitor:4",
	"[core]\nhooksPath = tools":                   "git-config-command:2",
	"[filter \"a\\\"]b\"] smudge = x":             "git-config-command:1",
	"[diff.word]\ntextconv = x":                   "git-config-command:2",
	"[includeIf \"gitdir:/w/\"]\npath = ../other": "git-config-command:2",
	"[alias]\nst = \"!x\"":                        "git-config-command:2",
}

func TestGitConfigurationIsReadAsGitReadsIt(t *testing.T) {
	for text, want := range gitConfigCases {
		var found []string
		for _, f := range gitCommands(text) {
			found = append(found, fmt.Sprint(f.Rule, ":", f.Line))
		}
		wantFound(t, text, found, strings.Fields(want)...)
	}
}

func FuzzGitCommands(f *testing.F) {
	for text := range gitConfigCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, len(text), func() {
			if len(gitCommands(text+"\n\n[core]\nfsmonitor = x")) == 0 {
				t.Error("the text hides the setting after it")
			}
		})
	})
}

func TestTemporaryInputsAreKnownByName(t *testing.T) {
	v := newTree(t)
	for _, name := range []string{"Uploads/a/b.pdf", "a/b.csv.part", "a/inputs/c.csv", "a/tmp/index.js", "a/x.upload", "tmp/a", "template.txt"} {
		v.file(name, "x")
	}
	const rule = ":0 temporary-input"
	wantFound(t, "by default", v.findings(), "Uploads/a/b.pdf"+rule, "a/b.csv.part"+rule, "tmp/a"+rule)
	wantFound(t, "with patterns", v.findings("inputs", "*.upload"), "Uploads/a/b.pdf"+rule, "a/b.csv.part"+rule, "a/inputs/c.csv"+rule, "a/x.upload"+rule, "tmp/a"+rule)
	for _, bad := range [][]string{{""}, {"["}, {"a/b"}, {strings.Repeat("a", maxPatternBytes+1)}, strings.Split(strings.Repeat("a", maxPatterns+1), "")} {
		if _, err := Volumes(t.Context(), nil, nil, client.ScanRequest{Temporary: bad}); !errors.Is(err, fault.Usage) {
			t.Errorf("%.20q gives %v", bad, err)
		}
	}
}

func TestManyFindingsOfOneKindOrFileCrowdOutNoOther(t *testing.T) {
	v := newTree(t)
	for i := range maxOfKind + 1 {
		v.file(fmt.Sprint("tmp/", i), "")
	}
	v.file("tmp/z/many", strings.Repeat(token(t)+"\n", 2*maxOfFile))
	v.file("tmp/z/one", token(t))
	scanned, kinds := v.scan(), map[client.FindingKind]int{}
	for _, f := range scanned.Findings {
		kinds[f.Kind]++
	}
	if !scanned.More || scanned.Files != maxOfKind+3 || kinds[client.FindingTemporary] != maxOfKind || kinds[client.FindingSecret] != maxOfFile+1 {
		t.Errorf("%d files, findings %v, more %v", scanned.Files, kinds, scanned.More)
	}
}

func TestATreeDeeperThanAnyPathIsScanned(t *testing.T) {
	v := newTree(t)
	v.file(strings.Repeat("directory/", 1000)+".bashrc", token(t))
	findings := v.scan().Findings
	if len(findings) != 2 || len(findings[0].Path) > maxPath || !strings.HasSuffix(findings[0].Path, "/directory/.bashrc") {
		t.Errorf("found %.200v", findings)
	}
}
