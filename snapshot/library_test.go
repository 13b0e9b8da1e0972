package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

const route = "/workspace"

type fixture struct {
	*testing.T
	*Library
	home string
}

func newFixture(t *testing.T, options Options) *fixture {
	f := &fixture{T: t, home: t.TempDir()}
	options.Log = slog.New(slog.DiscardHandler)
	var err error
	f.Library, err = Open(disk.At(f.home), options)
	f.must(err)
	t.Cleanup(func() { f.must(f.Close()) })
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) want(err error, kind error) {
	f.Helper()
	if !errors.Is(err, kind) {
		f.Fatalf("got %v, want %v", err, kind)
	}
}

// reopen closes without sealing, as a killed worker would, and deletes some of the home.
func (f *fixture) reopen(remove ...string) {
	f.must(f.Close())
	for _, pattern := range remove {
		paths, _ := filepath.Glob(filepath.Join(f.home, pattern))
		for _, path := range paths {
			f.must(os.RemoveAll(path))
		}
	}
	var err error
	f.Library, err = Open(disk.At(f.home), f.options)
	f.must(err)
}

func named(name string) Name { return Name{Tenant: "acme", Kind: Sandbox, Name: name} }

func spec(name, user string, from store.State) Spec {
	return Spec{Name: named(name), User: user, Volumes: map[string]store.State{route: from}}
}

func (f *fixture) acquire(name string) *History {
	h, err := f.Acquire(named(name))
	f.must(err)
	return h
}

func (f *fixture) create(name, user string, from store.State) *History {
	f.must(f.Create(spec(name, user, from)))
	return f.acquire(name)
}

func (f *fixture) snapshot(h *History, request Request) Snapshot {
	f.Helper()
	s, err := h.Snapshot(request)
	f.must(err)
	return s
}

func write(h *History, name string, offset int64, data []byte) error {
	v := h.Volume(route)
	a, err := v.Resolve(name, false)
	if err != nil {
		a.Ino, err = v.Create(store.Request{}, store.Place{Dir: store.Root, Name: name}, store.NewInode{Mode: syscall.S_IFREG})
	}
	return errors.Join(err, v.Write(store.Request{}, a.Ino, offset, data, 0))
}

func (f *fixture) read(v *store.Volume, name string) string {
	f.Helper()
	a, err := v.Resolve(name, false)
	f.must(err)
	data, err := io.ReadAll(v.Reader(a))
	f.must(err)
	return string(data)
}

func restore(h *History, to Snapshot) (Rewritten, error) {
	return h.Rewrite(Rewrite{Routes: []string{route}, Edit: func(e *Edit) error {
		e.Rewind(route, to)
		return e.Set(route, to.Volumes[route])
	}})
}

func (f *fixture) wantLog(h *History, want ...Snapshot) {
	f.Helper()
	log, err := h.Log()
	f.must(err)
	if !slices.EqualFunc(log, want, func(a, b Snapshot) bool { return a.ID == b.ID }) {
		f.Fatalf("the log is %v, want %v", log, want)
	}
	for i, s := range want {
		if got, err := h.Resolve(fmt.Sprint("latest~", i)); err != nil || got.ID != s.ID {
			f.Fatalf("latest~%d is %s, want %s: %v", i, got.ID, s.ID, err)
		}
	}
}

func TestEverythingComesBackFromTheRecordsAlone(t *testing.T) {
	f := newFixture(t, Options{})
	h := f.create("demo", "ann", store.State{})
	f.must(write(h, "file", 0, []byte("one")))
	first := f.snapshot(h, Request{Name: "v1", Labels: map[string]string{"bytes": "\xff"}})
	f.create("fork", "ann", first.Volumes[route])
	f.must(write(h, "file", 0, []byte("two")))
	restored, err := restore(h, first)
	f.must(errors.Join(err, write(h, "file", 3, []byte(" and unsealed"))))

	f.reopen("index")
	h = f.acquire("demo")
	f.wantLog(h, restored.Undo, first)
	got := []string{f.read(h.Volume(route), "file"), f.read(f.acquire("fork").Volume(route), "file"), f.read(f.View(restored.Undo.Volumes[route]), "file")}
	if !slices.Equal(got, []string{"one and unsealed", "one", "two"}) {
		t.Fatalf("got %q", got)
	}
	if s, err := h.Resolve("v1"); err != nil || s.Labels["bytes"] != "\xff" || !s.Time.Equal(first.Time) {
		t.Fatalf("got %+v, %v", s, err)
	}
}

