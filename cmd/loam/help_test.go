package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestSlipsGetASuggestion(t *testing.T) {
	for text, want := range map[string]string{
		"snapshto demo": `"snapshot"`, "stop": `"daemon stop"`, "artifact lsit demo": `"list"`, "gc --dryrun": `"--dry-run"`, "list --jsno": `"--json"`,
		"xyzzy": "", "gc --xyzzy": "", "__complet": `"completion"`,
	} {
		_, _, stderr := try(t, strings.Fields(text)...)
		_, got, _ := strings.Cut(stderr, "did you mean ")
		if got, _, _ = strings.Cut(got, "?"); got != want {
			t.Errorf("%s: got %q, want the suggestion %s", text, stderr, want)
		}
	}
}

func TestColumnsLineUpAroundWideCharacters(t *testing.T) {
	if got, want := aligned("山田\tx\nadam\ty\n"), "山田  x\nadam  y\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheManualPageFormatsWithEveryExample(t *testing.T) {
	_, source, _ := try(t, "man")
	var warnings strings.Builder
	format := exec.Command("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n")
	format.Stdin, format.Stderr = strings.NewReader(source), &warnings
	text, err := format.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("groff: %v: %s", err, &warnings)
	}
	var visit func(c command)
	visit = func(c command) {
		if !strings.Contains(string(text), c.example) {
			t.Errorf("the page lacks %q", c.example)
		}
		for _, sub := range c.visibleCommands() {
			visit(sub)
		}
	}
	visit(rootCommand())
}
