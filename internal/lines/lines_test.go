package lines

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestMerge(t *testing.T) {
	for name, c := range map[string]struct{ base, ours, theirs, want string }{
		"apart":             {"a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"},
		"the same edit":     {"a\nb\n", "a\nB\n", "a\nB\n", "a\nB\n"},
		"CRLF":              {"a\r\nb\r\nc\r\n", "A\r\nb\r\nc\r\n", "a\r\nb\r\nc\r\nd\r\n", "A\r\nb\r\nc\r\nd\r\n"},
		"mixed endings":     {"a\r\nb\nc\r\n", "A\r\nb\nc\r\n", "a\r\nb\nC\n", "A\r\nb\nC\n"},
		"no last newline":   {"a\nb\nc", "A\nb\nc", "a\nb\nC", "A\nb\nC"},
		"last newline came": {"a\nb\nc", "A\nb\nc", "a\nb\nc\n", "A\nb\nc\n"},
		"Latin-1":           {"\xe9\nb\nc\n", "\xe8\nb\nc\n", "\xe9\nb\n\xff\n", "\xe8\nb\n\xff\n"},
		"one line":          {"a\n", "b\n", "c\n", "<<<<<<< o\nb\n=======\nc\n>>>>>>> t\n"},
		"neighbours":        {"a\nb\n", "A\nb\n", "a\nB\n", "<<<<<<< o\nA\nb\n=======\na\nB\n>>>>>>> t\n"},
		"common ends":       {"", "a\nb\nz\n", "a\nc\nz\n", "a\n<<<<<<< o\nb\n=======\nc\n>>>>>>> t\nz\n"},
		"CRLF markers":      {"a\r\nb", "a\r\nc", "a\r\nd", "a\r\n<<<<<<< o\r\nc\r\n=======\r\nd\r\n>>>>>>> t\r\n"},
	} {
		got, conflicts := Merge(c.base, c.ours, c.theirs, Markers("o", "t", c.ours))
		if got != c.want || conflicts != strings.Count(c.want, "<<<<<<<") {
			t.Errorf("%s: got %q with %d conflicts, want %q", name, got, conflicts, c.want)
		}
	}
}

func TestUnified(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"a\n", "a\n", ""},
		{"", "a\n", "@@ -0,0 +1 @@\n+a\n"},
		{"a", "a\n", "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n"},
		{"0\n1\n2\n3\n4\n5\n6\n7\n8\n", "1\n2\n3\n4\n5\n6\n7\n", "@@ -1,4 +1,3 @@\n-0\n 1\n 2\n 3\n@@ -6,4 +5,3 @@\n 5\n 6\n 7\n-8\n"},
	} {
		if got, _, _ := Unified(c.before, c.after); got != c.want {
			t.Errorf("%q to %q: got %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

// randomLines draws from few distinct lines, so that many alignments are equally short.
func randomLines(r *rand.Rand, count, distinct int) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = fmt.Sprintln(r.IntN(distinct))
	}
	return lines
}

func randomEdits(r *rand.Rand, lines []string, distinct int) []string {
	for range 1 + r.IntN(3) {
		at := r.IntN(len(lines) + 1)
		lines = slices.Concat(lines[:at], randomLines(r, r.IntN(4), distinct+2), lines[min(len(lines), at+r.IntN(4)):])
	}
	return lines
}

func TestMergeAgreesWithGit(t *testing.T) {
	r, dir, rounds, clean := rand.New(rand.NewPCG(1, 1)), t.TempDir(), 300, 0
	if os.Getenv("LOAM_SOAK") == "1" {
		rounds = 20_000
	}
	for range rounds {
		distinct := 2 + r.IntN(30)
		lines := randomLines(r, r.IntN(60), distinct)
		base, ours, theirs := join(lines), join(randomEdits(r, lines, distinct)), join(randomEdits(r, lines, distinct))
		got, conflicts := Merge(base, ours, theirs, Markers("", "", ""))
		if conflicts > 0 {
			continue
		}
		git := exec.CommandContext(t.Context(), "git", "merge-file", "--stdout")
		for i, text := range []string{ours, base, theirs} {
			git.Args = append(git.Args, filepath.Join(dir, fmt.Sprint(i)))
			if err := os.WriteFile(git.Args[len(git.Args)-1], []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		want, err := git.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() < 128 {
			continue // The status counts its conflicts.
		}
		if clean++; err != nil || got != string(want) {
			t.Fatalf("base %q\nours %q\ntheirs %q\ngot %q\ngit %q, %v", base, ours, theirs, got, want, err)
		}
	}
	if clean < rounds/3 {
		t.Errorf("only %d of %d merges were clean for both", clean, rounds)
	}
}

// wantExactHunks checks that the hunks turn one text into the other.
func wantExactHunks(t *testing.T, before, after []string) {
	var got []string
	at := 0
	for _, h := range compare(before, after) {
		got, at = append(append(got, before[at:h.start]...), after[h.newStart:h.newEnd]...), h.end
	}
	if !slices.Equal(append(got, before[at:]...), after) {
		t.Errorf("the hunks from %.200q do not give %.200q", join(before), join(after))
	}
}

func TestTextsTooDifferentForTheBestAlignmentStillGetOne(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for _, sizes := range [][2]int{{5000, 5000}, {8000, 30}, {30, 8000}, {3000, 700}} {
		shared := randomLines(r, 2000, 2)
		wantExactHunks(t, randomLines(r, sizes[0], 20), randomLines(r, sizes[1], 20))
		wantExactHunks(t, slices.Concat(randomLines(r, sizes[0], 20), shared, []string{"3\n"}), slices.Concat(randomLines(r, sizes[1], 20), shared, []string{"4\n"}))
	}
}

func FuzzMerge(f *testing.F) {
	f.Add("a\nb\nc", "a\nc\n", "b\nb\r\nc")
	f.Fuzz(func(t *testing.T, base, ours, theirs string) {
		wantExactHunks(t, split(base), split(ours))
		keepOurs := func(ours, _ string) string { return ours }
		for _, other := range []string{base, ours} {
			if got, conflicts := Merge(base, other, ours, keepOurs); got != ours || conflicts > 0 {
				t.Errorf("one side's change gave %q with %d conflicts", got, conflicts)
			}
		}
		forth, conflicts := Merge(base, ours, theirs, keepOurs)
		if back, also := Merge(base, theirs, ours, func(_, theirs string) string { return theirs }); back != forth || also != conflicts {
			t.Errorf("got %q one way and %q the other", forth, back)
		}
	})
}
