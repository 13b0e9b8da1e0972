package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
)

var filesRows = map[string]row{
	"ls":          {true, []string{`/v1/files?ref=$REF&path=$PATH`}},
	"cat":         {true, []string{`/v1/files/content?ref=$REF&path=$PATH`}},
	"glob":        {false, []string{`/v1/files/glob?ref=$REF&path=$PATH&pattern=*`}},
	"grep":        {false, []string{`/v1/files/grep?ref=$REF&path=$PATH&pattern=canary`}},
	"write-file":  {false, []string{`/v1/files/content?ref=$REF&path=$PATH text`}},
	"edit-file":   {false, []string{`/v1/files/edit {"ref":"$REF","path":"$PATH","old":"canary","new":"x"}`}},
	"delete-file": {false, []string{`/v1/files?ref=$REF&path=$PATH`}},
}

func (f *fixture) write(path, content string) (client.FileChange, error) {
	return f.host.WriteFile(f.t.Context(), client.WriteFileRequest{Ref: "demo", Path: path, Content: strings.NewReader(content)})
}

func (f *fixture) edit(path, old, with string, all bool) (client.FileChange, error) {
	return f.host.EditFile(f.t.Context(), client.EditFileRequest{Ref: "demo", Path: path, Old: old, New: with, All: all})
}

