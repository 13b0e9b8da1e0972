package integration

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/loamfs/loam/client"
)

// A leaf is a regular file or a symbolic link. The zero leaf is neither.
type leaf struct {
	Mode    fs.FileMode
	Content string
}

type leaves map[string]leaf

func readLeaves(t reporter, root string) leaves {
	t.Helper()
	all := leaves{}
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		var content string
		if info.Mode().IsRegular() {
			content = readFile(t, path)
		} else {
			content, err = os.Readlink(path)
		}
		all[path[len(root)+1:]] = leaf{info.Mode(), content}
		return err
	}))
	return all
}

// marks returns what only one edit can have made: the lines with a mark, and links' targets.
func (all leaves) marks() map[string]bool {
	marks := map[string]bool{}
	for _, file := range all {
		for _, word := range strings.Fields(file.Content) {
			if strings.HasPrefix(word, "#") {
				marks[word] = true
			}
		}
	}
	return marks
}

// An editor makes random changes in few places, so that two editors often meet.
type editor struct {
	t     *rapid.T
	root  string
	marks *int
}

var editedPaths = []string{"a", "b", "c", "d", "d/a", "d/b", "d/e/a", "e/a", "node_modules/a", "node_modules/b"}

func (e editor) mark() string {
	*e.marks++
	return fmt.Sprint("#", *e.marks)
}

// lines repeat one another, which makes their alignment ambiguous.
func (e editor) lines(least, most int) []string {
	return rapid.SliceOfN(rapid.SampledFrom([]string{"x\n", "y\n", "}\n", "\n", "x\r\n"}), least, most).Draw(e.t, "lines")
}

// vacant clears a random path, and whatever is in the way of it.
func (e editor) vacant(name string) string {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if info, err := os.Lstat(filepath.Join(e.root, dir)); err == nil && !info.IsDir() {
			check(e.t, os.Remove(filepath.Join(e.root, dir)))
		}
	}
	path := filepath.Join(e.root, name)
	check(e.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(e.t, os.RemoveAll(path))
	return path
}

func (e editor) create(name string) {
	var text string
	for range 4 {
		text += e.mark() + " is a line that says which file this is\n" + strings.Join(e.lines(2, 5), "")
	}
	writeFile(e.t, e.vacant(name), text+rapid.SampledFrom([]string{"", "unended"}).Draw(e.t, "end"))
}

func (e editor) edit() {
	files := readLeaves(e.t, e.root)
	maps.DeleteFunc(files, func(_ string, file leaf) bool { return !file.Mode.IsRegular() })
	other := rapid.SampledFrom(editedPaths).Draw(e.t, "other")
	if len(files) == 0 {
		e.create(other)
		return
	}
	name := rapid.SampledFrom(slices.Sorted(maps.Keys(files))).Draw(e.t, "file")
	path := filepath.Join(e.root, name)
	switch kind := rapid.SampledFrom([]string{"edit", "edit", "edit", "edit", "edit", "edit", "rename", "chmod", "create", "delete", "link"}).Draw(e.t, "kind"); kind {
	case "edit":
		lines := slices.Collect(strings.Lines(files[name].Content))
		at := (rapid.IntRange(0, 30).Draw(e.t, "line") + 7**e.marks) % len(lines) // Draws alone crowd at the top.
		end := min(len(lines), at+rapid.IntRange(0, 2).Draw(e.t, "removed"))
		writeFile(e.t, path, strings.Join(slices.Concat(lines[:at], e.lines(0, 2), []string{e.mark() + "\n"}, lines[end:]), ""))
	case "rename":
		check(e.t, os.Rename(path, e.root+"/moving"))
		check(e.t, os.Rename(e.root+"/moving", e.vacant(other)))
	case "chmod":
		check(e.t, os.Chmod(path, files[name].Mode^0o111))
	case "create":
		e.create(other)
	case "delete":
		check(e.t, os.Remove(path))
	case "link":
		check(e.t, os.Symlink(e.mark(), e.vacant(other)))
	}
}

