package cas

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/klauspost/compress"
	"github.com/klauspost/compress/zstd"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// After its header a pack is a run of entries, big-endian:
//
//	id[32] length[4] nonce[12] ciphertext tag[16]
//
// The plaintext is a codec byte and the blob. The cipher's key is derived from
// the id, so only the blob that was hashed decrypts, wherever the entry is moved.
var packFormat = disk.Format{Name: "pack", Magic: "loampak", Version: 1}

const (
	entryHeaderSize = len(blobID{}) + 4
	maxBlob         = 1 << 20
	maxPayload      = 1 + maxBlob + keys.CipherOverhead

	codecPlain = 0
	codecZstd  = 1
)

var (
	errMalformed = fault.Damaged.Errorf("it fails its integrity check")

	buffers = sync.Pool{New: func() any { return new([]byte) }}

	// The cipher authenticates, so zstd's own checksum would be wasted work. Neither constructor fails on these options.
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(MaxChunk), zstd.WithEncoderConcurrency(Parallelism))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlob), zstd.WithDecoderConcurrency(0))
		return decoder
	})
)

// encodeEntry appends a pack entry to out.
func encodeEntry(out []byte, key *keys.Key, id blobID, blob []byte) []byte {
	scratch := buffers.Get().(*[]byte)
	defer buffers.Put(scratch)
	plain := (*scratch)[:0]
	if mayCompress(blob) {
		plain = compressor().EncodeAll(blob, append(plain, codecZstd))
	}
	if len(plain) == 0 || len(plain) > len(blob) {
		plain = append(append(plain[:0], codecPlain), blob...)
	}
	*scratch = plain
	out = binary.BigEndian.AppendUint32(append(out, id[:]...), uint32(len(plain)+keys.CipherOverhead))
	return key.Cipher(id[:]).Seal(out, nil, plain, nil)
}

// mayCompress samples a large blob, since archives and media would cost time and save nothing.
func mayCompress(blob []byte) bool {
	const sample = 2048
	if len(blob) < 8*sample {
		return true
	}
	for _, start := range []int{len(blob) / 4, len(blob) * 3 / 4} {
		if compress.ShannonEntropyBits(blob[start:start+sample]) < sample*31/4 {
			return true
		}
	}
	return false
}

// decodePayload verifies and decrypts payload in place. The blob lies in payload or in scratch.
func decodePayload(key *keys.Key, id blobID, payload []byte, scratch *[]byte) ([]byte, error) {
	plain, err := key.Cipher(id[:]).Open(payload[:0], nil, payload, nil)
	if err != nil || len(plain) == 0 {
		return nil, errMalformed
	}
	switch plain[0] {
	case codecPlain:
		return plain[1:], nil
	case codecZstd:
		blob, err := decompressor().DecodeAll(plain[1:], (*scratch)[:0])
		if err != nil {
			return nil, errMalformed
		}
		*scratch = blob
		return blob, nil
	}
	return nil, fault.Other.Errorf("it has codec %d, which this Loam does not know: upgrade Loam", plain[0])
}

func resize(buffer *[]byte, length int) []byte {
	*buffer = slices.Grow((*buffer)[:0], length)[:length]
	return *buffer
}