func (f *fixture) delete(path string, recursive bool) (client.FileChange, error) {
	return f.host.DeleteFile(f.t.Context(), client.DeleteFileRequest{Ref: "demo", Path: path, Recursive: recursive})
}

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// linksTo is a manifest's entry that puts symbolic links into /workspace.
func linksTo(t *testing.T, targets map[string]string) policy.Entry {
	dir := t.TempDir()
	for name, target := range targets {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return policy.Entry{Path: "/workspace", Dir: dir}
}

func TestAWriteMakesParentsAndNoSnapshot(t *testing.T) {
	f, ctx := newFixture(t, nil), t.Context()
	f.create("demo", client.Options{}, linksTo(t, map[string]string{"dangling": "/outputs/new/file"}))
	wantSame(t, "a new file", must(f.write("a/b/c", "first")), client.FileChange{Path: "/workspace/a/b/c", Size: 5, Created: true})
	wantSame(t, "the same again", must(f.write("/workspace/a/../a/b/c", "")), client.FileChange{Path: "/workspace/a/b/c"})
	f.wantFile("demo", "a/b/c", "")
	for _, path := range []string{"a/b/c", "a", "dangling"} {
		wantCode(t, client.Conflict, second(f.host.WriteFile(ctx, client.WriteFileRequest{Ref: "demo", Path: path, CreateOnly: true})))
	}
	wantSame(t, "through a link", must(f.write("dangling", "\x00\xff")).Path, "/outputs/new/file")
	f.wantFile("demo", "/outputs/new/file", "\x00\xff")
	wantSame(t, "snapshots", must(f.host.Log(ctx, client.LogRequest{Ref: "demo"})), nil)
}

func TestChangesThatAreRefusedChangeNothing(t *testing.T) {
	host := filepath.Join(t.TempDir(), "file")
	f := newFixture(t, func(p *policy.Policy) {
		p.Routes = p.Routes.With(
			policy.Route{Path: "/workspace/sub/small", Backend: policy.Volume, Scope: policy.ScopeSandbox, Quota: 1000, Inodes: 3},
			policy.Route{Path: "/fixed", Backend: policy.Volume, Scope: policy.ScopeSandbox, ReadOnly: true})
	})
	ctx := t.Context()
	f.create("demo", client.Options{}, file("/workspace/dir/file", "text"), linksTo(t, map[string]string{"host": host, "up": "../.." + host, "loop": "loop"}))
	must(f.write("sub/plain", "text"))
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo", Name: "v1"}))
	for path, code := range map[string]client.Code{
		"/etc/passwd": client.Refused, "../" + host: client.Refused, "host": client.Refused, "up": client.Refused, "/": client.Usage,
		"/scratch/a": client.Refused, "/secrets/a": client.Refused, "/fixed/a": client.Refused, "sub/small/a/b/c": client.Refused,
		"dir": client.Usage, "new/": client.Usage, "loop": client.Usage, "a\x00b": client.Usage, "new/" + strings.Repeat("n", 256): client.Usage,
		strings.Repeat("d/", 2048) + "f": client.Usage, "dir/file/below": client.NotFound, "absent/../../x": client.NotFound, "sub/small": client.Usage,
	} {
		t.Run(fmt.Sprintf("%.20s", path), func(t *testing.T) { wantCode(t, code, second(f.write(path, "text"))) })
	}
	wantCode(t, client.Refused, second(f.write("sub/small/a", strings.Repeat("x", 1001))))
	wantCode(t, client.Refused, second(f.write("large", string(make([]byte, sandbox.MaxFileBytes+1)))))
	wantCode(t, client.Usage, second(f.host.WriteFile(ctx, client.WriteFileRequest{Ref: "demo@v1", Path: "a"})))
	broken := io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := f.host.WriteFile(ctx, client.WriteFileRequest{Ref: "demo", Path: "dir/file", Content: broken}); err == nil {
		t.Error("content that broke off was written")
	}
	for path, code := range map[string]client.Code{
		"/": client.Refused, "/workspace": client.Refused, "/workspace/": client.Refused, "sub": client.Refused, "sub/small": client.Refused, host: client.Refused,
		"absent": client.NotFound, "dir/.": client.Usage, "dir/..": client.Usage, "/scratch": client.Refused,
	} {
		t.Run("delete "+path, func(t *testing.T) { wantCode(t, code, second(f.delete(path, true))) })
	}
	wantCode(t, client.Conflict, second(f.delete("dir", false)))
	if changes := must(f.host.Diff(ctx, client.DiffRequest{From: "demo@v1", To: "demo"})).Changes; len(changes) > 0 {
		t.Errorf("refusals changed %v", changes)
	}
	if _, err := os.Lstat(host); err == nil {
		t.Error("a link led to the host")
	}
}

func TestAFileOfTheLargestSizeIsWrittenAndEdited(t *testing.T) {
	f := newFixture(t, nil)
	f.create("demo", client.Options{})
	zeros := string(make([]byte, sandbox.MaxFileBytes-3))
	must(f.write("large", zeros+"old"))
	must(f.edit("large", "old", "new", false))
	content := must(f.host.ReadFile(t.Context(), "demo", "large"))
	defer content.Close()
	if string(must(io.ReadAll(content))) != zeros+"new" {
		t.Error("the file has other content")
	}
}

func TestEdit(t *testing.T) {
	f := newFixture(t, nil)
	f.create("demo", client.Options{}, file("/workspace/f", "one two two\r\naaa"))
	for old, mention := range map[string]string{"three": "is not in", "two": "2 times", "aa": "2 times"} {
		_, err := f.edit("f", old, "x", false)
		if wantCode(t, client.Conflict, err); !strings.Contains(err.Error(), mention) {
			t.Errorf("replacing %q: %v", old, err)
		}
	}
	wantCode(t, client.Usage, second(f.edit("f", "", "x", true)))
	wantCode(t, client.Usage, second(f.edit("/workspace", "a", "x", true)))
	wantCode(t, client.NotFound, second(f.edit("absent", "a", "x", true)))
	wantSame(t, "once", must(f.edit("f", "one ", "", false)), client.FileChange{Path: "/workspace/f", Size: 12, Replaced: 1})
	wantSame(t, "everywhere", must(f.edit("f", "two", "$1 two", true)).Replaced, 2)
	f.wantFile("demo", "f", "$1 two $1 two\r\naaa")

	must(f.write("many", strings.Repeat("a", 1<<20)))
	wantCode(t, client.Refused, second(f.edit("many", "a", strings.Repeat("b", 1<<20), true)))
}

func TestDeleteTakesALinkAndNotItsTarget(t *testing.T) {
	f := newFixture(t, nil)
	f.create("demo", client.Options{}, file("/workspace/dir/sub/a", "A"), file("/workspace/dir/b", "B"), linksTo(t, map[string]string{"link": "dir"}))
	wantSame(t, "the link", must(f.delete("link/", true)), client.FileChange{Path: "/workspace/link", Deleted: 1})
	wantSame(t, "the tree", must(f.delete("dir", true)).Deleted, 4)
	wantSame(t, "what is left", must(f.host.ListFiles(t.Context(), "demo", "/workspace")), nil)
}

func TestARepeatedEditTakesEffectOnce(t *testing.T) {
	f := newFixture(t, nil)
	f.create("demo", client.Options{}, file("/workspace/f", "a"))
	ctx := client.WithIdempotencyKey(t.Context(), "key")
	for range 2 {
		wantSame(t, "replaced", must(f.host.EditFile(ctx, client.EditFileRequest{Ref: "demo", Path: "f", Old: "a", New: "aa", All: true})).Replaced, 1)
	}
	f.wantFile("demo", "f", "aa")
}

func TestListingsAndReadsAreBounded(t *testing.T) {
	f := newFixture(t, nil)
	var entries []policy.Entry
	for i := range 7 {
		entries = append(entries, file(fmt.Sprint("/workspace/", i), "0123456789"))
	}
	f.create("demo", client.Options{}, entries...)
	get := func(target string) rawReply { return rawRequest{method: http.MethodGet, target: target}.send(f.socket) }
	seen, sizes := map[string]bool{}, []int(nil)
	for page := (client.FilePage{Truncated: true}); page.Truncated; sizes = append(sizes, len(page.Files)) {
		reply := get("/v1/files?ref=demo&path=/workspace&limit=3&cursor=" + page.Next)
		page = client.FilePage{}
		if err := json.Unmarshal([]byte(reply.body), &page); err != nil {
			t.Fatal(err)
		}
		for _, file := range page.Files {
			seen[file.Name] = true
		}
	}
	wantSame(t, "pages", sizes, []int{3, 3, 1})
	wantSame(t, "names", len(seen), 7)
	wantSame(t, "a bad cursor", get("/v1/files?ref=demo&cursor=-1").status, http.StatusBadRequest)
	wantSame(t, "a part", get("/v1/files/content?ref=demo&path=0&offset=2&length=3").body, "234")
	wantSame(t, "the end", get("/v1/files/content?ref=demo&path=0&offset=8&length=9223372036854775807").body, "89")
}

func searchFixture(t *testing.T) *fixture {
	f := newFixture(t, func(p *policy.Policy) {
		p.Routes = p.Routes.With(policy.Route{Path: "/workspace/deep/cache", Backend: policy.Scratch, Scope: policy.ScopeMount})
	})
	f.create("demo", client.Options{},
		file("/workspace/a.go", "package a\r\n// Needle (one)\nneedle"), file("/workspace/src/b.go", "needle\n"), file("/workspace/src/.hidden.md", ""),
		file("/workspace/binary", "needle\x00"), file("/outputs/c.md", "\n\nneedle\n"), linksTo(t, map[string]string{"link": "src"}))
	return f
}

func TestGlob(t *testing.T) {
	f, ctx := searchFixture(t), t.Context()
	for _, c := range []struct{ path, pattern, want, skipped string }{
		{"", "*", "/memories /outputs /scratch /secrets /workspace", ""},
		{"", "**/*.md", "/outputs/c.md /workspace/src/.hidden.md", "/scratch /secrets /workspace/deep/cache"},
		{"/workspace", "*.go", "/workspace/a.go", ""},
		{"/workspace", "./src/*.{go,txt}", "/workspace/src/b.go", ""},
		{"/workspace", "*/b.go", "/workspace/src/b.go", ""},
		{"/workspace", "/workspace/s?c/**", "/workspace/src /workspace/src/.hidden.md /workspace/src/b.go", "/workspace/deep/cache"},
		{"link", "*.go", "/workspace/src/b.go", ""},
		{"", "/scratch/*", "", "/scratch"},
	} {
		got := must(f.host.Glob(ctx, client.GlobRequest{Ref: "demo", Path: c.path, Pattern: c.pattern}))
		var paths []string
		for _, file := range got.Files {
			paths = append(paths, file.Path)
		}
		wantSame(t, c.pattern, paths, strings.Fields(c.want))
		wantSame(t, c.pattern, got.Coverage, client.Coverage{Skipped: strings.Fields(c.skipped)})
	}
	for limit, truncated := range map[int]bool{1: true, 2: false} {
		got := must(f.host.Glob(ctx, client.GlobRequest{Ref: "demo", Pattern: "**/*.go", Limit: limit}))
		if len(got.Files) != limit || got.Truncated != truncated {
			t.Errorf("limit %d: %+v", limit, got)
		}
	}
	for _, pattern := range []string{"[a", "../*", strings.Repeat("{,}", 40)} {
		wantCode(t, client.Usage, second(f.host.Glob(ctx, client.GlobRequest{Ref: "demo", Pattern: pattern})))
	}
	wantCode(t, client.Refused, second(f.host.Glob(ctx, client.GlobRequest{Ref: "demo", Path: "/scratch", Pattern: "*"})))
	wantCode(t, client.NotFound, second(f.host.Glob(ctx, client.GlobRequest{Ref: "demo", Path: "/etc", Pattern: "*"})))
}

func TestGrep(t *testing.T) {
	f, ctx := searchFixture(t), t.Context()
	for _, c := range []struct {
		client.GrepRequest
		want []string
	}{
		{client.GrepRequest{Pattern: "^needle$"}, []string{"/outputs/c.md:3:needle", "/workspace/a.go:3:needle", "/workspace/src/b.go:1:needle"}},
		{client.GrepRequest{Pattern: "needle (", Literal: true, IgnoreCase: true}, []string{"/workspace/a.go:2:// Needle (one)"}},
		{client.GrepRequest{Pattern: "a$", Path: "a.go"}, []string{"/workspace/a.go:1:package a"}},
		{client.GrepRequest{Pattern: "needle", Glob: "*.md"}, []string{"/outputs/c.md:3:needle"}},
		{client.GrepRequest{Pattern: "needle", Path: "/workspace", Glob: "src/*"}, []string{"/workspace/src/b.go:1:needle"}},
	} {
		c.Ref = "demo"
		var lines []string
		for _, match := range must(f.host.Grep(ctx, c.GrepRequest)).Matches {
			lines = append(lines, fmt.Sprintf("%s:%d:%s", match.Path, match.Line, match.Text))
		}
		wantSame(t, fmt.Sprint(c.GrepRequest), lines, c.want)
	}
	if got := must(f.host.Grep(ctx, client.GrepRequest{Ref: "demo", Pattern: "needle", Limit: 2})); len(got.Matches) != 2 || !got.Truncated || got.TimedOut {
		t.Errorf("past the limit: %+v", got)
	}
	for _, pattern := range []string{"(", "a\nb", strings.Repeat("[a-z]{1000}", 9)} {
		wantCode(t, client.Usage, second(f.host.Grep(ctx, client.GrepRequest{Ref: "demo", Pattern: pattern})))
	}

	// The first match lies across the end of the line buffer.
	must(f.write("long", strings.Repeat("x", 64<<10-3)+"needle"+strings.Repeat("y", 100<<10)+"\nneedle"))
	wantSame(t, "a long line", must(f.host.Grep(ctx, client.GrepRequest{Ref: "demo", Path: "long", Pattern: "needle"})).Matches, []client.Match{
		{Path: "/workspace/long", Line: 1, Text: strings.Repeat("x", 200) + "needle" + strings.Repeat("y", 794), Cut: true},
		{Path: "/workspace/long", Line: 2, Text: "needle"},
	})
}

func TestASearchThatRunsOutOfTimeSaysSo(t *testing.T) {
	f := searchFixture(t)
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	got := must(f.server.Sandboxes.Grep(ctx, client.DefaultTenant, must(ref.Parse("demo")), client.GrepRequest{Path: "a.go", Pattern: "needle"}))
	wantSame(t, "coverage", got.Coverage, client.Coverage{Truncated: true, TimedOut: true})
}
