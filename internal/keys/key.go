// Package keys holds the secret of each owner, a tenant or a user, and derives
// from it every hash and cipher that protects the owner's data.
package keys

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/zeebo/blake3"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/loamfs/loam/internal/wire"
)

const secretSize = 32

// Owner is the random, opaque id of a key.
type Owner uint64

func (o Owner) String() string { return fmt.Sprintf("%016x", uint64(o)) }

// Key is one owner's key.
type Key struct {
	Owner  Owner
	Tenant string
	User   string // empty for the tenant's own key

	// tenantOwner tells a tenant from an erased one of the same name. In the tenant's own key it is Owner.
	tenantOwner             Owner
	content, names, ciphers hashers
	box                     cipher.AEAD
	signingSeed             []byte
	erased                  atomic.Bool
}

func newKey(secret []byte) *Key {
	derive := func(purpose string) []byte {
		derived := make([]byte, secretSize)
		blake3.DeriveKey("loam 1 "+purpose, secret, derived)
		return derived
	}
	return &Key{
		content: hashers{key: derive("content")},
		names:   hashers{key: derive("names")},
		ciphers: hashers{key: derive("ciphers")},
		box:     must(chacha20poly1305.NewX(derive("box"))),

		signingSeed: derive("signing"),
	}
}

// SigningKey returns the owner's Ed25519 key. It is derived, so every host that has the owner's secret has the same.
func (k *Key) SigningKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(k.signingSeed) }

// Hash returns the id of content. Without the key, an id says nothing about it.
func (k *Key) Hash(content []byte) [32]byte { return k.content.sum(content) }

// Blind turns names into an opaque token that is the same each time.
func (k *Key) Blind(names ...string) [16]byte {
	var joined []byte
	for _, name := range names {
		joined = wire.AppendText(joined, name)
	}
	sum := k.names.sum(joined)
	return [16]byte(sum[:16])
}

// CipherOverhead is what a Cipher adds to a message: a nonce before it and a tag after.
const CipherOverhead = 12 + 16

// Cipher returns the AES-256-GCM cipher of one blob or file. It draws its own
// nonces, which is safe for 2^32 messages under each label.
func (k *Key) Cipher(label []byte) cipher.AEAD {
	key := k.ciphers.sum(label)
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(key[:]))))
}

// BoxOverhead is what Seal adds to a value.
const BoxOverhead = chacha20poly1305.NonceSizeX + chacha20poly1305.Overhead

// Seal encrypts a small value and binds it to a context, any number of times.
func (k *Key) Seal(value, context []byte) []byte {
	nonce := make([]byte, k.box.NonceSize(), k.box.NonceSize()+len(value)+k.box.Overhead())
	rand.Read(nonce)
	return k.box.Seal(nonce, nonce, value, context)
}

// Unseal reverses Seal. It reports false for any other key, context or bytes.
func (k *Key) Unseal(sealed, context []byte) ([]byte, bool) {
	size := k.box.NonceSize()
	if len(sealed) < size {
		return nil, false
	}
	value, err := k.box.Open(nil, sealed[:size], sealed[size:], context)
	return value, err == nil
}

// hashers reuses keyed hashers, which are 8 KiB each.
type hashers struct {
	key  []byte
	idle sync.Pool
}

func (h *hashers) sum(content []byte) (sum [32]byte) {
	hasher, ok := h.idle.Get().(*blake3.Hasher)
	if !ok {
		hasher = must(blake3.NewKeyed(h.key))
	}
	_, _ = hasher.Write(content)
	hasher.Sum(sum[:0])
	hasher.Reset()
	h.idle.Put(hasher)
	return sum
}

// must is for constructors that fail only on a key of the wrong length.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
