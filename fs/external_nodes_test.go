package fs

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/store"
)

func TestExternalNodesAreReusedOnlyWhenNothingNamesThem(t *testing.T) {
	m := &mounted{T: t}
	file, err := NewSession()
	m.must(err)
	s, err := openSession(file)
	m.must(err)
	defer func() { m.must(errors.Join(s.close(), file.Close())) }()
	n := &nodes{file: file, session: s}
	named := map[store.Ino]objects.Item{}
	add := func(key string, remember bool) store.Ino {
		entry := objects.Item{Key: key, ETag: "tag", Size: 7, Modified: time.Unix(9, 0)}
		id, err := n.add(entry, remember)
		m.must(err)
		if other, taken := named[id]; taken && other != entry {
			t.Fatalf("%q got the id of %q", key, other.Key)
		}
		named[id] = entry
		return id
	}
	const handle = 8
	known := add("known", true)
	m.must(s.open(handle, inoOf("dir/"), syscall.O_RDONLY))
	cookie := add("dir/listed", false)
	n.forget(add("dir/forgotten", true), 1)
	for round := range 1000 {
		if round%100 == 0 {
			n = &nodes{file: file, session: s} // As a next worker has it.
		}
		id := add(fmt.Sprint(round, strings.Repeat("x", round%200)), true)
		n.forget(id, 1)
		delete(named, id)
	}
	for id, want := range named {
		if got, err := n.entry(id); got != want {
			t.Errorf("node %d is %+v, want %+v: %v", id, got, want, err)
		}
	}
	if n.end > 20 || add("known", true) != known {
		t.Errorf("the nodes take %d units, or a known one has a second id", n.end)
	}
	n.closeDir(handle, inoOf("dir/"))
	clear(named)
	for i := range 3 {
		add(fmt.Sprint("new", i), true)
	}
	if _, reused := named[cookie]; !reused {
		t.Error("a closed directory's cookie was not reused")
	}
}

func FuzzDecodeNode(f *testing.F) {
	f.Add(encodeNode(objects.Item{Key: "a/b", ETag: "tag", Size: 1}))
	f.Fuzz(func(t *testing.T, data []byte) {
		buffer := append(make([]byte, 0, len(data)+nodeUnit), data...) // Aligned.
		alloctest.Bound(t, len(data), func() {
			if entry, record, ok := decodeNode(buffer); ok && len(entry.Key+entry.ETag) > len(record) {
				t.Errorf("%d bytes gave %+v", len(record), entry)
			}
		})
	})
}
