package store

import (
	"bytes"
	"errors"
	"maps"
	"path"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/tree"
)

// TestFileContentAgainstASlice mixes every way to change a file with seals in progress and crashes.
func TestFileContentAgainstASlice(t *testing.T) {
	home := blobtest.New(t)
	s := New(home.Blobs)
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, home, s)
		defer f.close()
		inos, models := []Ino{f.put("a", nil), f.put("b", nil)}, make([][]byte, 2)
		size := rapid.OneOf(rapid.IntRange(0, 3000), rapid.IntRange(0, 300_000))
		pick := func(t *rapid.T) (file, offset, length int) {
			file = rapid.IntRange(0, 1).Draw(t, "file")
			return file, rapid.OneOf(size, rapid.Just(len(models[file]))).Draw(t, "offset"), size.Draw(t, "length") + 1
		}
		overwrite := func(file, offset int, data []byte) {
			models[file] = append(models[file], make([]byte, max(0, offset+len(data)-len(models[file])))...)
			copy(models[file][offset:], data)
		}
		var frozen *Frozen
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				file, offset, length := pick(t)
				data := blobtest.Noise(rapid.Byte().Draw(t, "seed"), length)
				must(t, f.Write(Request{}, inos[file], int64(offset), data, 0))
				overwrite(file, offset, data)
			},
			"truncate": func(t *rapid.T) {
				file, size, _ := pick(t)
				must(t, f.SetAttr(Request{}, inos[file], SetSize, Attr{Size: int64(size)}))
				overwrite(file, size, nil)
				models[file] = slices.Clip(models[file][:size])
			},
			"zero": func(t *rapid.T) {
				file, offset, length := pick(t)
				must(t, f.Fallocate(Request{}, inos[file], int64(offset), int64(length), unix.FALLOC_FL_ZERO_RANGE))
				overwrite(file, offset, make([]byte, length))
			},
			"copy": func(t *rapid.T) {
				file, offset, length := pick(t)
				from := size.Draw(t, "from")
				copied, err := f.CopyRange(Request{}, inos[1-file], int64(from), inos[file], int64(offset), int64(length))
				if must(t, err); copied != int64(max(0, min(length, len(models[1-file])-from))) {
					t.Fatalf("copied %d bytes", copied)
				}
				if copied > 0 {
					overwrite(file, offset, models[1-file][from:][:copied])
				}
			},
			"freeze": func(*rapid.T) { frozen = f.freeze() },
			"seal": func(t *rapid.T) {
				if frozen == nil {
					frozen = f.freeze()
				}
				audit(t, s, f.finishSeal(frozen))
				frozen = nil
			},
			"crash": func(*rapid.T) {
				f.crash()
				frozen = nil
			},
			"": func(t *rapid.T) {
				for file, ino := range inos {
					if !bytes.Equal(content(t, f.Volume, ino), models[file]) {
						t.Fatalf("file %d differs", file)
					}
				}
			},
		})
	})
}

// TestRestoreGivesTheSnapshotBack restores after random changes to names, in both directions of time.
func TestRestoreGivesTheSnapshotBack(t *testing.T) {
	home := blobtest.New(t)
	s := New(home.Blobs)
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, home, s)
		defer f.close()
		f.mount()
		snapshots := []State{f.snapshot()}
		anyInode := func(t *rapid.T) Attr {
			all := describe(t, f.Volume)
			return all[rapid.SampledFrom(slices.Sorted(maps.Keys(all))).Draw(t, "path")].Attr
		}
		anyPlace := func(t *rapid.T) Place {
			dir := anyInode(t)
			if !dir.IsDir() {
				dir.Ino = Root
			}
			return Place{dir.Ino, rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name")}
		}
		for range rapid.IntRange(1, 5).Draw(t, "rounds") {
			for range rapid.IntRange(0, 25).Draw(t, "changes") {
				err := changeAtRandom(t, f, anyInode, anyPlace)
				if _, refused := errors.AsType[syscall.Errno](err); !refused {
					must(t, err)
				}
			}
			before := describe(t, f.Volume)
			if f.crash(); !maps.Equal(describe(t, f.Volume), before) {
				t.Fatalf("the journal replayed to another state")
			}
			snapshots = append(snapshots, f.snapshot())
			target := rapid.SampledFrom(snapshots).Draw(t, "target")
			_, err := f.restore(target)
			must(t, err)
			checkRestore(t, before, describe(t, f.Volume), describe(t, s.View(target)), &f.kernel.last)
			audit(t, s, f.finishSeal(f.freeze()))
			audit(t, s, snapshots[len(snapshots)-1])
		}
	})
}

