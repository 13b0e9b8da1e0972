package cas_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, home *blobtest.Home, user string, blob []byte) cas.Ref {
	out := home.Blobs.NewWriter(home.Key(user))
	ref, err := out.Put(blob, len(blob))
	must(t, errors.Join(err, out.Commit()))
	return ref
}

func get(home *blobtest.Home, ref cas.Ref) (blob []byte, err error) {
	err = home.Blobs.View(ref, func(content []byte) error {
		blob = bytes.Clone(content)
		return nil
	})
	return blob, err
}

func TestDeduplicationStaysWithinAnOwner(t *testing.T) {
	home, blob := blobtest.New(t), blobtest.Noise(1, 50_000)
	first := put(t, home, "ann", blob)
	once := home.Blobs.StoredBytes()
	if again := put(t, home, "ann", blob); again != first || home.Blobs.StoredBytes() != once {
		t.Fatal("one owner's blob was stored twice")
	}
	if other := put(t, home, "bob", blob); other.String() == first.String() || home.Blobs.StoredBytes() != 2*once {
		t.Fatal("one owner can tell what another has stored")
	}
}

func TestTextIsCompressed(t *testing.T) {
	home, blob := blobtest.New(t), bytes.Repeat([]byte("func main() {}\n"), 10_000)
	got, err := get(home, put(t, home, "ann", blob))
	if err != nil || !bytes.Equal(got, blob) || home.Blobs.StoredBytes() > 1000 {
		t.Fatalf("stored %d bytes, read %d: %v", home.Blobs.StoredBytes(), len(got), err)
	}
}

func TestAStaleHintFallsBackOnARebuiltIndex(t *testing.T) {
	home, blob := blobtest.New(t), blobtest.Noise(2, 5000)
	ref, other := put(t, home, "ann", blob), put(t, home, "ann", blobtest.Noise(3, 5000))
	home.Reopen(func() { must(t, os.RemoveAll(home.Dir.Path("index"))) })
	stale := cas.DecodeRef(string(ref.AppendName(nil)), string(other.AppendHint(nil)))
	if got, err := get(home, stale); err != nil || !bytes.Equal(got, blob) {
		t.Fatalf("read %d bytes: %v", len(got), err)
	}
}

func TestAFlippedByteIsDamageNeverOtherBytes(t *testing.T) {
	home, blob := blobtest.New(t), []byte("a canary that is too short to compress")
	ref := put(t, home, "ann", blob)
	names, _ := home.Sub("packs").Names()
	pack := home.Sub("packs").Path(names[0])
	content, err := os.ReadFile(pack)
	must(t, err)
	if bytes.Contains(content, []byte("canary")) {
		t.Fatal("the blob is readable on disk")
	}
	damaged := 0
	for at := range content {
		content[at] ^= 1
		must(t, os.WriteFile(pack, content, 0o600))
		if got, err := get(home, ref); errors.Is(err, fault.Damaged) || (at == 0 && strings.Contains(fmt.Sprint(err), "pack format version 0")) {
			damaged++
		} else if !bytes.Equal(got, blob) {
			t.Fatalf("byte %d: got %q, %v", at, got, err)
		}
		content[at] ^= 1
	}
	if damaged < len(blob) {
		t.Fatalf("only %d flips were noticed", damaged)
	}
}

func TestStoringADamagedBlobAgainHealsIt(t *testing.T) {
	home, blob := blobtest.New(t), blobtest.Noise(1, 5000)
	old := put(t, home, "ann", blob)
	names, _ := home.Sub("packs").Names()
	pack, err := home.Sub("packs").Open(names[0])
	must(t, err)
	_, err = pack.WriteAt([]byte("damage"), 1000)
	must(t, errors.Join(err, pack.Close()))
	for _, ref := range []cas.Ref{put(t, home, "ann", blob), old} {
		if got, err := get(home, ref); err != nil || !bytes.Equal(got, blob) {
			t.Fatalf("read %d bytes: %v", len(got), err)
		}
	}
}

func TestAnInsertionMovesOnlyTheCutsNearIt(t *testing.T) {
	split := func(data []byte) (chunks []string) {
		must(t, new(cas.Writer).Split(bytes.NewReader(data), func(chunk []byte) error {
			chunks = append(chunks, string(chunk))
			return nil
		}))
		return chunks
	}
	data := blobtest.Noise(4, 8<<20)
	before, after := split(data), split(slices.Insert(data, 1<<20, []byte("inserted")...))
	fresh := slices.DeleteFunc(after, func(chunk string) bool { return slices.Contains(before, chunk) })
	if len(before) < 50 || len(fresh) == 0 || len(fresh) > 3 {
		t.Fatalf("%d of %d chunks are new", len(fresh), len(before))
	}
}
