package cas

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

func fuzzKey(f *testing.F) *keys.Key {
	ring, err := keys.Open(disk.At(f.TempDir()), true)
	if err != nil {
		f.Fatal(err)
	}
	key, err := ring.Ensure("tenant", "")
	if err != nil {
		f.Fatal(err)
	}
	return key
}

// Whatever lies around an entry, a scan finds that entry and no other.
func FuzzPackEntries(f *testing.F) {
	key, blob := fuzzKey(f), bytes.Repeat([]byte("blob"), 100)
	id := blobID(key.Hash(blob))
	entry := encodeEntry(nil, key, id, blob, true)
	f.Add([]byte{}, []byte{})
	f.Add(entry[:len(entry)/2], make([]byte, 100))
	f.Fuzz(func(t *testing.T, before, after []byte) {
		pack, found := slices.Concat(before, entry, after), 0
		alloctest.Bound(t, len(pack), func() { scanEntries(key, pack, func(blobID, int, int) {}) })
		scanEntries(key, pack, func(named blobID, offset, length int) {
			got, err := decodePayload(nil, key, named, pack[offset:][:length])
			if found++; err != nil || named != id || !bytes.Equal(got, blob) {
				t.Fatalf("the entry at %d holds %q: %v", offset, got, err)
			}
		})
		if found == 0 {
			t.Fatal("the entry was not found")
		}
	})
}

// The input is sealed, so that it gets past the cipher to the codecs.
func FuzzPayload(f *testing.F) {
	key := fuzzKey(f)
	f.Add(byte(codecPlain), []byte("plain"))
	f.Add(byte(codecZstd), compressor().EncodeAll(make([]byte, 2*maxBlob), nil))
	f.Add(byte(codecS2), s2.Encode(nil, make([]byte, 100)))
	f.Fuzz(func(t *testing.T, codec byte, content []byte) {
		var id blobID
		var blob []byte
		alloctest.Bound(t, len(content), func() {
			_, _ = decodePayload(nil, key, id, content)
			blob, _ = decodePayload(nil, key, id, key.Cipher(id[:]).Seal([]byte{codec}, nil, content, []byte{codec}))
		})
		if len(blob) > max(maxBlob, len(content)) {
			t.Fatalf("%d bytes became %d", len(content), len(blob))
		}
	})
}

// No text in a fact can pass for a reference, or hide one.
func FuzzReferences(f *testing.F) {
	ref := Ref{Name{7, blobID{1}}, location{packID{2}, 3, 4}}
	encoded, _ := ref.MarshalCBOR()
	f.Add(encoded, int64(-1), 0.5)
	f.Fuzz(func(t *testing.T, text []byte, number int64, fraction float64) {
		alloctest.Bound(t, len(text), func() {
			_, _ = RefsIn(text)
			_ = new(Ref).UnmarshalCBOR(text)
		})
		value, err := catalog.Marshal([]any{text, number, map[string]any{string(text): ref}, fraction, Ref{}, nil})
		if err != nil {
			t.Fatal(err)
		}
		if refs, err := RefsIn(value); err != nil || !slices.Equal(refs, []Ref{ref}) {
			t.Fatalf("found %v: %v", refs, err)
		}
	})
}

// The input is tried as a pack's end, and sealed as an index's entries.
func FuzzPackIndex(f *testing.F) {
	key, id := fuzzKey(f), packID{1}
	f.Add(appendPackIndex([]byte("entries"), key, id, []indexEntry{{blobID{2}, extent{3, 4}}}))
	f.Add(make([]byte, 2*indexEntrySize))
	f.Fuzz(func(t *testing.T, content []byte) {
		box := key.Seal(content, indexContext(id))
		sealed := slices.Concat(box, binary.BigEndian.AppendUint32(nil, uint32(len(box))), packIndexFormat.Header())
		var entries []indexEntry
		var err error
		alloctest.Bound(t, len(content), func() {
			_, _ = decodePackIndex(key, id, content)
			entries, err = decodePackIndex(key, id, sealed)
		})
		if (err == nil) != (len(content)%indexEntrySize == 0) {
			t.Fatalf("%d bytes gave %v", len(content), err)
		}
		if again, err := decodePackIndex(key, id, appendPackIndex(nil, key, id, entries)); err != nil || !slices.Equal(again, entries) {
			t.Fatalf("the entries changed: %v", err)
		}
	})
}

func FuzzPackName(f *testing.F) {
	f.Add(packName(7, packID{1}))
	f.Fuzz(func(t *testing.T, name string) {
		alloctest.Bound(t, len(name), func() {
			if _, _, ok := parsePackName(name); ok && len(name) != len(packName(0, packID{})) {
				t.Fatalf("%q passed for a pack", name)
			}
		})
	})
}
