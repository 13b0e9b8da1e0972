package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

var segmentFormat = disk.Format{Name: "audit segment", Magic: "loamaud", Version: 1}

type hash = [sha256.Size]byte

// A tip is the end of a chain. That of an empty one is zero.
type tip struct {
	last uint64
	hash hash
}

// A span is what the name of a segment says of it. Its times are in seconds, and include those of all its records.
type span struct{ first, last, oldest, newest uint64 }

const spanLayout = "%016x-%016x-%x-%x"

func (s span) String() string { return fmt.Sprintf(spanLayout, s.first, s.last, s.oldest, s.newest) }

func parseSpan(name string) (s span, ok bool) {
	_, err := fmt.Sscanf(name, spanLayout, &s.first, &s.last, &s.oldest, &s.newest)
	return s, err == nil && s.String() == name && 0 < s.first && s.first <= s.last
}

func seconds(t time.Time) uint64 { return uint64(max(t.Unix(), 0)) }

// A segment is a run of a chain's records. It only grows, so a copy stays valid.
//
//	segment: header chain:text host:text first[8] previous[32] (record:text hash[32])...
//
// The first hash is the SHA-256 of all that precedes it, and each later one of all from the hash before it.
type segment struct {
	span
	chain, host string
	previous    hash
	links       []link
	content     []byte
}

// A link is a record in its place in a chain.
type link struct {
	record
	tip
}

func newSegment(chain, host string, after tip) *segment {
	s := &segment{span: span{first: after.last + 1, last: after.last}, chain: chain, host: host, previous: after.hash}
	s.content = binary.BigEndian.AppendUint64(wire.AppendText(wire.AppendText(segmentFormat.Header(), chain), host), s.first)
	s.content = append(s.content, after.hash[:]...)
	return s
}

func (s *segment) tip() tip {
	if len(s.links) == 0 {
		return tip{s.last, s.previous}
	}
	return s.links[len(s.links)-1].tip
}

// next returns the content with one more record, and that record's hash.
func (s *segment) next(encoded string) ([]byte, hash) {
	from := 0
	if len(s.links) > 0 {
		from = len(s.content) - sha256.Size
	}
	content := wire.AppendText(s.content, encoded)
	sum := sha256.Sum256(content[from:])
	return append(content, sum[:]...), sum
}

func (s *segment) add(r *record) {
	content, sum := s.next(string(r.encode()))
	s.extend(r, content, sum)
}

func (s *segment) extend(r *record, content []byte, sum hash) {
	at := seconds(r.time)
	if len(s.links) == 0 {
		s.oldest = at
	}
	s.last, s.oldest, s.newest, s.content = s.last+1, min(s.oldest, at), max(s.newest, at), content
	s.links = append(s.links, link{*r, tip{s.last, sum}})
}

// decodeSegment returns the records up to the first that is not whole, even with an error. Only a bad header gives nil.
func decodeSegment(where string, content []byte) (*segment, error) {
	if err := segmentFormat.Check(where, content); err != nil {
		return nil, err
	}
	in := wire.Reader{Rest: string(content[disk.HeaderSize:])}
	chain, host, after := in.Text(), in.Text(), tip{last: in.Fixed(8) - 1}
	if copy(after.hash[:], in.Take(sha256.Size)); in.Failed {
		return nil, fault.Damaged.Errorf("%s is damaged: it ends within its header", where)
	}
	s := newSegment(strings.Clone(chain), strings.Clone(host), after)
	s.content = slices.Grow(s.content, len(in.Rest))
	for in.Rest != "" {
		encoded, stored := in.Text(), in.Take(sha256.Size)
		r, ok := decodeRecord(encoded)
		grown, sum := s.next(encoded)
		if !ok || stored != string(sum[:]) {
			return s, fault.Damaged.Errorf("%s is damaged: record %d was changed, moved or cut short", where, s.last+1)
		}
		s.extend(&r, grown, sum)
	}
	if !bytes.Equal(s.content, content) {
		return s, fault.Damaged.Errorf("%s is damaged: a length in it was changed", where)
	}
	return s, nil
}

// decodeNamed is decodeSegment for one that must be what its name says.
func decodeNamed(where, chain string, name span, content []byte) (*segment, error) {
	s, err := decodeSegment(where, content)
	if err == nil && (s.span != name || s.chain != chain) {
		err = fault.Damaged.Errorf("%s is damaged: it does not hold records %d to %d of its chain", where, name.first, name.last)
	}
	return s, err
}