func changeAtRandom(t *rapid.T, f *fixture, anyInode func(*rapid.T) Attr, anyPlace func(*rapid.T) Place) (err error) {
	var r Request
	switch rapid.IntRange(0, 9).Draw(t, "operation") {
	case 0, 1, 2:
		mode := rapid.SampledFrom([]uint32{syscall.S_IFDIR, syscall.S_IFREG, syscall.S_IFLNK}).Draw(t, "type")
		_, err = f.Create(r, anyPlace(t), NewInode{Mode: mode, Target: "target"})
	case 3:
		err = f.Write(r, anyInode(t).Ino, 0, blobtest.Noise(rapid.ByteMax(1).Draw(t, "seed"), 2000), 0)
	case 4:
		err = f.Link(r, anyInode(t).Ino, anyPlace(t))
	case 5, 6:
		err = f.Rename(r, anyPlace(t), anyPlace(t), rapid.SampledFrom([]uint32{0, unix.RENAME_EXCHANGE}).Draw(t, "flags"))
	case 7:
		err = f.remove(r, anyPlace(t), rapid.Bool().Draw(t, "directory"))
	case 8:
		err = f.SetXattr(r, anyInode(t).Ino, "user.x", rapid.StringN(0, 3, -1).Draw(t, "value"), 0)
	case 9:
		f.kernel.open[anyInode(t).Ino] = true
	}
	return err
}

func checkRestore(t *rapid.T, before, after, want map[string]described, told *Invalidation) {
	if len(after) != len(want) {
		t.Fatalf("restored %v, want %v", slices.Sorted(maps.Keys(after)), slices.Sorted(maps.Keys(want)))
	}
	contents, links := map[Ino]string{}, map[Ino]Ino{}
	for _, old := range before {
		contents[old.Ino] = old.content
	}
	for name, got := range after {
		ino, old := got.Ino, before[name]
		if got.Ino = want[name].Ino; got != want[name] {
			t.Fatalf("%s is %+v, want %+v", name, got, want[name])
		}
		if linked, seen := links[got.Ino]; seen && linked != ino {
			t.Fatalf("%s lost its hard link", name)
		}
		links[got.Ino] = ino
		if was, existed := contents[ino]; existed && was != got.content {
			t.Fatalf("%s changed in place", name)
		}
		if old.IsDir() && got.IsDir() && old.Ino != ino {
			t.Fatalf("directory %s changed its inode", name)
		}
		if old.Ino == ino && old != after[name] && !slices.Contains(slices.Concat(told.Attributes, told.Listings), ino) {
			t.Fatalf("the kernel keeps the old attributes of %s", name)
		}
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		dir := before[path.Dir(name)]
		at := Place{dir.Ino, path.Base(name)}
		if dir.IsDir() && (before[name].Ino != after[name].Ino) != slices.Contains(slices.Concat(told.Names, told.NewDirectories), at) {
			t.Fatalf("the invalidation is not exact for %s", name)
		}
		if dir.IsDir() && before[name].Ino != after[name].Ino && !slices.Contains(told.Listings, dir.Ino) {
			t.Fatalf("the kernel keeps a listing with the old %s", name)
		}
	}
}

// audit checks that a sealed state's rows, counts and totals all agree.
func audit(t tester, s *Store, state State) {
	t.Helper()
	stored, counted := map[Ino]Attr{}, map[Ino]*Attr{}
	count := func(ino Ino) *Attr {
		if counted[ino] == nil {
			counted[ino] = &Attr{}
		}
		return counted[ino]
	}
	count(Root).Links++
	names, orphans := map[string]int{}, map[Ino]bool{}
	from := s.viewOf(state)
	must(t, from.base.Scan("", "", func(entry tree.Entry) bool {
		ino, k := splitKey(entry.Key)
		number, name := splitNumbered(entry.Key)
		if ino != volumeIno {
			count(ino)
		}
		switch k {
		case kindAttr:
			stored[ino], _ = decodeAttr(ino, entry.Value)
		case kindXattr:
			count(ino).xattrBytes += xattrCost(entry.Key[prefixSize:], entry.Value)
		case kindParent:
			names[entry.Key]--
		case kindEntry:
			c := decodeChild(entry.Value)
			names[Place{ino, name}.key(c.ino, kindParent)]++
			count(ino).Size++
			if count(c.ino).Links++; c.isDir() {
				count(ino).Links++
			}
		case kindExtent:
			extent := spanOf(entry)
			count(ino).Allocated += extent.length()
		case kindOrphan:
			orphans[Ino(number)] = true
		}
		return true
	}))
	var used int64
	for ino, c := range counted {
		a, exists := stored[ino]
		if a.IsDir() && !orphans[ino] {
			c.Links++
		}
		if !exists || ino >= state.NextIno || a.Links != c.Links || orphans[ino] != (a.Links == 0) ||
			a.Allocated != c.Allocated || a.xattrBytes != c.xattrBytes || (a.IsDir() && a.Size != c.Size) {
			t.Fatalf("inode %d is %+v, but its rows say %+v", ino, a, c)
		}
		used += a.cost()
	}
	for key, balance := range names {
		if balance != 0 {
			t.Fatalf("the entry and the back-reference of %+v disagree", placeOf(key))
		}
	}
	if used != state.Bytes || int64(1+len(names)+len(orphans)) != state.Inodes {
		t.Fatalf("the totals are %+v, but the rows hold %d bytes in %d inodes", state, used, len(stored))
	}
}
