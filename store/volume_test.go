package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
)

func (f *fixture) wantPaths(v *Volume, want ...string) {
	f.t.Helper()
	if got := slices.Sorted(maps.Keys(describe(f.t, v)))[1:]; !slices.Equal(got, want) {
		f.t.Fatalf("the paths are %q, want %q", got, want)
	}
}

// sealedGrowth returns what sealing adds to the packs after a change.
func (f *fixture) sealedGrowth(change func()) int64 {
	before := f.home.Blobs.StoredBytes()
	change()
	f.snapshot()
	return f.home.Blobs.StoredBytes() - before
}

func TestSmallChangesToAHugeFileStoreLittle(t *testing.T) {
	f := simpleFixture(t)
	big := f.put("big", blobtest.Noise(1, 16<<20))
	f.snapshot()
	for name, change := range map[string]func(){
		"a write":          func() { must(t, f.Write(Request{}, big, 8<<20, []byte("edit"), 0)) },
		"a temporary file": func() { f.put("tmp", blobtest.Noise(2, 1<<20)); must(t, f.Unlink(Request{}, f.place("tmp"))) },
		"a copy": func() {
			_, err := f.CopyRange(Request{}, big, 0, f.put("copy", nil), 0, 16<<20)
			must(t, err)
		},
	} {
		if grown := f.sealedGrowth(change); grown > 64<<10 {
			t.Errorf("%s stored %d bytes", name, grown)
		}
	}
}

// manyExtents makes a file of 65,536 extents by doubling it.
func (f *fixture) manyExtents(name string) Ino {
	ino := f.put(name, blobtest.Noise(1, 2048))
	f.snapshot()
	for size := int64(2048); size < 2048<<16; {
		copied, err := f.CopyRange(Request{}, ino, 0, ino, size, min(size, 2048<<14))
		must(f.t, err)
		size += copied
	}
	return ino
}

