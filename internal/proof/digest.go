package proof

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"sync"

	"github.com/zeebo/blake3"
)

const hashBlock = 1 << 20

// Digest holds what b3sum and sha256sum print.
type Digest struct {
	BLAKE3 string `json:"blake3"`
	SHA256 string `json:"sha256"`
}

// Hash digests the next size bytes. SHA-256 is the slowest step, so it takes one block while the next is read.
func Hash(ctx context.Context, content io.Reader, size int64) (Digest, error) {
	b3, sha := blake3.New(), sha256.New()
	block, spare := make([]byte, min(size, hashBlock)), make([]byte, min(max(0, size-hashBlock), hashBlock))
	var behind sync.WaitGroup
	defer behind.Wait()
	for ; size > 0; size, block, spare = size-int64(len(block)), spare, block {
		block = block[:min(size, hashBlock)]
		if _, err := io.ReadFull(content, block); err != nil {
			return Digest{}, err
		}
		if err := ctx.Err(); err != nil {
			return Digest{}, err
		}
		_, _ = b3.Write(block) // Hashes never fail.
		behind.Wait()
		filled := block
		behind.Go(func() { sha.Write(filled) })
	}
	behind.Wait()
	return Digest{hex.EncodeToString(b3.Sum(nil)), hex.EncodeToString(sha.Sum(nil))}, nil
}
