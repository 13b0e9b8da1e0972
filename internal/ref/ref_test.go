package ref

import (
	"errors"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Ref{
		"demo":                      {Sandbox, "demo", ""},
		"drive":                     {Sandbox, "drive", ""},
		"a.b_c-1@latest~12":         {Sandbox, "a.b_c-1", "latest~12"},
		"drive/data@v1":             {Drive, "data", "v1"},
		"memories/auth0|123":        {Memories, "auth0|123", ""},
		"memories/@handle":          {Memories, "@handle", ""},
		"memories/a@b c":            {Memories, "a@b c", ""},
		"memories/a@example.org@v1": {Memories, "a@example.org", "v1"},
		strings.Repeat("n", 128):    {Sandbox, strings.Repeat("n", 128), ""},
	} {
		got, err := Parse(text)
		if err != nil || got != want || got.String() != text {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestBadRefsGetOneShortLine(t *testing.T) {
	for _, text := range []string{
		"", ".", "..", "-x", "a/b", "a b", "a\n", "é", "a@", "@v1", "a@b@c", "a@latest~", "a@latest~-1", "a@v1~1",
		"drive/", "drive/../a", "memories/", "memories/a\x1b[2J", "memories/\xff", "memories/" + strings.Repeat("u", 257),
		strings.Repeat("n", 129), strings.Repeat("n", 1<<20),
	} {
		_, err := Parse(text)
		if !errors.Is(err, fault.Usage) || strings.ContainsAny(err.Error(), "\n\x1b") || len(err.Error()) > 400 {
			t.Errorf("Parse(%.40q): %.500v", text, err)
		}
	}
}

func TestSplitPath(t *testing.T) {
	for text, want := range map[string][2]string{
		"demo":                             {"demo", ""},
		"demo@v1:/workspace/a:b":           {"demo@v1", "/workspace/a:b"},
		"demo:notes.txt":                   {"demo", "notes.txt"},
		"memories/urn:user:7:/notes.md":    {"memories/urn:user:7", "/notes.md"},
		"memories/https://example.org/7:/": {"memories/https://example.org/7", "/"},
	} {
		if ref, path := SplitPath(text); ref != want[0] || path != want[1] {
			t.Errorf("SplitPath(%q) = %q, %q; want %q", text, ref, path, want)
		}
	}
}

func TestTextMayHaveJoinersAndNoOtherInvisibles(t *testing.T) {
	for text, want := range map[string]bool{"گزارش\u200cها.pdf": true, "👩\u200d💻": true, "a\u202eb": false, "a\u200bb": false, "a\tb": false} {
		if IsText(text, 100) != want {
			t.Errorf("IsText(%q) is not %v", text, want)
		}
	}
}

func TestParsePairs(t *testing.T) {
	pairs, err := ParsePairs("label", []string{"a=1,b=2", "empty="})
	if err != nil || len(pairs) != 2 || pairs["a"] != "1,b=2" {
		t.Errorf("got %v, %v", pairs, err)
	}
	for _, items := range [][]string{{"a"}, {"=1"}, {"a=1", "a=2"}, {"a=\n"}, {"a=" + strings.Repeat("v", maxValue+1)}} {
		if _, err := ParsePairs("label", items); !errors.Is(err, fault.Usage) {
			t.Errorf("ParsePairs(%.40q): %v", items, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"demo@latest~2:/workspace/a", "drive/data@v1", "memories/a@example.org@v1:/notes"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, len(text), func() {
			_, _ = ParseSandbox(text)
			_, _, _ = ParseOwner(text)
			_, _ = ParsePairs("label", strings.Split(text, ","))
			name, _ := SplitPath(text)
			if r, err := Parse(name); err == nil && r.String() != name {
				t.Fatalf("%q was read as %+v", name, r)
			}
		})
	})
}
