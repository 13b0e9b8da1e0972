// Package wire reads and writes the varints and length-prefixed strings that
// tree nodes, rows and journal records are made of.
package wire

import "encoding/binary"

// AppendText appends a length and then the bytes.
func AppendText[T string | []byte](out []byte, text T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// Reader decodes a string without copying it. Past the end it yields zero
// values and sets Failed, so a decoder checks once.
type Reader struct {
	Rest   string
	Failed bool
}

// Uvarint reads what binary.AppendUvarint wrote.
func (r *Reader) Uvarint() uint64 {
	var value uint64
	for i := 0; i < len(r.Rest) && i < binary.MaxVarintLen64; i++ {
		b := r.Rest[i]
		value |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			r.Rest = r.Rest[i+1:]
			return value
		}
	}
	r.Rest, r.Failed = "", true
	return 0
}

// Varint reads what binary.AppendVarint wrote.
func (r *Reader) Varint() int64 {
	zigzag := r.Uvarint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Take reads a number of bytes.
func (r *Reader) Take(length uint64) string {
	if length > uint64(len(r.Rest)) {
		r.Rest, r.Failed = "", true
		return ""
	}
	taken := r.Rest[:length]
	r.Rest = r.Rest[length:]
	return taken
}

// Text reads what AppendText wrote.
func (r *Reader) Text() string { return r.Take(r.Uvarint()) }

// Fixed reads a big-endian number of up to eight bytes.
func (r *Reader) Fixed(length uint64) uint64 {
	var value uint64
	for _, b := range []byte(r.Take(length)) {
		value = value<<8 | uint64(b)
	}
	return value
}

// Done reports whether everything, and no more, was read.
func (r *Reader) Done() bool { return !r.Failed && r.Rest == "" }