func TestNoNameOrContentIsReadableInTheHome(t *testing.T) {
	f := newFixture(t, Options{})
	h := f.create("canary-sandbox", "canary-user", store.State{})
	f.must(write(h, "canary-file", 0, []byte("canary-sealed")))
	f.snapshot(h, Request{Name: "canary-snapshot"})
	f.must(errors.Join(write(h, "canary-later", 0, []byte("canary-journalled")), f.Close()))
	f.must(filepath.WalkDir(f.home, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("canary")) || strings.Contains(path, "canary") {
			t.Errorf("%s shows a canary", path)
		}
		return err
	}))
	f.Library = &Library{}
}

func TestAForkToAnotherUserNeedsNothingOfTheFirst(t *testing.T) {
	f := newFixture(t, Options{})
	h, data := f.create("demo", "ann", store.State{}), blobtest.Noise(1, 500_000)
	f.must(write(h, "file", 0, data))
	f.create("gift", "bob", f.snapshot(h, Request{}).Volumes[route])
	f.reopen("packs/" + h.key.Owner.String() + "-*")
	if f.read(f.acquire("gift").Volume(route), "file") != string(data) {
		t.Fatal("the copy differs")
	}
	_, err := f.Acquire(named("demo"))
	f.want(err, fault.Damaged)
}

func TestATenantsTemplateIsSharedNotCopied(t *testing.T) {
	f := newFixture(t, Options{})
	template := f.create("template", "", store.State{})
	f.must(write(template, "file", 0, blobtest.Noise(1, 500_000)))
	state := f.snapshot(template, Request{}).Volumes[route]
	before := f.StoredBytes()
	if f.create("job", "ann", state); f.StoredBytes() != before {
		t.Fatalf("the fork stored %d bytes", f.StoredBytes()-before)
	}
}

func TestCreateIsAllOrNothingAndRemoveFreesTheName(t *testing.T) {
	f := newFixture(t, Options{})
	h := f.create("taken", "ann", store.State{})
	f.want(f.Create(spec("new", "ann", store.State{}), spec("new", "bob", store.State{})), fault.Conflict)
	_, err := f.Stat(named("new"))
	f.want(err, fault.NotFound)

	f.snapshot(h, Request{Name: "v1"})
	f.want(f.Remove(named("taken")), fault.Conflict)
	h.Release()
	f.must(f.Remove(named("taken")))
	_, err = f.AcquireID(h.id)
	f.want(err, fault.NotFound)
	f.wantLog(f.create("taken", "bob", store.State{}))
}

func TestAtTheCapTheOldestAutomaticSnapshotGoes(t *testing.T) {
	f := newFixture(t, Options{})
	h := f.create("demo", "ann", store.State{})
	kept := f.snapshot(h, Request{Name: "kept", Limit: 3})
	f.snapshot(h, Request{Limit: 3})
	second := f.snapshot(h, Request{Limit: 3})
	third := f.snapshot(h, Request{Limit: 3})
	_, err := h.Snapshot(Request{Name: "more", Limit: 3})
	f.want(err, fault.Refused)
	f.wantLog(h, third, second, kept)
	f.must(h.RemoveSnapshot(third.ID, ""))
	if f.wantLog(h, second, kept); h.Info().Latest != second.ID {
		t.Fatal("the latest snapshot is a removed one")
	}
}

