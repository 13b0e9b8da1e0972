package policy

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func TestManifestAsPeopleSaveIt(t *testing.T) {
	want := &Manifest{
		Image: "node:22",
		Setup: []string{"npm ci"},
		Env:   map[string]string{"CI": "true", "http_proxy": ""},
		Entries: []Entry{
			{Path: "/workspace/repo", Git: "/jobs/app.git", Ref: "main"},
			{Path: "/workspace/run.sh", Content: new("#!/bin/sh\necho é\n"), Mode: "0755"},
			{Path: "/workspace/data", Tar: "/srv/data.tar.zst"},
		},
		Routes: []Route{{Path: "/cache", Backend: Volume, Scope: ScopeSandbox, Quota: 2 << 30}},
	}
	encoded, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	for _, clean := range []string{sample(t, "manifest.toml"), sample(t, "manifest.json"), string(encoded)} {
		for form, content := range savedForms(clean) {
			got, err := ParseManifest("/jobs/manifest", []byte(content))
			if err != nil {
				t.Fatalf("%s: %v", form, err)
			}
			wantEqual(t, got, want)
		}
	}
	wantEqual(t, []uint32{want.Entries[0].Perm(), want.Entries[1].Perm()}, []uint32{0o644, 0o755})
}

func TestBadManifestNamesFileLineAndCause(t *testing.T) {
	const entry = "[[entry]]\npath = '/workspace/a'\n"
	for content, want := range map[string]string{
		entry:                                            "m:2: the entry has no source",
		entry + "content = ''\ntar = '/t'":               "m:4: the entry has more than one source",
		entry + "file = 'near'":                          `m:3: file: "near" is relative`,
		entry + "git = '--bare'":                         `m:3: git: "--bare" would be read as an option`,
		entry + "git = 'ext::helper'":                    "m:3: git: \"ext::helper\" asks git to run a helper",
		entry + "git = '/r'\nref = ' -b'":                `m:4: ref: "-b" would be read as an option`,
		entry + "dir = '/d'\nref = 'main'":               "m:4: ref applies only to git",
		entry + "content = ''\nmode = 755":               "m:4: mode: the value is a whole number",
		entry + "dir = '/d'\n" + entry + "dir = '/e'":    `m:5: duplicate entry "/workspace/a"`,
		"[[entry]]\npath = '/workspace/../x'\ndir = '/'": `m:2: path: "/workspace/../x" contains ".."`,
		"image = '--rm'":                                 "m:1: image:",
		"[env]\n'A=B' = 'c'":                             `m:2: "A=B" cannot name a variable`,
		"[env]\nCI = true":                               `m:2: "CI": the value is true or false; write text in quotes`,
		"{\n\"image\": \"a\",\n\"image\": \"b\"}":        `m:3: duplicate key "image"`,
		"{\"entry\": [{}],\n\"entry\": [{}]}":            `m:2: duplicate key "entry"`,
		"{\"entry\": [\n{\"path\": \"/a\",\n\"x\": 1}]}": `m:3: unknown key "x"`,
		"{\n\"setup\": [\"a\",]\n}":                      "m:2: this is not valid JSON",
		"{}\n{}":                                         "m:2: this is not valid JSON",
		`{"a":` + strings.Repeat("[", 900_000):           "m:1: this is not valid JSON",
	} {
		_, err := ParseManifest("m", []byte(content))
		wantRefusal(t, err, fault.Usage, want)
	}
	for content, want := range map[string]string{"": "not valid JSON", "// note\n{}": "not valid JSON", "[]": "holds a list", "{\n“image”: 1}": ":2: this is not valid JSON: the character U+201C"} {
		_, err := ParseManifest("m.json", []byte(content))
		wantRefusal(t, err, fault.Usage, want)
	}
}

func TestEntriesLandInTheSandboxsOwnVolumes(t *testing.T) {
	for _, entry := range []Entry{{Path: "/memories/a", Dir: "/d"}, {Path: "/scratch/a", Dir: "/d"}, {Path: "/etc/a", Dir: "/d"}, {Path: Workspace, File: "/f"}} {
		m := Manifest{Entries: []Entry{entry}}
		wantRefusal(t, m.CheckEntries(Default().Routes), fault.Usage, entry.Path)
	}
	m := Manifest{Entries: []Entry{{Path: Workspace, Dir: "/d"}, {Path: "/outputs/a", File: "/f"}}}
	wantEqual(t, m.CheckEntries(Default().Routes), nil)
}

// FuzzManifest holds that any input is refused in one line, or survives the trip to the daemon unchanged.
func FuzzManifest(f *testing.F) {
	f.Add(sample(f, "manifest.toml"))
	f.Add(sample(f, "manifest.json"))
	f.Add("[[entry]]\npath = '/workspace/a'\nartifact = 'demo/a'\nversion = 2")
	f.Add("[[route]]\npath = '/outputs'\nbackend = 'none'\n[[route]]\npath = '/s'\nbackend = 'secret'")
	f.Fuzz(func(t *testing.T, content string) {
		var m *Manifest
		var err error
		alloctest.Bound(t, len(content), func() { m, err = ParseManifest("/m", []byte(content)) })
		if err != nil {
			if !errors.Is(err, fault.Usage) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("%q", err)
			}
			return
		}
		encoded, err := json.Marshal(m)
		if err != nil {
			t.Fatal(err)
		}
		again, err := ParseManifest("m", encoded)
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, again, m)
	})
}
