package records

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

var testFormat = disk.Format{Name: "test log", Magic: "loamtst", Version: 1}

type fixture struct {
	testing.TB
	dir disk.Dir
	key *keys.Key
}

func newFixture(t testing.TB) fixture {
	f := fixture{TB: t, dir: disk.At(t.TempDir())}
	ring, err := keys.Open(disk.At(t.TempDir()), true)
	f.must(err)
	f.key, err = ring.Ensure("tenant", "")
	f.must(err)
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// written returns the bytes of a log with some records synced and some not.
func (f fixture) written(synced, unsynced []string) []byte {
	log := New(f.dir, "log", testFormat, f.key)
	for _, record := range synced {
		f.must(log.Commit([]byte(record)))
	}
	for _, record := range unsynced {
		f.must(log.Append([]byte(record)))
	}
	f.must(log.Close())
	content, err := os.ReadFile(f.dir.Path("log"))
	f.must(err)
	return content
}

func (f fixture) replay(content []byte, thenAppend ...string) (records []string, err error) {
	if content != nil {
		f.must(os.WriteFile(f.dir.Path("log"), content, 0o600))
	}
	log := New(f.dir, "log", testFormat, f.key)
	err = log.Replay(0, func(record []byte, _ int64) error {
		records = append(records, string(record))
		return nil
	})
	for _, record := range thenAppend {
		f.must(log.Append([]byte(record)))
	}
	f.must(log.Close())
	return records, err
}

func TestATornTailKeepsWhatCameBeforeAndTakesNewRecords(t *testing.T) {
	f, all := newFixture(t), []string{"first", "second", "third"}
	content := f.written(all[:1], all[1:])
	kept := 0
	for length := range len(content) + 1 {
		got, err := f.replay(content[:length], "new")
		if err != nil || len(got) < kept || !slices.Equal(got, all[:len(got)]) {
			t.Fatalf("cut at %d: got %q, %v", length, got, err)
		}
		kept = len(got)
		if again, err := f.replay(nil); err != nil || !slices.Equal(again, append(got, "new")) {
			t.Fatalf("cut at %d and appended to: got %q, %v", length, again, err)
		}
	}
	if kept != len(all) {
		t.Fatalf("the whole log gave %d records", kept)
	}
}

func TestAFlippedByteInSyncedRecordsIsDamageNotATornTail(t *testing.T) {
	f := newFixture(t)
	content := f.written([]string{"first", "second"}, nil)
	for at := 1; at < len(content)-markSize; at++ {
		flipped := bytes.Clone(content)
		flipped[at] ^= 0x10
		if _, err := f.replay(flipped); !errors.Is(err, fault.Damaged) {
			t.Fatalf("byte %d: got %v", at, err)
		}
		if left, _ := os.ReadFile(f.dir.Path("log")); !bytes.Equal(left, flipped) {
			t.Fatalf("byte %d: the damaged file was changed", at)
		}
	}
}

func TestAnUnknownVersionIsRefusedByName(t *testing.T) {
	f := newFixture(t)
	content := f.written([]string{"record"}, nil)
	content[0] = 9
	if _, err := f.replay(content); err == nil || !strings.Contains(err.Error(), "test log format version 9") {
		t.Fatalf("got %v", err)
	}
}

func TestRecordsAreEncrypted(t *testing.T) {
	if bytes.Contains(newFixture(t).written([]string{"a canary in the log"}, nil), []byte("canary")) {
		t.Fatal("the record is readable on disk")
	}
}

func numbered(count, length int) (records []string) {
	for i := range count {
		records = append(records, fmt.Sprintf("%0*d", length, i))
	}
	return records
}

func TestStagedRecordsSurviveTheProcessAndReachTheirPlace(t *testing.T) {
	// Enough to fill the stage several times, with one that is too long for it.
	all := slices.Concat(numbered(300, 1000), numbered(1, maxStaged+1), numbered(10, 5))
	f := newFixture(t)
	content := f.written(nil, all)
	if !bytes.Contains(content, []byte(stageMagic)) {
		t.Fatal("the log has no stage")
	}
	var verified []string
	f.must(New(f.dir, "log", testFormat, f.key).Verify(func(record []byte, _ int64) error {
		verified = append(verified, string(record))
		return nil
	}))
	replayed, err := f.replay(nil, "last")
	f.must(err)
	if !slices.Equal(verified, all) || !slices.Equal(replayed, all) {
		t.Fatalf("of %d records, %d were verified and %d replayed", len(all), len(verified), len(replayed))
	}
	content, err = os.ReadFile(f.dir.Path("log"))
	f.must(err)
	clear(content[bytes.Index(content, []byte(stageMagic))+len(stageMagic):][:stageBytes])
	if replayed, err = f.replay(content); err != nil || !slices.Equal(replayed, append(all, "last")) {
		t.Fatalf("after a sync, %d records did without the stage: %v", len(replayed), err)
	}
}

// FuzzReplay overwrites a part of a real log, since no mutation could forge a frame.
func FuzzReplay(f *testing.F) {
	home, all := newFixture(f), numbered(stageAfter+10, 3)
	sound := home.written(all[:2], all[2:])
	f.Add(uint16(0), uint16(0), []byte{})
	f.Add(uint16(40), uint16(1), []byte(markMagic))
	f.Add(uint16(8), uint16(0), []byte(stageMagic))
	f.Fuzz(func(t *testing.T, at, cut uint16, patch []byte) {
		home.TB = t
		content := bytes.Clone(sound)
		copy(content[at:], patch)
		var got []string
		alloctest.Bound(t, len(content), func() { got, _ = home.replay(content[:max(0, len(content)-3*int(cut))]) })
		if len(got) > len(all) || !slices.Equal(got, all[:len(got)]) {
			t.Fatalf("records were invented: %q", got)
		}
	})
}

func TestVerifyMissesNoRecordThatLeavesTheStageMeanwhile(t *testing.T) {
	f, before := newFixture(t), numbered(2*stageAfter, 10)
	log := New(f.dir, "log", testFormat, f.key)
	defer log.Close()
	add := func(records []string) {
		for _, record := range records {
			f.must(log.Append([]byte(record)))
		}
	}
	add(before)
	var verified []string
	f.must(New(f.dir, "log", testFormat, f.key).Verify(func(record []byte, _ int64) error {
		if verified = append(verified, string(record)); len(verified) == 1 {
			add(numbered(8, stageBytes/8))
		}
		return nil
	}))
	if len(verified) < len(before) || !slices.Equal(verified[:len(before)], before) {
		t.Fatalf("of %d records, %d were verified", len(before), len(verified))
	}
}
