package store

import (
	"testing"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/tree"
)

func FuzzChange(f *testing.F) {
	seed := change{rows: []row{{"key", rowValue{value: "value"}}}, spans: []span{{ino: 2, end: 1, data: []byte("x")}, {ino: 2, end: 9, chunk: &cas.Ref{}}}}
	f.Add(seed.encode(nil))
	f.Fuzz(func(t *testing.T, record []byte) {
		alloctest.Bound(t, len(record), func() {
			if c, err := decodeChange(record); err == nil && newLayer().apply(c) > int64(len(record))*itemOverhead {
				t.Fatal("the change outgrows its record")
			}
		})
	})
}

// FuzzRow gives one key and value to the decoder of each kind of row.
func FuzzRow(f *testing.F) {
	f.Add(entryKey(Root, "name"), (&Attr{Mode: 0o100644, Links: 1, Size: 3}).encode())
	f.Fuzz(func(t *testing.T, key, value string) {
		alloctest.Bound(t, len(key)+len(value), func() {
			_, _, _, _ = placeOf(key), decodeChild(value), decodePatterns(value), spanOf(tree.Entry{Key: key, Value: value})
			if a, err := decodeAttr(Root, value); err == nil {
				if again, err := decodeAttr(Root, a.encode()); err != nil || again != a {
					t.Fatalf("%+v became %+v: %v", a, again, err)
				}
			}
		})
	})
}
