package cas

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// After its header a pack is a run of entries, big-endian:
//
//	id[32] length[4] codec[1] nonce[12] ciphertext tag[16]
//
// The tag covers the codec. The cipher's key is derived from the id, so only
// the blob that was hashed decrypts, wherever the entry is moved.
var packFormat = disk.Format{Name: "pack", Magic: "loampak", Version: 1}

const (
	entryHeaderSize = len(blobID{}) + 4
	maxBlob         = 1 << 20
	payloadOverhead = 1 + keys.CipherOverhead
	maxPayload      = maxBlob + payloadOverhead

	codecPlain = 0
	codecZstd  = 1
	codecS2    = 2

	// Up to smallBlob, which covers a tree node, zstd spends far longer on its tables than on the bytes.
	smallBlob = 4608
)

var (
	errMalformed = fault.Damaged.Errorf("it fails its integrity check")

	buffers = sync.Pool{New: func() any { return new([]byte) }}

	// The cipher authenticates, so zstd's own checksum would be wasted work. Neither constructor fails on these options.
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(maxChunk), zstd.WithEncoderConcurrency(Parallelism))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlob), zstd.WithDecoderConcurrency(0))
		return decoder
	})
)

// encodeEntry appends a pack entry to out.
func encodeEntry(out []byte, key *keys.Key, id blobID, blob []byte, compress bool) []byte {
	codec := []byte{codecPlain}
	if compress {
		scratch := buffers.Get().(*[]byte)
		defer buffers.Put(scratch)
		chosen := byte(codecZstd)
		if len(blob) <= smallBlob {
			chosen, *scratch = codecS2, s2.EncodeBetter(resize(scratch, s2.MaxEncodedLen(len(blob))), blob)
		} else {
			*scratch = compressor().EncodeAll(blob, (*scratch)[:0])
		}
		if len(*scratch) < len(blob) {
			codec[0], blob = chosen, *scratch
		}
	}
	out = binary.BigEndian.AppendUint32(append(out, id[:]...), uint32(len(blob)+payloadOverhead))
	return key.Cipher(id[:]).Seal(append(out, codec...), nil, blob, codec)
}

// mayCompress samples a large blob, since archives and media would cost time and
// save nothing. Of the 256 byte values, a sample of noise shows about 221.
func mayCompress(blob []byte) bool {
	const sample, noiseValues = 512, 200
	if len(blob) < 32*sample {
		return true
	}
	for start := len(blob) / 8; start+sample < len(blob); start += len(blob) / 4 {
		var seen [256]byte
		for _, b := range blob[start : start+sample] {
			seen[b] = 1
		}
		if bytes.Count(seen[:], []byte{1}) < noiseValues {
			return true
		}
	}
	return false
}

// decodePayload verifies a payload and appends its blob to out. It may also write to out's spare capacity.
func decodePayload(out []byte, key *keys.Key, id blobID, payload []byte) ([]byte, error) {
	if len(payload) < payloadOverhead {
		return nil, errMalformed
	}
	codec, sealed := payload[:1], payload[1:]
	if codec[0] == codecPlain {
		blob, err := key.Cipher(id[:]).Open(out, nil, sealed, codec)
		if err != nil {
			return nil, errMalformed
		}
		return blob, nil
	}
	scratch := buffers.Get().(*[]byte)
	defer buffers.Put(scratch)
	compressed, err := key.Cipher(id[:]).Open(resize(scratch, len(sealed))[:0], nil, sealed, codec)
	if err != nil {
		return nil, errMalformed
	}
	switch codec[0] {
	case codecZstd:
		out, err = decompressor().DecodeAll(compressed, out)
	case codecS2:
		out, err = appendS2(out, compressed)
	default:
		return nil, fault.Other.Errorf("it has codec %d, which this Loam does not know: upgrade Loam", codec[0])
	}
	if err != nil {
		return nil, errMalformed
	}
	return out, nil
}

func appendS2(out, compressed []byte) ([]byte, error) {
	length, err := s2.DecodedLen(compressed)
	if err != nil || length > maxBlob {
		return nil, errMalformed
	}
	out = slices.Grow(out, length)
	_, err = s2.Decode(out[len(out):][:length], compressed)
	return out[:len(out)+length], err
}

func resize(buffer *[]byte, length int) []byte {
	*buffer = slices.Grow((*buffer)[:0], length)[:length]
	return *buffer
}
