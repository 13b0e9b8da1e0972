package diff

import (
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
)

func TestPatternsMatchAsInGitignore(t *testing.T) {
	// A name that ends in a slash is a directory.
	for lines, c := range map[string]struct{ matched, passed []string }{
		"*.log":             {[]string{"a.log", "deep/er/.log", "dir.log/"}, []string{"a.logs", "a.log/inside"}},
		"*.log\r\n!keep*\n": {[]string{"a.log"}, []string{"keep.log"}},
		"build/":            {[]string{"build/", "src/build/"}, []string{"build"}},
		"/top":              {[]string{"top"}, []string{"src/top"}},
		"doc/*.md":          {[]string{"doc/a.md"}, []string{"src/doc/a.md", "doc/sub/a.md"}},
		"a/**/z":            {[]string{"a/z", "a/b/z/z"}, []string{"a/b", "b/a/z"}},
		"out/**":            {[]string{"out/a", "out/a/b"}, []string{"out/"}},
		"*.py[cod]  ":       {[]string{"a.pyc"}, []string{"a.py"}},
		"[!a]":              {[]string{"b"}, []string{"a"}},
		"[._-]x\n[-+]y":     {[]string{"-x", "_x", "-y"}, []string{"ax", "ay"}},
		"v[[:digit:]]":      {[]string{"v1"}, []string{"vd"}},
		`\[!a]`:             {[]string{"[!a]"}, []string{"b"}},
		"#a\n\\#b\nc\\ \n[": {[]string{"#b", "c "}, []string{"#a", "c", "["}},
		"caf\xe9*":          {[]string{"caf\xe9s"}, []string{"cafes"}},
	} {
		all := parsePatterns(strings.Lines(lines))
		for _, name := range slices.Concat(c.matched, c.passed) {
			trimmed, isDir := strings.CutSuffix(name, "/")
			if got, _ := all.match(trimmed, isDir); got != slices.Contains(c.matched, name) {
				t.Errorf("%q against %q gave %v", lines, name, got)
			}
		}
	}
}

func FuzzPatterns(f *testing.F) {
	f.Add("*.log\n!/a/**/[!b]/\n", "a/b/c")
	f.Add(strings.Repeat("**/a/", 40)+"b", strings.Repeat("a/", 200))
	f.Fuzz(func(t *testing.T, lines, name string) {
		alloctest.Bound(t, len(lines)+len(name), func() { parsePatterns(strings.Lines(lines)).match(name, true) })
	})
}
