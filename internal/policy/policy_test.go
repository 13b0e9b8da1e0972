package policy

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/loamfs/loam/internal/fault"
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func sample(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func mustLoad(t *testing.T, content string) *Policy {
	t.Helper()
	p, err := Load(write(t, "policy.toml", content))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Policy{}), cmpopts.IgnoreFields(Policy{}, "Hash")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func wantRefusal(t *testing.T, err error, kind fault.Kind, fragment string) {
	t.Helper()
	switch {
	case !errors.Is(err, kind) || !strings.Contains(err.Error(), fragment):
		t.Errorf("got %v, want a %s error with %q", err, kind, fragment)
	case strings.ContainsAny(err.Error(), "\n\r\x1b") || len(err.Error()) > 600:
		t.Errorf("not one plain line: %q", err)
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

// savedForms returns a text as different editors save it.
func savedForms(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"clean":           text,
		"byte-order mark": "\ufeff" + text,
		"CRLF":            crlf,
		"UTF-16LE, CRLF":  inUTF16(binary.LittleEndian, crlf),
		"UTF-16BE":        inUTF16(binary.BigEndian, text),
		"no last newline": strings.TrimSpace(text),
	}
}

func TestPolicyAsPeopleSaveIt(t *testing.T) {
	snapshots := Rule{KeepLast: 5, KeepWithin: 12 * time.Hour, ExpireAfter: 60 * day}
	want := &Policy{
		Routes: Routes{
			{Path: "/data", Backend: Host, Source: "/srv/données", ReadOnly: true},
			{Path: "/memories", Backend: Volume, Scope: ScopeUser, Quota: 500_000_000},
			{Path: "/scratch", Backend: Scratch, Scope: ScopeMount},
			{Path: "/secrets", Backend: Secret, Scope: ScopeMount, ReadOnly: true},
			{Path: "/workspace", Backend: Volume, Scope: ScopeSandbox, Quota: 20 << 30, Inodes: 1_000_000, Exclude: []string{".env", "*.pem"}},
			{Path: "/workspace/outputs", Backend: Volume, Scope: ScopeSandbox},
		},
		RequireUser:  true,
		IdleSnapshot: 90 * time.Second,
		UserQuota:    20_000_000_000,
		TenantQuota:  1 << 40,
		HostSources:  []string{"/srv/models"},
		Socket:       Socket{Verbs: []Verb{VerbSnapshot, VerbFork}, MaxRequestBytes: 64 << 10, MaxConnections: 4, RequestsPerSecond: 10, MaxSnapshots: 100, MaxArtifacts: 1000, ArtifactScopes: []Scope{ScopeSandbox, ScopeUser}},
		Promote:      Promote{MaxSize: 100 << 20, Types: []string{"application/pdf", "text/*"}, Validator: []string{"/usr/local/bin/check", "--strict"}, ValidatorTimeout: 10 * time.Second, PinSnapshot: true},
		Retention:    Retention{Rule: snapshots, AnyDrive: snapshots, Artifacts: Default().Retention.Artifacts},
		stated:       map[string]bool{"/data": true, "/memories": true, "/outputs": true, "/workspace": true, "/workspace/outputs": true},
	}
	clean := sample(t, "policy.toml")
	forms := savedForms(clean)
	for name, pairs := range map[string][]string{
		"trailing slashes": {`"/workspace"`, `"/workspace/"`, `/outputs"`, `/outputs//"`, `/models"`, `/models/"`},
		"other units":      {`"20 GB"`, `"20g"`, `"20GiB"`, `"20480 mib"`, `"500MB"`, "500_000_000", `"60d"`, `"1440h"`, `"90s"`, `"1M 30S"`},
		"letter case":      {`"volume"`, `"VOLUME"`, `"sandbox"`, `"Sandbox"`, `"fork"`, `"Fork"`, "read_only", "Read-Only", "[socket]", "[SOCKET]"},
		"mixed headers":    {"[[route]]\npath = \"/memories\"", "[[Route]]\nPath = \"/memories\""},
	} {
		forms[name] = strings.NewReplacer(pairs...).Replace(clean)
	}
	for name, content := range forms {
		t.Run(name, func(t *testing.T) { wantEqual(t, mustLoad(t, content), want) })
	}
}

func TestEmptyPolicyIsTheDefault(t *testing.T) {
	wantEqual(t, mustLoad(t, "# nothing yet\n"), Default())
}

func TestBadPolicyNamesFileLineAndCause(t *testing.T) {
	const route = "# a comment\n[[route]]\n"
	for content, want := range map[string]string{
		"\ncolour = 1":                             `policy.toml:2: unknown key "colour"`,
		"\"\\u001b[2J\\n\" = 1":                    `:1: unknown key "\x1b[2J\n"`,
		"[socket]\nverbs = [\n\"log\",\n\"rm\"]":   `:4: verbs: "rm" is not possible`,
		"[socket]\nverbs = \"log\"":                `:2: verbs is text in quotes; write a list`,
		"[socket]\nmax_connections = 0":            `:2: max_connections: "0" is out of range`,
		"[sandbox]\nidle_snapshot = 300":           `:2: idle_snapshot: "300" is not a length of time`,
		"[quota]\nuser = \"1g\"\nUser = \"2g\"":    `:3: duplicate key "User"`,
		"[quota]\nuser = \"1g\"\nuser = \"2g\"":    `:3: this is not valid TOML`,
		"[route]\npath = \"/a\"":                   `:1: route is a table; write a list of tables`,
		"\n\n# caf\xe9\n":                          `:3: this is not UTF-8`,
		route + "quota = \"1g\"":                   `:2: a route needs path`,
		route + "path = /a":                        `:3: this is not valid TOML`,
		route + "path =\u00a0'/a'":                 `:3: this is not valid TOML: the character U+00A0`,
		route + "path = “/a”":                      `:3: this is not valid TOML: the character U+201C '“'`,
		route + "path = 7":                         `:3: path: the value is a whole number`,
		route + `path = "data"`:                    `:3: path: "data" is not an absolute path`,
		route + `path = "/workspace/../etc"`:       `:3: path: "/workspace/../etc" contains ".."`,
		route + `path = "//proc/./sys"`:            `:3: path: a route at "//proc/./sys" would cover /proc`,
		route + `path = "/run"`:                    `would cover /run/loam`,
		route + `path = "/secrets/x"`:              `:3: the route "/secrets/x" lies inside the secret route`,
		route + "path = \"/a\"\nqouta = 1":         `:4: unknown key "qouta"`,
		route + "path = \"/a\"\nquota = \"1,5g\"":  `:4: quota: the comma`,
		route + "path = \"/a\"\nquota = -1":        `:4: quota: "-1" is not a size`,
		route + "path = \"/a\"\nread_only = 'no'":  `:4: read_only: the value is text in quotes; write true or false`,
		route + "path = \"/a\"\nbackend = \"s4\"":  `:4: backend: "s4" is not possible`,
		route + "path = \"/a\"\nsource = \"/x\"":   `:4: source does not apply to the volume back end`,
		route + "path = \"/a\"\nbackend = 'host'":  `:2: the host back end needs source`,
		route + "path = \"/a\"\nexclude = ['a/b']": `:4: exclude: "a/b" is not a file name`,
		route + "path = \"/a\"\nexclude = ['[a']":  `:4: exclude: "[a" is not a valid pattern`,

		route + "path = \"/workspace\"\nbackend = \"none\"":  `:3: commands start in /workspace`,
		route + "path = \"/secrets\"\nread_only = false":     `:4: secrets, s3 routes and a drive's snapshots cannot be writable`,
		route + "path = \"/a\"\n" + route + "path = \"/a/\"": `:6: duplicate route "/a", first given on line 3`,

		"a = " + strings.Repeat("[", 9000) + strings.Repeat("]", 9000): "nested more than",
		"a = " + strings.Repeat("[", 500_000):                          "not valid TOML",
		strings.Repeat("a.", 400_000) + "a = 1":                        "nested more than",
		"a = [" + strings.Repeat("1,", 100_000) + "]":                  "more than 20000 values",
		strings.Repeat("#", maxFileBytes+1):                            "larger than 1 MiB",
		strings.Repeat("k", 100_000) + " = 1":                          "unknown key",
	} {
		_, err := Load(write(t, "policy.toml", content))
		wantRefusal(t, err, fault.Usage, want)
	}
	_, err := Load(filepath.Join(t.TempDir(), "absent.toml"))
	wantRefusal(t, err, fault.NotFound, "absent.toml")
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]int64{"20GiB": 20 << 30, " 20 gb ": 20e9, "20g": 20e9, "1.5Ki": 1536, "4096": 4096, "": 0, "0": 0, "20 gigs": 0, "9EiB": 0} {
		if got, err := ParseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]time.Duration{"30d": 720 * time.Hour, "1D 12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "30": 0, "d": 0, "-1h": 0, "1d-1h": 0, "999999d": 0} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestConfig(t *testing.T) {
	config, err := LoadConfig(t.TempDir())
	if err != nil || config != (Config{}) {
		t.Errorf("without a file: %+v, %v", config, err)
	}
	for _, content := range savedForms("policy = 'rules.toml'\nvolume-plugin = '/run/p.sock'\ngroup = 'agents'\n") {
		home := filepath.Dir(write(t, "config.toml", content))
		config, err := LoadConfig(home)
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, config, Config{Policy: filepath.Join(home, "rules.toml"), VolumePlugin: "/run/p.sock", Group: "agents"})
	}
	_, err = LoadConfig(filepath.Dir(write(t, "config.toml", "\npolicies = 'x'")))
	wantRefusal(t, err, fault.Usage, `config.toml:2: unknown key "policies"`)
}
