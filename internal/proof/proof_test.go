package proof

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/zeebo/blake3"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

var testKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func signed(name, content string) (envelope, bundle []byte) {
	digest := must(Hash(context.Background(), strings.NewReader(content), int64(len(content))))
	envelope = must(Sign(testKey, Subject{name, digest}, "https://example.com/test", map[string]int{"n": 1}))
	return envelope, must(io.ReadAll(must(Bundle(envelope, name, Join(strings.NewReader(content))))))
}

func TestNoByteOfABundleCanChange(t *testing.T) {
	key := PublicKeyOf(testKey)
	_, bundle := signed("reports/"+strings.Repeat("é", 60), "the content")
	if statement, err := key.Verify(t.Context(), bytes.NewReader(bundle)); err != nil || string(statement.Predicate) != `{"n":1}` {
		t.Fatalf("got %+v, %v", statement, err)
	}
	wantDamage := func(what string, changed []byte) {
		if _, err := key.Verify(t.Context(), bytes.NewReader(changed)); !errors.Is(err, fault.Damaged) {
			t.Fatalf("%s: got %v", what, err)
		}
	}
	for at := range bundle {
		changed := bytes.Clone(bundle)
		// JSON's names ignore letter case, and base64 has spare low bits.
		changed[at] ^= []byte{0x01, 0x20}[at%2]
		wantDamage(fmt.Sprint("a change at ", at), changed)
		if at%128 == 0 {
			wantDamage(fmt.Sprint("a cut at ", at), bundle[:at])
		}
	}
	wantDamage("one byte more", append(bundle, 0))
}

func TestAnEnvelopeIsSignedAsDSSESpecifies(t *testing.T) {
	encoded, _ := signed("report", "")
	var envelope struct {
		PayloadType string
		Payload     []byte
		Signatures  []struct{ Sig []byte }
	}
	if err := json.Unmarshal(encoded, &envelope); err != nil {
		t.Fatal(err)
	}
	exported := must(ReadPublicKey(strings.NewReader(must(PublicKeyOf(testKey).PEM()))))
	if !ed25519.Verify(exported.key, dsse.PAE("application/vnd.in-toto+json", envelope.Payload), envelope.Signatures[0].Sig) ||
		!bytes.HasPrefix(envelope.Payload, []byte(`{"_type":"https://in-toto.io/Statement/v1","subject":[{"name":"report","digest":{`)) {
		t.Errorf("got %s", envelope.Payload)
	}
}

func TestHashAtEveryEdgeOfABlock(t *testing.T) {
	data := make([]byte, 3*hashBlock+1)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	for _, size := range []int{0, 1, hashBlock - 1, hashBlock, hashBlock + 1, 2 * hashBlock, 2*hashBlock + 1, len(data)} {
		want := Digest{fmt.Sprintf("%x", blake3.Sum256(data[:size])), fmt.Sprintf("%x", sha256.Sum256(data[:size]))}
		parts := Join(bytes.NewReader(data[:size/3]), bytes.NewReader(nil), bytes.NewReader(data[size/3:]))
		if got := must(Hash(t.Context(), parts, int64(size))); got != want {
			t.Errorf("%d bytes: got %v, want %v", size, got, want)
		}
	}
}

func TestAFileNameStaysInItsDirectory(t *testing.T) {
	for subject, want := range map[string]string{"a/b.txt": "b.txt", "../../etc/passwd": "passwd", "a/..": "content", "/": "content", strings.Repeat("n", 256): "content"} {
		if got := FileName(subject); got != want {
			t.Errorf("%q: got %q, want %q", subject, got, want)
		}
	}
}

func FuzzVerify(f *testing.F) {
	_, bundle := signed("report", "the content")
	f.Add(bundle)
	f.Fuzz(func(t *testing.T, data []byte) {
		alloctest.Bound(t, len(data), func() {
			if _, err := PublicKeyOf(testKey).Verify(t.Context(), bytes.NewReader(data)); (err == nil) != bytes.Equal(data, bundle) {
				t.Errorf("got %v", err)
			}
		})
	})
}

func FuzzReadPublicKey(f *testing.F) {
	f.Add(must(PublicKeyOf(testKey).PEM()))
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, len(text), func() {
			if key, err := ReadPublicKey(strings.NewReader(text)); err == nil && len(key.key) != ed25519.PublicKeySize {
				t.Errorf("got a key of %d bytes", len(key.key))
			}
		})
	})
}
