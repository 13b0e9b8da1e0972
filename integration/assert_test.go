package integration

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// A reporter is the part of testing.T that rapid.T has too.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// check ends the test on an error.
func check(t reporter, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// wantEqual ends the test unless got equals want. Empty and nil slices are alike.
func wantEqual[T any](t reporter, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%.4000s", what, diff)
	}
}

// wantError ends the test unless err is one of the wanted errors.
func wantError(t reporter, what string, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if errors.Is(err, want) {
			return
		}
	}
	t.Fatalf("%s: got error %v, want %v", what, err, wanted)
}

// wantMention fails the test unless text holds every fragment.
func wantMention(t testing.TB, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("%q is missing from %q", fragment, text)
		}
	}
}

// wantFile ends the test unless the file has this content.
func wantFile(t reporter, path, content string) {
	t.Helper()
	wantEqual(t, "content of "+path, readFile(t, path), content)
}

// wantAbsent ends the test if anything has this path.
func wantAbsent(t reporter, path string) {
	t.Helper()
	_, err := os.Lstat(path)
	wantError(t, "lstat "+path, err, os.ErrNotExist)
}

// writeFile writes a file, and the directories above it.
func writeFile(t reporter, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

func readFile(t reporter, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

// entryNames lists a directory in sorted order.
func entryNames(t reporter, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// noise returns incompressible bytes that depend only on the seed.
func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // never fails
	return data
}
