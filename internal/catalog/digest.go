package catalog

import (
	"errors"

	"github.com/cespare/xxhash/v2"
)

// Badger takes a block that it cannot read for an empty one, so a damaged index
// answers "no such fact", or with an older value. Each answer is therefore held
// against a digest, and the digests against the sum in the stream's progress.

var errMismatch = errors.New("it does not hold what it was given")

// A fact's key is its group's token and then its own.
const factKeySize = 2 * len(token{})

// token names a fact or a group. The zero token names the whole stream.
type token [16]byte

func tokenOf(key []byte) token { return token(key[len(key)-len(token{}):]) }

// digests has the digest of each fact, and for each group and the stream the sum of theirs. What is absent has zero.
type digests map[token]uint64

func digestOf(key, value []byte) uint64 {
	if value == nil {
		return 0
	}
	var digest xxhash.Digest
	digest.Reset()
	_, _ = digest.Write(key)
	_, _ = digest.Write(value)
	return digest.Sum64()
}

func (d digests) add(key []byte, change uint64) {
	for _, t := range [...]token{{}, token(key), tokenOf(key)} {
		if d[t] += change; d[t] == 0 {
			delete(d, t)
		}
	}
}

// knownLocked returns the stream's digests, or nil if they have not been read.
func (b *Book) knownLocked() digests {
	cached, _ := b.catalog.digests.Load(b.id)
	if known, _ := cached.(digests); known[token{}] == b.progress.Sum {
		return known
	}
	return nil
}

// expectLocked fails unless a fact or a group has a digest. The facts of the last
// record can be told without reading the rest, so a history opens in constant time.
func (b *Book) expectLocked(t token, digest uint64) error {
	expected, recent := b.progress.Recent[t]
	if !recent && b.progress.Records > 0 {
		known := b.knownLocked()
		if known == nil {
			known = digests{}
			err := b.scanLocked(nil, func(key, value []byte) { known.add(key, digestOf(key, value)) })
			if err != nil {
				return err
			}
			if known[token{}] != b.progress.Sum {
				return b.catalog.fail(b.generation, errMismatch)
			}
			b.catalog.digests.Store(b.id, known)
		}
		expected = known[t]
	}
	if digest != expected {
		return b.catalog.fail(b.generation, errMismatch)
	}
	return nil
}
