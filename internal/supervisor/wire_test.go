package supervisor

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
)

func FuzzMessage(f *testing.F) {
	const header = `{"op":"fail","key":"k","failure":{"message":"m"}}`
	f.Add(uint32(len(header)), uint32(4), []byte(header+"data"))
	f.Add(uint32(maxDataBytes), uint32(maxDataBytes), []byte{})
	f.Fuzz(func(t *testing.T, headerLength, dataLength uint32, rest []byte) {
		lengths := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, headerLength), dataLength)
		alloctest.Bound(t, len(rest), func() {
			var m message
			if m.decode([8]byte(lengths), bytes.NewReader(rest)) == nil && !bytes.Equal(m.data, rest[headerLength:][:dataLength]) {
				t.Fatalf("the data became %q", m.data)
			}
			_ = m.Failure.err()
		})
	})
}
