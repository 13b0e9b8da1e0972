package cas

import (
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/wire"
)

// The encoded sizes of the two halves of a Ref.
const (
	NameSize = 8 + 32
	HintSize = 16 + 4 + 4
)

type (
	blobID [32]byte
	packID [16]byte
)

func (id packID) String() string { return hex.EncodeToString(id[:]) }

// Name identifies a blob: its owner's key, and the hash of its content under that key.
type Name struct {
	owner keys.Owner
	id    blobID
}

// Owner returns the key that the blob belongs to.
func (n Name) Owner() keys.Owner { return n.owner }

func (n Name) String() string { return hex.EncodeToString(n.id[:8]) }

// location is the sealed payload of a pack entry.
type location struct {
	pack           packID
	offset, length uint32
}

func (l location) encode(out []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(append(out, l.pack[:]...), l.offset), l.length)
}

func decodeLocation(encoded string) (l location) {
	in := wire.Reader{Rest: encoded}
	copy(l.pack[:], in.Take(uint64(len(l.pack))))
	l.offset, l.length = uint32(in.Fixed(4)), uint32(in.Fixed(4))
	return l
}

// Ref is a blob's name with a hint of where it lay when the reference was
// written. Equal content has an equal Name, whatever the hint. The zero Ref names nothing.
type Ref struct {
	Name
	hint location
}

// IsZero reports whether the reference names nothing.
func (r Ref) IsZero() bool { return r.Name == Name{} }

// AppendName appends the half of the reference that may be hashed.
func (r Ref) AppendName(out []byte) []byte {
	return append(binary.BigEndian.AppendUint64(out, uint64(r.owner)), r.id[:]...)
}

// AppendHint appends the half that changes when the blob moves.
func (r Ref) AppendHint(out []byte) []byte { return r.hint.encode(out) }

// DecodeRef joins what AppendName and AppendHint wrote.
func DecodeRef(name, hint string) Ref {
	in := wire.Reader{Rest: name}
	ref := Ref{Name: Name{owner: keys.Owner(in.Fixed(8))}, hint: decodeLocation(hint)}
	copy(ref.id[:], in.Rest)
	return ref
}

// In CBOR a reference is its name and its hint in one byte string, under the tag 0x4c6f.
const cborPrefix = "\xd9\x4c\x6f\x58\x40"

// MarshalCBOR tags the reference, so that RefsIn finds it in any value.
func (r Ref) MarshalCBOR() ([]byte, error) {
	return r.AppendHint(r.AppendName(append(make([]byte, 0, len(cborPrefix)+NameSize+HintSize), cborPrefix...))), nil
}

// UnmarshalCBOR reverses MarshalCBOR.
func (r *Ref) UnmarshalCBOR(encoded []byte) error {
	body, tagged := strings.CutPrefix(string(encoded), cborPrefix)
	if !tagged || len(body) != NameSize+HintSize {
		return errMalformed
	}
	*r = DecodeRef(body[:NameSize], body[NameSize:])
	return nil
}

// RefsIn returns the references in a CBOR value of any type, except zero ones.
func RefsIn(value []byte) (refs []Ref, err error) {
	const byteString, textString, oneByte, eightBytes = 2, 3, 24, 27
	// Nesting does not matter: every item starts with a head, and only a string has bytes of its own.
	in := wire.Reader{Rest: string(value)}
	for in.Rest != "" && !in.Failed {
		if body, tagged := strings.CutPrefix(in.Rest, cborPrefix); tagged {
			in.Rest = body
			if ref := DecodeRef(in.Take(NameSize), in.Take(HintSize)); !ref.IsZero() {
				refs = append(refs, ref)
			}
			continue
		}
		head := in.Fixed(1)
		major, argument := head>>5, head&31
		if argument > eightBytes {
			in.Failed = true
		} else if argument >= oneByte {
			argument = in.Fixed(1 << (argument - oneByte))
		}
		if major == byteString || major == textString {
			in.Take(argument)
		}
	}
	if in.Failed {
		return nil, fault.Damaged.Errorf("a fact is malformed")
	}
	return refs, nil
}