func TestTheCapAlsoBoundsTheSnapshotsOfSharedHistories(t *testing.T) {
	f := newFixture(t, Options{})
	h, other, shared := f.create("demo", "ann", store.State{}), f.create("other", "ann", store.State{}), f.create("shared", "ann", store.State{})
	with := map[string]*History{"/shared": shared}
	kept := []Snapshot{f.snapshot(h, Request{Name: "kept", Limit: 3, With: with}), f.snapshot(other, Request{With: with})}
	for i := range 20 {
		f.must(write(shared, "file", 0, []byte{byte(i)}))
		if s := f.snapshot(h, Request{Limit: 3, With: with}); i == 5 {
			f.must(shared.Pin(s.Linked["/shared"].Snapshot))
			kept = append(kept, s)
		}
	}
	if log, err := shared.Log(); err != nil || len(log) != 5 {
		t.Fatalf("the shared history has %d snapshots: %v", len(log), err)
	}
	for _, s := range kept {
		_, err := shared.Resolve(string(s.Linked["/shared"].Snapshot))
		f.must(err)
	}
}

func TestIfChangedFollowsWritesRestoresAndLinkedHistories(t *testing.T) {
	f := newFixture(t, Options{})
	h, shared := f.create("demo", "ann", store.State{}), f.create("shared", "ann", store.State{})
	request := Request{IfChanged: true, With: map[string]*History{"/shared": shared}}
	first := f.snapshot(h, request)
	last := first
	for name, change := range map[string]func() error{
		"a write":        func() error { return write(h, "file", 0, []byte("x")) },
		"a sealed write": func() error { return errors.Join(write(h, "file", 0, []byte("y")), f.SealAll()) },
		"a shared write": func() error { return write(shared, "file", 0, []byte("x")) },
		"a restore":      func() error { _, err := restore(h, first); return err },
	} {
		if f.snapshot(h, request).ID != last.ID {
			t.Fatal("a snapshot was made of no change")
		}
		f.must(change())
		before := h.Info().Latest
		if last = f.snapshot(h, request); last.ID == before {
			t.Fatalf("%s was missed", name)
		}
	}
}

func TestAnOwnersQuotaSpansHistoriesAndRestarts(t *testing.T) {
	f := newFixture(t, Options{UserQuota: 1000})
	h := f.create("first", "ann", store.State{})
	f.must(write(h, "file", 0, make([]byte, 600)))
	state := f.snapshot(h, Request{}).Volumes[route]
	f.want(f.Create(spec("fork", "ann", state)), fault.Refused)
	f.create("other", "bob", state)
	f.reopen()
	second := f.create("second", "ann", store.State{})
	f.want(write(second, "file", 0, make([]byte, 600)), syscall.EDQUOT)
	f.must(errors.Join(f.Remove(named("first")), write(second, "file", 0, make([]byte, 600))))
}

// The writer outruns the sealer, so this also passes through back pressure.
func TestSnapshotsOfABusyWriterHoldEveryWriteThatReturned(t *testing.T) {
	const block, blocks = 1 << 20, 100
	f := newFixture(t, Options{})
	h := f.create("demo", "ann", store.State{})
	written := make(chan int, blocks)
	var writer sync.WaitGroup
	writer.Go(func() {
		defer close(written)
		for i := range blocks {
			if err := write(h, "file", int64(i)*block, blobtest.Noise(byte(i), block)); err != nil {
				t.Error(err)
			}
			written <- i
		}
	})
	for i := range written {
		if i%33 == 0 {
			view := f.View(f.snapshot(h, Request{}).Volumes[route])
			a, err := view.Resolve("file", false)
			got := make([]byte, block)
			_, readErr := view.ReadAt(a.Ino, got, int64(i)*block)
			if f.must(errors.Join(err, readErr)); !bytes.Equal(got, blobtest.Noise(byte(i), block)) {
				t.Fatalf("block %d is missing", i)
			}
		}
	}
	writer.Wait()
	h.Release()
	if left, _ := f.journals.Names(); len(left) != 0 {
		t.Fatalf("journal segments remain: %q", left)
	}
}
