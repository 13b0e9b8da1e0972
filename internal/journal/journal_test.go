package journal

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/simdisk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// opener returns a function that opens one journal and checks the one-letter records that it replays.
func opener(t *testing.T, dir disk.Dir) func(from Position, want string) *Journal {
	ring, err := keys.Open(disk.At(t.TempDir()), true)
	must(t, err)
	key, err := ring.Ensure("tenant", "")
	must(t, err)
	return func(from Position, want string) *Journal {
		t.Helper()
		var got strings.Builder
		j, err := Open(dir, "volume", key, from, func(record []byte) error {
			got.Write(record)
			return nil
		})
		must(t, err)
		t.Cleanup(func() { must(t, j.Close()) })
		if got.String() != want {
			t.Fatalf("replayed %q, want %q", got.String(), want)
		}
		return j
	}
}

func add(t *testing.T, j *Journal, letters string) Position {
	for _, letter := range []byte(letters) {
		must(t, j.Append([]byte{letter}))
	}
	return j.Rotate()
}

func TestReplayStartsAtTheSealAndFreesWhatIsBefore(t *testing.T) {
	dir := disk.At(t.TempDir())
	open := opener(t, dir)
	j := open(0, "")
	sealed := add(t, j, "ab")
	end := add(t, j, "cd")
	open(0, "abcd")
	j = open(sealed, "cd")
	j.Drop(end)
	must(t, j.Close())
	if names, _ := dir.Names(); len(names) != 0 {
		t.Fatalf("segments remain: %q", names)
	}
}

func TestRecordsPastAGapNeverComeBack(t *testing.T) {
	dir := disk.At(t.TempDir())
	open := opener(t, dir)
	j := open(0, "")
	add(t, j, "ab")
	add(t, j, "cd")
	names, err := dir.Names()
	must(t, err)
	size, err := dir.Size(names[0])
	must(t, err)
	must(t, os.Truncate(dir.Path(names[0]), size-1))

	add(t, open(0, "a"), "x")
	open(0, "ax")
}

// Linux reports a lost write once, and to no descriptor that is opened later.
func TestASyncAfterAFailedOneAndAReopeningIsReal(t *testing.T) {
	ring, err := keys.Open(disk.At(t.TempDir()), true)
	must(t, err)
	key, err := ring.Ensure("tenant", "")
	must(t, err)
	for seed := range uint64(20) {
		device, replayed := simdisk.New("/home", seed), ""
		open := func() *Journal {
			replayed = ""
			j, err := Open(disk.On(device, "/home"), "volume", key, 0, func(record []byte) error {
				replayed += string(record)
				return nil
			})
			must(t, err)
			return j
		}
		j := open()
		must(t, j.Append([]byte("a")))
		must(t, j.Sync())
		add(t, j, "bc")
		device.Follow(simdisk.Plan{Fail: 1, Errno: syscall.EIO})
		if first, second := j.Sync(), j.Sync(); first == nil || second == nil {
			t.Fatal("a sync that failed, or the next, reported success")
		}
		device = device.Kill()
		must(t, open().Sync())
		device = device.CutPower()
		if open(); replayed != "abc" {
			t.Fatalf("seed %d: only %q is left", seed, replayed)
		}
	}
}
