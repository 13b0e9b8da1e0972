package tree

import (
	"encoding/binary"
	"sort"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

// A node is one blob:
//
//	version[1] level[1] count:uvarint entry... hint[24]...
//	entry: keyLength:uvarint key (valueLength<<1|hasRef):uvarint value name[40]?
//
// Level 0 is a leaf. An inner entry has its child's first key, no value, and a
// reference. The hints, one for each reference, are outside the hashed part.
const nodeVersion = 1

// node stays encoded in memory, which keeps it small and free of pointers for the collector.
type node struct {
	level   byte
	content string
	slots   []slot
}

// slot is where an entry and its hint start in the content.
type slot struct{ entry, hint uint32 }

func encodeNode(level byte, entries []Entry) (blob []byte, hashed int) {
	blob = binary.AppendUvarint(append(make([]byte, 0, totalSize(entries)+16), nodeVersion, level), uint64(len(entries)))
	for i := range entries {
		entry := &entries[i]
		blob = wire.AppendText(blob, entry.Key)
		if entry.Ref.IsZero() {
			blob = append(binary.AppendUvarint(blob, uint64(len(entry.Value))<<1), entry.Value...)
		} else {
			blob = entry.Ref.AppendName(append(binary.AppendUvarint(blob, uint64(len(entry.Value))<<1|1), entry.Value...))
		}
	}
	hashed = len(blob)
	for i := range entries {
		if !entries[i].Ref.IsZero() {
			blob = entries[i].Ref.AppendHint(blob)
		}
	}
	return blob, hashed
}

func decodeNode(content string) (*node, error) {
	malformed := func() (*node, error) { return nil, fault.Damaged.Errorf("a tree node is malformed") }
	in := wire.Reader{Rest: content}
	if version := in.Fixed(1); version != nodeVersion {
		return nil, fault.Other.Errorf("a tree node has format version %d, but this Loam reads only version %d: upgrade Loam", version, nodeVersion)
	}
	level, count := byte(in.Fixed(1)), in.Uvarint()
	if count == 0 || count > uint64(len(in.Rest)) {
		return malformed()
	}
	n := &node{level: level, content: content, slots: make([]slot, count)}
	var hints uint32
	for i := range n.slots {
		n.slots[i] = slot{entry: uint32(len(content) - len(in.Rest)), hint: hints}
		in.Text()
		tagged := in.Uvarint()
		in.Take(tagged >> 1)
		if tagged&1 != 0 {
			in.Take(cas.NameSize)
			hints += cas.HintSize
		} else if level > 0 {
			return malformed()
		}
	}
	if in.Failed || len(in.Rest) != int(hints) {
		return malformed()
	}
	for i := range n.slots {
		n.slots[i].hint += uint32(len(content)) - hints
	}
	return n, nil
}

func (n *node) key(i int) string {
	in := wire.Reader{Rest: n.content[n.slots[i].entry:]}
	return in.Text()
}

func (n *node) entry(i int) Entry {
	in := wire.Reader{Rest: n.content[n.slots[i].entry:]}
	entry := Entry{Key: in.Text()}
	tagged := in.Uvarint()
	entry.Value = in.Take(tagged >> 1)
	if tagged&1 != 0 {
		entry.Ref = cas.DecodeRef(in.Take(cas.NameSize), n.content[n.slots[i].hint:][:cas.HintSize])
	}
	return entry
}

func (n *node) appendEntries(out []Entry) []Entry {
	for i := range n.slots {
		out = append(out, n.entry(i))
	}
	return out
}

// search returns the first position whose key is not below key.
func (n *node) search(key string) int {
	return sort.Search(len(n.slots), func(i int) bool { return n.key(i) >= key })
}

// childFor returns the position of the child that would hold key.
func (n *node) childFor(key string) int {
	return max(0, sort.Search(len(n.slots), func(i int) bool { return n.key(i) > key })-1)
}

func (e *Entry) size() int {
	size := len(e.Key) + len(e.Value) + 3
	if !e.Ref.IsZero() {
		size += cas.NameSize + cas.HintSize
	}
	return size
}

func totalSize(entries []Entry) (size int) {
	for i := range entries {
		size += entries[i].size()
	}
	return size
}