func TestDeletingManyExtentsTakesLittleMemoryAndRestoresWhole(t *testing.T) {
	f := simpleFixture(t)
	f.mount()
	ino := f.manyExtents("huge")
	whole := f.snapshot()
	must(t, f.SetAttr(Request{}, ino, SetSize, Attr{Size: 3000}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	state := f.snapshot()
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 8<<20 {
		t.Fatalf("the seal allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	audit(t, f.store, state)
	_, err := f.restore(whole)
	must(t, err)
	if audit(t, f.store, f.snapshot()); f.options.State.Bytes != 2048<<16 {
		t.Fatalf("restored %d bytes", f.options.State.Bytes)
	}
}

func TestSealedAppendsDoNotLeaveAnExtentEach(t *testing.T) {
	f := simpleFixture(t)
	log := f.put("log", nil)
	var state State
	for i := range 300 {
		must(t, f.Write(Request{}, log, int64(i)*100, bytes.Repeat([]byte{byte(i)}, 100), 0))
		state = f.snapshot()
	}
	if extents, err := f.store.viewOf(state).rows(log, kindExtent); err != nil || len(extents) > 3 {
		t.Fatalf("%d extents: %v", len(extents), err)
	}
}

func TestAResentRequestTakesEffectOnceEvenPastASeal(t *testing.T) {
	f := simpleFixture(t)
	spec := NewInode{Mode: syscall.S_IFDIR}
	first, err := f.Create(Request{ID: 7}, Place{Root, "dir"}, spec)
	must(t, err)
	f.snapshot()
	f.crash()
	f.ExpectResent([]uint64{7, 9})
	if again, err := f.Create(Request{ID: 7, Resent: true}, Place{Root, "dir"}, spec); err != nil || again != first {
		t.Fatalf("got inode %d, want %d: %v", again, first, err)
	}
	if _, err := f.Create(Request{ID: 9, Resent: true}, Place{Root, "dir"}, spec); !errors.Is(err, syscall.EEXIST) {
		t.Fatalf("a request that never ran got %v", err)
	}
}

func TestAnOpenUnlinkedFileLivesOnButIsInNoSnapshot(t *testing.T) {
	f := simpleFixture(t)
	f.mount()
	ino := f.put("file", []byte("held"))
	f.kernel.open[ino] = true
	must(t, errors.Join(f.Unlink(Request{}, f.place("file")), f.Reclaim(ino)))
	if state := f.snapshot(); state.Inodes != 1 || state.Bytes != 0 {
		t.Fatalf("the snapshot holds %+v", state)
	}
	if f.crash(); string(content(t, f.Volume, ino)) != "held" {
		t.Fatal("the open file lost its content")
	}
	delete(f.kernel.open, ino)
	must(t, f.Reclaim(ino))
	if bytes, inodes := f.Usage(); bytes != 0 || inodes != 1 {
		t.Fatalf("%d bytes and %d inodes remain", bytes, inodes)
	}
}

func TestExcludedFilesAreInNoSnapshotAndSurviveARestore(t *testing.T) {
	for _, mounted := range []bool{false, true} {
		f := simpleFixture(t)
		if mounted {
			f.mount()
		}
		empty := f.snapshot()
		f.put("app/early.pem", []byte("named before the rule"))
		must(t, f.Configure(Rules{Exclude: []string{".env", "*.pem"}, MountPoints: []string{"nested/route"}}))
		secret := f.put("app/tmp", []byte("secret"))
		must(t, f.Rename(Request{}, f.place("app/tmp"), f.place("app/.env"), 0))
		must(t, f.Link(Request{}, secret, f.place("app/link.pem")))
		f.put("app/main.go", nil)
		f.wantPaths(f.store.View(f.snapshot()), "app", "app/main.go", "nested", "nested/route")

		_, err := f.restore(empty)
		must(t, err)
		f.wantPaths(f.Volume, "app", "app/.env", "app/early.pem", "app/link.pem", "nested", "nested/route")
		if a, _ := f.Resolve("app/.env", false); string(content(t, f.Volume, a.Ino)) != "secret" || a.Links != 2 || (mounted && a.Ino != secret) {
			t.Fatal("the excluded file was touched")
		}
		state := f.snapshot()
		audit(t, f.store, state)
		f.wantPaths(f.store.View(state), "app", "nested", "nested/route")
	}
}

func TestARestoreThatWouldLoseAnExcludedFileIsRefused(t *testing.T) {
	f := simpleFixture(t)
	must(t, f.Configure(Rules{Exclude: []string{".env"}}))
	f.put("app", nil)
	target := f.snapshot()
	must(t, f.Unlink(Request{}, f.place("app")))
	f.put("app/.env", nil)
	if _, err := f.restore(target); !errors.Is(err, fault.Conflict) {
		t.Fatalf("got %v", err)
	}
	f.put("later", nil)
	f.wantPaths(f.Volume, "app", "app/.env", "later")
}

func TestAKernelThatHasNotHeardOfARestoreIsSentBackToLookUp(t *testing.T) {
	f := simpleFixture(t)
	f.mount()
	f.put("file", []byte("old"))
	target := f.snapshot()
	f.put("file", []byte("new"))
	r, err := f.Replace()
	must(t, err)
	r.Hold()
	f.snapshot()
	f.writing(func(out *cas.Writer) error {
		_, err := r.Plan(out, target)
		return err
	})
	r.Install()
	caller, from, to := Request{ID: 1, Thread: 5}, Place{Root, "file"}, Place{Root, "moved"}
	if err := f.Rename(caller, from, to, 0); !errors.Is(err, syscall.ESTALE) {
		t.Fatalf("got %v", err)
	}
	_, err = f.Lookup(caller, from)
	must(t, errors.Join(err, f.Rename(caller, from, to, 0), r.End()))
}

func TestQuotasRefuseGrowthButNotDeleting(t *testing.T) {
	f := simpleFixture(t)
	must(t, f.Configure(Rules{MaxBytes: 100, MaxInodes: 2}))
	ino := f.put("file", make([]byte, 100))
	_, tooMany := f.Create(Request{}, Place{Root, "more"}, NewInode{Mode: syscall.S_IFDIR})
	for _, err := range []error{tooMany, f.Link(Request{}, ino, Place{Root, "link"}), f.Write(Request{}, ino, 100, []byte("x"), 0), f.SetXattr(Request{}, ino, "user.x", "", 0)} {
		if !errors.Is(err, syscall.EDQUOT) {
			t.Fatalf("got %v", err)
		}
	}
	must(t, errors.Join(f.Write(Request{}, ino, 0, []byte("overwritten"), 0), f.Unlink(Request{}, f.place("file"))))
	f.put("again", make([]byte, 100))
}

func TestPathsNeverLeaveTheVolume(t *testing.T) {
	f := simpleFixture(t)
	file := f.put("dir/file", nil)
	for name, target := range map[string]string{"dir/up": "..", "absolute": "/etc", "dir/out": "../../etc", "loop": "loop"} {
		_, err := f.Create(Request{}, f.place(name), NewInode{Mode: syscall.S_IFLNK, Target: target})
		must(t, err)
	}
	if a, err := f.Resolve("/dir/up//dir/./file", true); err != nil || a.Ino != file {
		t.Fatalf("got inode %d: %v", a.Ino, err)
	}
	for name, want := range map[string]error{
		"absolute/passwd": syscall.EXDEV, "dir/out": syscall.EXDEV, "../x": syscall.EXDEV,
		"loop": syscall.ELOOP, "dir/file/x": syscall.ENOTDIR, "dir/none": syscall.ENOENT,
	} {
		if _, err := f.Resolve(name, true); !errors.Is(err, want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestExtractKeepsHardLinksWithinTheDirectory(t *testing.T) {
	f := simpleFixture(t)
	ino := f.put("top/sub/file", blobtest.Noise(1, 100_000))
	must(t, errors.Join(f.Link(Request{}, ino, f.place("top/link")), f.Link(Request{}, ino, f.place("outside"))))
	whole := f.snapshot()
	for source, want := range map[string][]string{"top": {"link", "sub", "sub/file"}, "outside": {ExtractedFile}} {
		f.writing(func(out *cas.Writer) error {
			state, err := f.store.Extract(out, whole, source)
			must(t, err)
			audit(t, f.store, state)
			if f.wantPaths(f.store.View(state), want...); state.Bytes != 100_000 {
				return fmt.Errorf("%s holds %d bytes", source, state.Bytes)
			}
			return nil
		})
	}
}
