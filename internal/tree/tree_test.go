package tree

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/blobtest"
)

// Long keys make trees of several levels from few entries.
func longKey(n int) string { return fmt.Sprintf("%06d", n) + strings.Repeat("k", 900) }

func TestAgainstAMap(t *testing.T) {
	home := blobtest.New(t)
	out := home.Blobs.NewWriter(home.Key("ann"))
	defer out.Abandon()
	forest := NewForest(home.Blobs)
	rapid.Check(t, func(t *rapid.T) {
		current, model := forest.Tree(cas.Ref{}), map[string]string{}
		for step := range rapid.IntRange(1, 6).Draw(t, "steps") {
			before, old := current, maps.Clone(model)
			var edits []Edit
			first, stride := rapid.IntRange(0, 500).Draw(t, "first"), rapid.IntRange(1, 30).Draw(t, "stride")
			remove := rapid.Bool().Draw(t, "remove")
			for n, end := first, first+rapid.IntRange(0, 600).Draw(t, "range"); n < end; n += stride {
				edit := Edit{Entry{Key: longKey(n), Value: fmt.Sprint(step)}, remove}
				if edits, model[edit.Key] = append(edits, edit), edit.Value; remove {
					delete(model, edit.Key)
				}
			}
			var err error
			if current, err = current.Apply(out, edits); err != nil {
				t.Fatal(err)
			}
			compare(t, current, model)
			compare(t, before, old)
			checkClear(t, out, current, maps.Clone(model))

			var got, want []string
			for _, edit := range edits {
				if old[edit.Key] != model[edit.Key] {
					want = append(want, edit.Key)
				}
			}
			if err := Diff(before, current, func(key string) { got = append(got, key) }); err != nil || !slices.Equal(got, want) {
				t.Fatalf("the diff has %d keys, want %d: %v", len(got), len(want), err)
			}
		}
	})
}

func checkClear(t *rapid.T, out *cas.Writer, tree Tree, model map[string]string) {
	start := rapid.IntRange(0, 800).Draw(t, "clear")
	from, to := longKey(start), longKey(start+rapid.IntRange(0, 1200).Draw(t, "length"))
	cleared, err := tree.Clear(out, from, to)
	if err != nil {
		t.Fatal(err)
	}
	maps.DeleteFunc(model, func(key, _ string) bool { return key >= from && key < to })
	compare(t, cleared, model)
}

func compare(t *rapid.T, tree Tree, model map[string]string) {
	from, to := longKey(rapid.IntRange(0, 300).Draw(t, "from")), longKey(rapid.IntRange(300, 1200).Draw(t, "to"))
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return key < from || key >= to })
	var got []string
	err := tree.Scan(from, to, func(entry Entry) bool {
		got = append(got, entry.Key)
		return entry.Value == model[entry.Key]
	})
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("scanned %d keys, want %d: %v", len(got), len(want), err)
	}
	if entry, _, err := tree.Get(from); err != nil || entry.Value != model[from] {
		t.Fatalf("got %q, want %q: %v", entry.Value, model[from], err)
	}
}

func TestOneEditCostsOnePath(t *testing.T) {
	home := blobtest.New(t)
	out := home.Blobs.NewWriter(home.Key("ann"))
	defer out.Abandon()
	var edits []Edit
	for n := range 100_000 {
		edits = append(edits, Edit{Entry: Entry{Key: fmt.Sprintf("%08d", n), Value: string(blobtest.Noise(byte(n), 50))}})
	}
	big, err := NewForest(home.Blobs).Tree(cas.Ref{}).Apply(out, edits)
	if err != nil {
		t.Fatal(err)
	}
	stored := home.Blobs.StoredBytes()
	edited, err := big.Apply(out, []Edit{{Entry: Entry{Key: "00050000", Value: "edited"}}})
	if grown := home.Blobs.StoredBytes() - stored; err != nil || grown > 5*nodeBytes {
		t.Fatalf("one edit stored %d bytes: %v", grown, err)
	}
	cold := NewForest(home.Blobs)
	if err := Diff(cold.Tree(big.root), cold.Tree(edited.root), func(string) {}); err != nil || cold.nodes.EstimatedSize() > 10 {
		t.Fatalf("the diff loaded %d nodes: %v", cold.nodes.EstimatedSize(), err)
	}
}

func FuzzNode(f *testing.F) {
	seed, _ := encodeNode(0, []Entry{{Key: "a", Value: "1"}, {Key: "b", Ref: cas.DecodeRef(strings.Repeat("n", cas.NameSize), "")}})
	f.Add(string(seed))
	f.Fuzz(func(t *testing.T, content string) {
		alloctest.Bound(t, len(content), func() {
			if n, err := decodeNode(content); err == nil && totalSize(n.appendEntries(nil)) > 2*len(content) {
				t.Fatal("the entries outgrow their node")
			}
		})
	})
}