func TestRandomEditsMergeAsInGitAndAreNeverDropped(t *testing.T) {
	defaultFlags(t, map[string]string{"rapid.seed": "1", "rapid.checks": scaled("60", "2000"), "rapid.nofailfile": "true"})
	w := newTwins(startMachine(t))
	var clean, conflicted, comparedWithGit int
	rapid.Check(t, func(t *rapid.T) {
		w.restore(t, "target@empty", "")
		marks := new(int)
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(editedPaths), 1, 5).Draw(t, "files") {
			editor{t, w.target, marks}.create(name)
		}
		w.restore(t, "target", "source")
		base := readLeaves(t, w.target)
		for _, root := range []string{w.source, w.target} {
			for range rapid.IntRange(1, 4).Draw(t, "edits") {
				editor{t, root, marks}.edit()
			}
		}
		source, target, before := readLeaves(t, w.source), readLeaves(t, w.target), survey(t, w.target, withTimes)
		w.wantPatch(t, source)

		merged := w.merge(t, client.MergeRequest{})
		if len(merged.Conflicts) == 0 {
			clean++
			result := readLeaves(t, w.target)
			wantEveryEdit(t, base, source, target, result)
			comparedWithGit += w.wantGitsText(t, base, source, target, result)
		} else {
			conflicted++
			wantEqual(t, "the target after a conflict", survey(t, w.target, withTimes), before)
			merged = w.merge(t, client.MergeRequest{Prefer: rapid.SampledFrom([]string{"source", "target"}).Draw(t, "prefer")})
			wantEqual(t, "conflicts left by --prefer", merged.Conflicts, nil)
		}
		w.restore(t, merged.Undo, "")
		wantEqual(t, "the target after undo", survey(t, w.target, withTimes), before)
	})
	t.Logf("%d merges were clean, %d had conflicts, and git merged %d of the texts too", clean, conflicted, comparedWithGit)
	if !t.Failed() && min(clean, conflicted, comparedWithGit) == 0 {
		t.Error("the edits left an outcome untried")
	}
}

// wantEveryEdit checks a clean merge without knowing which files were renamed.
func wantEveryEdit(t reporter, base, source, target, result leaves) {
	t.Helper()
	old, theirs, ours, want := base.marks(), source.marks(), target.marks(), source.marks()
	maps.Copy(want, ours)
	maps.DeleteFunc(want, func(mark string, _ bool) bool { return old[mark] && (!theirs[mark] || !ours[mark]) })
	wantEqual(t, "lines and links that should remain", result.marks(), want)

	// A file's mode goes with its lines, wherever they went.
	modeOf := func(all leaves, mark string) fs.FileMode {
		for _, file := range all {
			if slices.Contains(strings.Fields(file.Content), mark) {
				return file.Mode
			}
		}
		return 0
	}
	for mark := range want {
		if was, theirs, ours := modeOf(base, mark), modeOf(source, mark), modeOf(target, mark); old[mark] {
			wantEqual(t, "mode of the file with "+mark, modeOf(result, mark), was^(was^theirs|was^ours))
		}
	}
	for _, sides := range [][2]leaves{{source, target}, {target, source}} {
		for name, was := range base {
			if sides[1][name] == was && sides[0][name] != was && (result[name] == was || sides[0][name] == leaf{} && result[name] != leaf{}) {
				t.Fatalf("one side's change of %s was dropped", name)
			}
		}
	}
}

// wantGitsText returns how many files that both sides edited git merges cleanly too.
func (w twins) wantGitsText(t reporter, base, source, target, result leaves) (compared int) {
	t.Helper()
	for name, was := range base {
		git := exec.CommandContext(w.m.ctx, "git", "merge-file", "--stdout")
		if theirs, ours := source[name].Content, target[name].Content; theirs == was.Content || ours == was.Content || theirs == "" || ours == "" {
			continue
		}
		for i, file := range []leaf{target[name], was, source[name]} {
			git.Args = append(git.Args, w.m.file(fmt.Sprint("version-", i), file.Content))
		}
		if merged := capture(git); merged.code == 0 {
			compared++
			wantEqual(t, "merged text of "+name, result[name].Content, merged.stdout)
		} else if merged.stderr != "" {
			t.Fatalf("git merge-file: %v", merged)
		}
	}
	return compared
}

// wantPatch checks that git turns an export of the target into the source.
func (w twins) wantPatch(t reporter, source leaves) {
	t.Helper()
	patch, dir := w.m.try("diff", "target", "source", "--patch"), w.m.path("patched")
	check(t, os.RemoveAll(dir))
	wantEqual(t, "exit code of the export", w.m.try("export", "target:/workspace", dir).code, 0)
	// A patch cannot remove an empty directory.
	apply := shellCommand(w.m.ctx, dir, `find . -mindepth 1 -type d -empty -delete; git apply --allow-empty --whitespace=nowarn -p2`)
	apply.Stdin = strings.NewReader(patch.stdout)
	if applied := capture(apply); patch.code != 0 || applied.code != 0 {
		t.Fatalf("git apply: %v\nloam diff: %v", applied, patch)
	}
	wantEqual(t, "the patched export", readLeaves(t, dir), source)
}
