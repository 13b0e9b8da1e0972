package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// try runs a command line against a home that has no daemon.
func try(t *testing.T, args ...string) (code int, stdout, stderr string) {
	home := filepath.Join(t.TempDir(), "home")
	t.Setenv("LOAM_HOME", "")
	t.Setenv("LOAM_SOCKET", filepath.Join(home, "control.sock")) // A socket alone never starts one.
	var out, errs strings.Builder
	code = execute(args, &out, &errs)
	return code, out.String(), errs.String()
}

func TestFlagsMayStandAnywhere(t *testing.T) {
	root := command{subcommands: commands()}
	for text, want := range map[string]commandLine{
		"rm x --artifacts":                 {verbs: []string{"rm"}, flags: []string{"--artifacts"}, operands: []string{"x"}},
		"--home daemon daemon stop --json": {verbs: []string{"daemon", "stop"}, flags: []string{"--home=daemon", "--json"}, json: true},
		"artifact get a -o f b":            {verbs: []string{"artifact", "get"}, flags: []string{"-o=f"}, operands: []string{"a", "b"}},
		"snapshot help h --label a=1,b":    {verbs: []string{"snapshot"}, flags: []string{"--label=a=1,b"}, operands: []string{"help", "h"}},
		"promote a -- --json":              {verbs: []string{"promote"}, operands: []string{"a", "--json"}},
		"--user u run a -- ls --json -- x": {verbs: []string{"run"}, flags: []string{"--user=u"}, operands: []string{"a"}, tail: []string{"ls", "--json", "--", "x"}},
	} {
		if got, err := arrange(root, strings.Fields(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestMisuseIsOneLineAndExit2(t *testing.T) {
	for _, text := range []string{
		"snapshto demo", "--bogus", "artifact", "artifact put", "daemon halt", "status extra", "rm", "rm a b", "rm a --dry-run", "rm a ---json",
		"mount a", "mount a/b dir", "mount a dir --user", "mount a dir --user=", "mount a dir --user=\xff", "mount a dir --owner 1000",
		"mount a dir --memories rw", "mount a dir --drive data", "mount a dir --secret key", "run a", "run a ls -l", "run a b -- ls",
		"run a --image i --runtime lxc -- ls", "attach a", "fork a b --count 0", "fork a b --count x", "snapshot a --label x", "cat a",
		"drive create a --size 0", "drive create a --size lots", "list --tenant ../x", "\x1b[2J",
	} {
		code, stdout, stderr := try(t, strings.Fields(text)...)
		if code != 2 || stdout != "" || strings.Count(stderr, "\n") != 1 || strings.Contains(stderr, "\x1b") {
			t.Errorf("%q: exit %d, stdout %q, stderr %q", text, code, stdout, stderr)
		}
		var reply client.ErrorReply
		_, _, stderr = try(t, append([]string{"--json"}, strings.Fields(text)...)...)
		if err := json.Unmarshal([]byte(stderr), &reply); err != nil || reply.Error.Code != client.Usage {
			t.Errorf("%q with --json: stderr %q", text, stderr)
		}
	}
}

func TestNoDaemonIsExit7(t *testing.T) {
	if code, _, stderr := try(t, "list"); code != 7 || !strings.Contains(stderr, "loam daemon") {
		t.Errorf("exit %d, stderr %q", code, stderr)
	}
}

func TestEveryCommandHasHelpAValidExampleAndDocs(t *testing.T) {
	docs, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	root := command{subcommands: commands()}
	var visit func(verbs []string, c command)
	visit = func(verbs []string, c command) {
		for _, sub := range c.visibleCommands() {
			visit(append(slices.Clone(verbs), sub.name), sub)
		}
		if code, stdout, _ := try(t, append(slices.Clone(verbs), "--help")...); code != 0 || !strings.Contains(stdout, "Example: loam ") || !strings.Contains(stdout, c.example) {
			t.Errorf("%v --help: exit %d, stdout %q", verbs, code, stdout)
		}
		if c.action == nil {
			return
		}
		if line, err := arrange(root, strings.Fields(strings.TrimPrefix(c.example, "loam"))); err != nil || !slices.Equal(line.verbs, verbs) {
			t.Errorf("the example of %v: %v", verbs, err)
		}
		words := []string{"`" + strings.Join(verbs, " ")}
		for _, flag := range c.allFlags() {
			words = append(words, "--"+flag.Names()[0])
		}
		for _, word := range words {
			if !strings.Contains(string(docs), word) {
				t.Errorf("docs/cli.md lacks %s of %v", word, verbs)
			}
		}
	}
	visit(nil, root)
}
