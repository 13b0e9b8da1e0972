package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/loamfs/loam/internal/fault"
)

// Manifest is what a fresh sandbox starts with. Its JSON form is a manifest too.
type Manifest struct {
	Image   string            `json:"image,omitempty"`
	Setup   []string          `json:"setup,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Entries []Entry           `json:"entry,omitempty"`
	Routes  []Route           `json:"route,omitempty"`
}

// Entry puts something at Path. Exactly one of Content, File, Dir, Tar, Git and Artifact is set.
type Entry struct {
	Path    string  `json:"path"`
	Content *string `json:"content,omitempty"`
	Mode    string  `json:"mode,omitempty"` // of Content, in octal
	File    string  `json:"file,omitempty"`
	Dir     string  `json:"dir,omitempty"`
	Tar     string  `json:"tar,omitempty"`
	Git     string  `json:"git,omitempty"`
	Ref     string  `json:"ref,omitempty"`

	Artifact string `json:"artifact,omitempty"` // an id, SANDBOX/NAME, user:NAME or tenant:NAME
	Version  int    `json:"version,omitempty"`  // of Artifact; 0 is the newest
}

// Perm returns the permission bits of the file that Content makes.
func (e Entry) Perm() uint32 {
	if bits, err := strconv.ParseUint(e.Mode, 8, 12); err == nil {
		return uint32(bits)
	}
	return 0o644
}

// LoadManifest reads a manifest in TOML or JSON. Relative host paths in it are
// relative to its own directory.
func LoadManifest(path string) (*Manifest, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	doc, err := load(path, parseTOMLOrJSON)
	if err != nil {
		return nil, err
	}
	return readManifest(doc, dir)
}

// ParseManifest is LoadManifest for a file that has been read already. Unless
// its name is an absolute path, host paths in it must be absolute.
func ParseManifest(name string, data []byte) (*Manifest, error) {
	doc, err := parse(name, data, parseTOMLOrJSON)
	if err != nil {
		return nil, err
	}
	if filepath.IsAbs(name) {
		return readManifest(doc, filepath.Dir(name))
	}
	return readManifest(doc, "")
}

// CheckEntries refuses entries that would land anywhere but in the sandbox's own volumes.
func (m *Manifest) CheckEntries(routes Routes) error {
	for _, entry := range m.Entries {
		route, rest, ok := routes.Find(entry.Path)
		switch {
		case !ok || route.Backend != Volume || route.Scope != ScopeSandbox:
			return fault.Usage.Errorf("the manifest's entry %q is not in a volume of the sandbox's own; put it under %s", entry.Path, Workspace)
		case rest == "/" && (entry.Content != nil || entry.File != ""):
			return fault.Usage.Errorf("the manifest's entry %q is a file, but that path is a route; add the file's name", entry.Path)
		}
	}
	return nil
}

func readManifest(doc *document, dir string) (*Manifest, error) {
	var m Manifest
	top := doc.top("image", "setup", "env", "entry", "route")
	read(top, "image", &m.Image, textAs(operand))
	readList(top, "setup", &m.Setup, textAs(withoutNUL))
	m.Env = readEnv(top)
	m.Routes = readRoutes(top, defaultRoutes(), refuseRetention)

	lines := map[string]int{}
	for _, t := range top.tables("entry", "path", "content", "mode", "file", "dir", "tar", "git", "ref", "artifact", "version") {
		entry := readEntry(t, dir)
		if first, twice := lines[entry.Path]; twice {
			t.failf("path", "duplicate entry %q, first given on line %d; keep one", entry.Path, first)
		}
		lines[entry.Path] = t.line("path")
		m.Entries = append(m.Entries, entry)
	}
	if doc.err != nil {
		return nil, doc.err
	}
	return &m, nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func readEnv(top table) map[string]string {
	var env map[string]string
	for _, v := range top.member("env", kindTable, "it as a table, under [env]").children {
		setting, err := textAs(withoutNUL)(v)
		switch _, twice := env[v.key]; {
		case !variableName.MatchString(v.key):
			top.doc.failf(v.line, "%s cannot name a variable; use letters, digits and _", quote(v.key))
		case twice:
			top.doc.failf(v.line, "duplicate variable %s; keep one", quote(v.key))
		case err != nil:
			top.doc.failf(v.line, "%s: %w", quote(v.key), err)
		case env == nil:
			env = map[string]string{v.key: setting}
		default:
			env[v.key] = setting
		}
	}
	return env
}

func readEntry(t table, dir string) Entry {
	var entry Entry
	t.require("path", "an entry")
	read(t, "path", &entry.Path, textAs(cleanPath))
	read(t, "content", &entry.Content, textAs(func(s string) (*string, error) { return &s, nil }))
	read(t, "mode", &entry.Mode, textAs(octalMode))
	read(t, "file", &entry.File, hostPath(dir))
	read(t, "dir", &entry.Dir, hostPath(dir))
	read(t, "tar", &entry.Tar, hostPath(dir))
	read(t, "git", &entry.Git, repository(dir))
	read(t, "ref", &entry.Ref, textAs(operand))
	read(t, "artifact", &entry.Artifact, textAs(operand))
	read(t, "version", &entry.Version, atLeast[int](1))

	all := []string{"content", "file", "dir", "tar", "git", "artifact"}
	var given []string
	for _, source := range all {
		if t.has(source) {
			given = append(given, source)
		}
	}
	switch {
	case len(given) == 0:
		t.failf("path", "the entry has no source; add one of %s", join(all))
	case len(given) > 1:
		t.failf(given[1], "the entry has more than one source (%s); keep one", join(given))
	case t.has("ref") && !t.has("git"):
		t.failf("ref", "ref applies only to git; remove it")
	case t.has("version") && !t.has("artifact"):
		t.failf("version", "version applies only to artifact; remove it")
	case t.has("mode") && !t.has("content"):
		t.failf("mode", "mode applies only to content; remove it")
	}
	return entry
}

func octalMode(mode string) (string, error) {
	if _, err := strconv.ParseUint(mode, 8, 12); err != nil {
		return "", fmt.Errorf(`%s is not a mode; write it in octal, such as "0755"`, quote(mode))
	}
	return mode, nil
}

func withoutNUL(s string) (string, error) {
	if strings.ContainsRune(s, 0) {
		return "", errors.New("the text contains a NUL; remove it")
	}
	return s, nil
}

// operand accepts text that another program can only take as a plain argument.
func operand(s string) (string, error) {
	switch s = strings.TrimSpace(s); {
	case s == "":
		return "", errors.New("the value is empty; fill it in or remove the key")
	case strings.HasPrefix(s, "-"):
		return "", fmt.Errorf("%s would be read as an option; remove the leading -", quote(s))
	case strings.ContainsFunc(s, unicode.IsControl):
		return "", fmt.Errorf("%s contains a control character; remove it", quote(s))
	}
	return s, nil
}

// hostPath makes a path on the host absolute, relative to dir if there is one.
func hostPath(dir string) converter[string] {
	return textAs(func(name string) (string, error) {
		switch {
		case name == "" || strings.ContainsRune(name, 0):
			return "", fmt.Errorf("%s is not a path; correct it or remove the key", quote(name))
		case filepath.IsAbs(name):
			return filepath.Clean(name), nil
		case dir == "":
			return "", fmt.Errorf("%s is relative, and the manifest is not a file; write an absolute path", quote(name))
		}
		return filepath.Join(dir, name), nil
	})
}

// repository reads where to clone from. As for git, that is a local path unless
// a colon comes before the first slash.
func repository(dir string) converter[string] {
	return func(v *value) (string, error) {
		location, err := textAs(operand)(v)
		if err != nil {
			return "", err
		}
		first, _, _ := strings.Cut(location, "/")
		switch {
		case strings.Contains(first, "::") && !strings.Contains(first, "["):
			return "", fmt.Errorf("%s asks git to run a helper program; use a path or an ssh, https or file address", quote(first))
		case strings.Contains(first, ":"):
			return location, nil
		}
		return hostPath(dir)(&value{kind: kindText, text: location})
	}
}
