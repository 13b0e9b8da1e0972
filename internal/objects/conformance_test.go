package objects_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/s3test"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func want(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got %v, want %v", err, expected)
	}
}

func TestConformance(t *testing.T) {
	server := s3test.New(t)
	stores := map[string]func(t *testing.T) objects.Store{
		"directory": func(t *testing.T) objects.Store { return must(objects.Open(t.Context(), "file://"+t.TempDir())) },
		"s3":        func(*testing.T) objects.Store { return must(server.Open(s3test.NewRemote(), 0)) },
	}
	rules := map[string]func(*testing.T, objects.Store){
		"create never replaces": createNeverReplaces, "one racing writer wins": oneRacingWriterWins, "ranges": ranges,
		"listings": listings, "long listing": longListing, "limits": limits, "probe": probePasses, "purge": purgeLeavesNothing,
	}
	for kind, open := range stores {
		for name, rule := range rules {
			t.Run(kind+"/"+name, func(t *testing.T) { rule(t, open(t)) })
		}
	}
}

func TestPurgeTakesOldVersionsAndDeletionMarkers(t *testing.T) {
	server := s3test.New(t)
	want(t, server.KeepVersions(), nil)
	if versions := purged(t, must(server.Open(s3test.NewRemote(), 0))); versions != 4 {
		t.Errorf("there were %d versions, want three contents and a marker", versions)
	}
}

func purgeLeavesNothing(t *testing.T, store objects.Store) {
	if versions := purged(t, store); versions != 1 {
		t.Errorf("there were %d versions of one object", versions)
	}
}

// purged replaces one object, deletes another, and returns how many versions a purge then takes.
func purged(t *testing.T, store objects.Store) int {
	ctx := t.Context()
	for _, name := range []string{"a/b/replaced", "a/b/replaced", "a/b/deleted", "a/c"} {
		want(t, store.Put(ctx, name, []byte(name)), nil)
	}
	want(t, store.Delete(ctx, "a/b/deleted"), nil)
	versions := must(store.Versions(ctx, "a/b/"))
	want(t, errors.Join(objects.Purge(ctx, store, versions), objects.Purge(ctx, store, versions)), nil)
	if left := must(store.Versions(ctx, "")); len(left) != 1 || left[0].Name != "a/c" {
		t.Errorf("the store has %+v", left)
	}
	return len(versions)
}

func createNeverReplaces(t *testing.T, store objects.Store) {
	ctx, name := t.Context(), "a/b c+é"
	_, err := store.Get(ctx, name)
	want(t, err, objects.ErrMissing)
	want(t, store.Create(ctx, name, []byte("first")), nil)
	want(t, store.Create(ctx, name, []byte("other")), objects.ErrExists)
	want(t, store.Create(ctx, name, []byte("first")), nil)
	if got := must(store.Get(ctx, name)); string(got) != "first" {
		t.Fatalf("it holds %q", got)
	}
	want(t, store.Put(ctx, name, []byte("other")), nil)
	want(t, store.Create(ctx, name, []byte("first")), objects.ErrExists)
	want(t, store.Delete(ctx, name), nil)
	want(t, store.Delete(ctx, name), nil)
	_, err = store.Read(ctx, name, 0, make([]byte, 1))
	want(t, err, objects.ErrMissing)
	want(t, store.Create(ctx, name, nil), nil)
	if got := must(store.Get(ctx, name)); len(got) != 0 {
		t.Fatalf("it holds %q", got)
	}
}

func oneRacingWriterWins(t *testing.T, store objects.Store) {
	for round := range 5 {
		name, results := fmt.Sprint("race/", round), make([]error, 12)
		var writers sync.WaitGroup
		for i := range results {
			writers.Go(func() { results[i] = store.Create(t.Context(), name, []byte{byte(i)}) })
		}
		writers.Wait()
		winner := must(store.Get(t.Context(), name))[0]
		for i, err := range results {
			if i == int(winner) {
				want(t, err, nil)
			} else {
				want(t, err, objects.ErrExists)
			}
		}
	}
}

func ranges(t *testing.T, store objects.Store) {
	content := bytes.Repeat([]byte("0123456789"), 100_000)
	want(t, store.Create(t.Context(), "object", content), nil)
	for _, span := range [][2]int{{0, 1}, {3, 0}, {7, 500_000}, {0, 2_000_000}, {999_995, 10}, {1_000_000, 1}, {5_000_000, 1}} {
		out := make([]byte, span[1])
		count := must(store.Read(t.Context(), "object", int64(span[0]), out))
		if expected := content[min(span[0], len(content)):min(span[0]+span[1], len(content))]; !bytes.Equal(out[:count], expected) {
			t.Errorf("range %v gave %d bytes, want %d of the object's", span, count, len(expected))
		}
	}
}

func listings(t *testing.T, store objects.Store) {
	all := []string{"0", "a/1", "a/2/x", "a/3", "a0", "b/1"}
	for _, name := range all {
		want(t, store.Create(t.Context(), name, []byte(name)), nil)
	}
	for _, c := range []struct {
		prefix, after string
		limit         int
		names         []string
	}{
		{"", "", 10, all}, {"", "", 2, all[:2]}, {"a/", "", 10, all[1:4]}, {"a/", "a/1", 1, all[2:3]},
		{"", "a/2/x", 10, all[3:]}, {"a/2/", "", 10, all[2:3]}, {"c/", "", 10, nil}, {"", "b/1", 10, nil},
		{"a/3", "", 1, all[3:4]}, {"a/4", "", 1, nil},
	} {
		var names []string
		for _, object := range must(store.List(t.Context(), c.prefix, c.after, c.limit)) {
			if names = append(names, object.Name); object.Size != int64(len(object.Name)) || object.Created.IsZero() {
				t.Errorf("listed %+v", object)
			}
		}
		if !slices.Equal(names, c.names) {
			t.Errorf("%+v listed %q", c, names)
		}
	}
}

func longListing(t *testing.T, store objects.Store) {
	var names, listed []string
	var writers errgroup.Group
	writers.SetLimit(32)
	for i := range objects.MaxPage + 2 {
		name := fmt.Sprintf("%04d", i)
		names = append(names, name)
		writers.Go(func() error { return store.Create(t.Context(), name, nil) })
	}
	want(t, writers.Wait(), nil)
	want(t, objects.Walk(t.Context(), store, "", "", func(object objects.Object) error {
		listed = append(listed, object.Name)
		return nil
	}), nil)
	if !slices.Equal(listed, names) {
		t.Errorf("listed %d of %d", len(listed), len(names))
	}
}

func limits(t *testing.T, store objects.Store) {
	for _, name := range []string{"", ".", "../x", "/x", "a//b", "a/"} {
		if store.Create(t.Context(), name, nil) == nil {
			t.Errorf("%q was taken as a name", name)
		}
	}
	if store.Create(t.Context(), "large", make([]byte, objects.MaxSize+1)) == nil {
		t.Error("an object over the limit was stored")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	want(t, store.Create(ended, "late", nil), context.Canceled)
	if left := must(store.List(t.Context(), "", "", 1)); len(left) > 0 {
		t.Errorf("refused writes left %v", left)
	}
}

func probePasses(t *testing.T, store objects.Store) {
	want(t, objects.Probe(t.Context(), store), nil)
	want(t, objects.Probe(t.Context(), store), nil)
}
