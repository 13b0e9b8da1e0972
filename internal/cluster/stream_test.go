package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

type counting struct {
	objects.Store
	gets atomic.Int64
}

func (c *counting) Get(ctx context.Context, name string) ([]byte, error) {
	c.gets.Add(1)
	return c.Store.Get(ctx, name)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStream(t testing.TB) (Stream, *counting) {
	bucket := &counting{Store: must(objects.OpenDirectory(t.TempDir()))}
	config := Config{URL: "s3://bucket", KeyFile: filepath.Join(t.TempDir(), "key"), Bucket: bucket}
	c := must(Join(disk.At(t.TempDir()), config, false, slog.New(slog.DiscardHandler)))
	t.Cleanup(c.Close)
	return c.Stream(c.Master, "id"), bucket
}

func appendOrFail(t *testing.T, s Stream, after uint64, changes Changes) {
	t.Helper()
	if _, won, err := s.Append(after, Held, nil, changes); !won {
		t.Fatalf("segment %d was not written: %v", after+1, err)
	}
}

func TestAReaderCatchesUpFromAnywhereWithAFewSegments(t *testing.T) {
	s, bucket := newStream(t)
	random, states := rand.New(rand.NewPCG(1, 1)), []Changes{{}}
	for number := range uint64(150) {
		changes := Changes{fmt.Sprint(random.IntN(40)): nil, fmt.Sprint(random.IntN(40)): fmt.Append(nil, number)}
		appendOrFail(t, s, number, changes)
		state := maps.Clone(states[number])
		maps.Copy(state, changes)
		states = append(states, state)

		for _, from := range []uint64{0, random.Uint64N(number + 1)} {
			bucket.gets.Store(0)
			stamp, since, err := s.Read(from)
			got := maps.Clone(states[from])
			maps.Copy(got, since)
			if err != nil || stamp.Number != number+1 || !maps.EqualFunc(got, state, bytes.Equal) {
				t.Fatalf("from %d to %d: %v, %v, want %v: %v", from, number+1, stamp, got, state, err)
			}
			if last := number + 1; uint64(bucket.gets.Load()) > last%8+last/8%8+last/64 {
				t.Fatalf("%d segments took %d requests", last, bucket.gets.Load())
			}
		}
	}
}

func TestChangesTooLargeToRepeatAreStillRead(t *testing.T) {
	s, _ := newStream(t)
	for number := range uint64(17) {
		changes := Changes{fmt.Sprint(number): {1}}
		if number < 2 {
			changes[fmt.Sprint(number)] = make([]byte, MaxChanges/2+1)
		}
		appendOrFail(t, s, number, changes)
	}
	if _, all, err := s.Read(0); len(all) != 17 || must(s.fetch(0, 8))[0].From != 7 {
		t.Fatalf("%d facts: %v", len(all), err)
	}
}

func TestTheSecondWriterOfASegmentGetsTheFirstOnes(t *testing.T) {
	s, _ := newStream(t)
	appendOrFail(t, s, 0, nil)
	if there, won, err := s.Append(0, Free, nil, nil); won || err != nil || there.Stamp.Tenure != Held {
		t.Fatalf("%+v, %v, %v", there, won, err)
	}
}

func TestASegmentThatIsMissingOrMovedIsDamage(t *testing.T) {
	s, bucket := newStream(t)
	appendOrFail(t, s, 0, Changes{"a": {1}})
	appendOrFail(t, s, 1, Changes{"b": {1}})
	for name, harm := range map[string]func() error{
		"moved":   func() error { return bucket.Put(t.Context(), s.name(1), must(bucket.Get(t.Context(), s.name(2)))) },
		"missing": func() error { return bucket.Delete(t.Context(), s.name(1)) },
	} {
		if err := harm(); err != nil {
			t.Fatal(err)
		}
		if _, _, err := s.Read(0); !errors.Is(err, fault.Damaged) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, _, err := s.Read(3); !errors.Is(err, fault.Damaged) {
		t.Errorf("a bucket that is behind its reader: %v", err)
	}
}

func FuzzSegment(f *testing.F) {
	s, _ := newStream(f)
	f.Add(must(encoding.Marshal(Segment{Stamp: Stamp{Number: 9}, From: 8, Changes: []change{{Key: []byte("k"), Value: []byte("v")}}})))
	f.Fuzz(func(t *testing.T, plain []byte) {
		content := append(segmentFormat.Header(), s.key.Seal(plain, []byte(s.name(9)))...)
		alloctest.Bound(t, len(content), func() {
			if segment, err := s.decode(9, content); err == nil && segment.From >= 9 {
				t.Fatal("a reader would never get past this segment")
			}
		})
	})
}
