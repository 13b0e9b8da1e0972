package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

const headName = "head"

var headFormat = disk.Format{Name: "audit head", Magic: "loamahd", Version: 1}

// A head says where the home's chain starts, and how much of it was durable. So it tells
// retention from a removed segment, and a power cut from a removed tail.
//
//	head: header chain:text start[8] last[8] hash[32] sent:text sha256[32]
type head struct {
	chain string
	start uint64
	tip
	sent span // The last segment, or beginning of one, that the bucket has.
}

func (h head) encode() []byte {
	out := binary.BigEndian.AppendUint64(wire.AppendText(headFormat.Header(), h.chain), h.start)
	out = wire.AppendText(append(binary.BigEndian.AppendUint64(out, h.last), h.hash[:]...), h.sent.String())
	sum := sha256.Sum256(out)
	return append(out, sum[:]...)
}

func decodeHead(where string, content []byte) (h head, err error) {
	if err := headFormat.Check(where, content); err != nil {
		return h, err
	}
	in := wire.Reader{Rest: string(content[disk.HeaderSize:])}
	h.chain, h.start, h.last = in.Text(), in.Fixed(8), in.Fixed(8)
	copy(h.hash[:], in.Take(sha256.Size))
	if h.sent, _ = parseSpan(in.Text()); !bytes.Equal(h.encode(), content) {
		return head{}, fault.Damaged.Errorf("%s is damaged", where)
	}
	return h, nil
}
