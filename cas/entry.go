package cas

import (
	"encoding/binary"

	"github.com/loamfs/loam/internal/keys"
)

// maxCodecs bounds the codecs of any version, so that a scan can reject noise without decrypting it.
const maxCodecs = 8

// authentic verifies a payload without decompressing it.
func authentic(key *keys.Key, id blobID, payload []byte) bool {
	if len(payload) < payloadOverhead {
		return false
	}
	scratch := buffers.Get().(*[]byte)
	defer buffers.Put(scratch)
	_, err := key.Cipher(id[:]).Open(resize(scratch, len(payload))[:0], nil, payload[1:], payload[:1])
	return err == nil
}

// parseEntry returns the entry that content starts with, if there is a sound one.
func parseEntry(key *keys.Key, content []byte) (id blobID, payload []byte, ok bool) {
	if len(content) < entryHeaderSize+payloadOverhead {
		return id, nil, false
	}
	length, rest := int64(binary.BigEndian.Uint32(content[len(id):])), content[entryHeaderSize:]
	if length < payloadOverhead || length > int64(min(maxPayload, len(rest))) || rest[0] >= maxCodecs {
		return id, nil, false
	}
	return blobID(content), rest[:length], authentic(key, blobID(content), rest[:length])
}

// scanEntries visits the sound entries in a part of a pack. After any other, it looks for the next at each byte.
func scanEntries(key *keys.Key, content []byte, visit func(id blobID, offset, length int)) {
	for at := 0; at < len(content); at++ {
		if id, payload, ok := parseEntry(key, content[at:]); ok {
			visit(id, at+entryHeaderSize, len(payload))
			at += entryHeaderSize + len(payload) - 1
		}
	}
}

// readEntry reads into a buffer the whole entry around a location, and verifies it.
func (s *Store) readEntry(key *keys.Key, at location, buffer *[]byte) (blobID, error) {
	whole := Ref{Name{owner: key.Owner}, location{pack: at.pack, offset: at.offset - uint32(entryHeaderSize)}}
	if err := s.readPack(whole, resize(buffer, entryHeaderSize+int(at.length))); err != nil {
		return blobID{}, err
	}
	id, payload, ok := parseEntry(key, *buffer)
	if !ok || len(payload) != int(at.length) {
		return id, errMalformed
	}
	return id, nil
}
