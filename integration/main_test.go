package integration

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// loamBinary is the program under test, at a path that every user can reach.
var loamBinary string

// soak selects the full counts, which are too slow for every change.
var soak = os.Getenv("LOAM_SOAK") == "1"

// scaled picks the reduced or the full size of a test.
func scaled[T any](reduced, full T) T {
	if soak {
		return full
	}
	return reduced
}

func TestMain(m *testing.M) {
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "integration:", err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("these tests mount filesystems and need root: run `make test`, which uses sudo")
	}
	// Tests compare Loam with a native disk, and /tmp is often memory.
	if err := os.Setenv("TMPDIR", cmp.Or(os.Getenv("TMPDIR"), "/var/tmp")); err != nil {
		return 0, err
	}
	syscall.Umask(0o022)
	dir, err := os.MkdirTemp("", "loam-binary-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		return 0, err
	}
	loamBinary = filepath.Join(dir, "loam")
	provide := exec.Command("go", "build", "-o", loamBinary, "../cmd/loam")
	provide.Env = append(os.Environ(), "CGO_ENABLED=0")
	if given := os.Getenv("LOAM_TEST_BINARY"); given != "" {
		provide = exec.Command("install", "-m", "755", given, loamBinary)
	}
	if output, err := provide.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", provide, err, output)
	}
	return m.Run(), nil
}
