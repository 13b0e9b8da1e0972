package proof

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"io"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/loamfs/loam/internal/fault"
)

const maxKeyFile = 64 << 10

// PublicKey checks what one tenant signed.
type PublicKey struct{ key ed25519.PublicKey }

// PublicKeyOf returns the public half of a key.
func PublicKeyOf(key ed25519.PrivateKey) PublicKey {
	return PublicKey{key.Public().(ed25519.PublicKey)}
}

// ReadPublicKey reads what PEM wrote, however an editor or a shell has saved it since.
func ReadPublicKey(file io.Reader) (PublicKey, error) {
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxKeyFile), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return PublicKey{}, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		if key, ok := parsed.(ed25519.PublicKey); ok {
			return PublicKey{key}, nil
		}
	}
	return PublicKey{}, fault.Usage.Errorf("the key is not an Ed25519 public key in PEM; give the file that \"loam key export\" writes")
}

// PEM returns the key as openssl and cosign read it.
func (k PublicKey) PEM() (string, error) {
	der, err := x509.MarshalPKIXPublicKey(k.key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), err
}

// KeyID returns the key's SHA-256 fingerprint, which its envelopes carry.
func (k PublicKey) KeyID() (string, error) { return dsse.SHA256KeyID(k.key) }
