package audit

import (
	"encoding/binary"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/wire"
)

// A record is an entry as it is stored. Outside its boxes it has no names.
//
//	record:  time:varint action:text outcome:text via:text uid+1:uvarint coalesced:uvarint
//	         overrides:list(text) tenant[8] subjects:list(owner[8] box:text)
//	         claimOwners:list(owner[8]) claims:text
//	subject: ref:text snapshot:text name:text artifact:text version:uvarint paths:list(text)
//	claims:  actor:text reason:text, in one box within another for each of claimOwners
type record struct {
	time            time.Time
	action, outcome string
	via             client.Via
	uid             *uint32
	coalesced       uint64
	overrides       []string
	tenant          keys.Owner // Zero if the tenant has no key.
	subjects        []box
	claimOwners     []keys.Owner // The innermost first.
	claims          string
}

// A box is a subject under its owner's key. That of a subject with no owner is zero.
type box struct {
	owner  keys.Owner
	sealed string
}

func (r *record) encode() []byte {
	out := binary.AppendVarint(nil, r.time.UnixMicro())
	for _, text := range []string{r.action, r.outcome, string(r.via)} {
		out = wire.AppendText(out, text)
	}
	var uid uint64
	if r.uid != nil {
		uid = uint64(*r.uid) + 1
	}
	out = binary.AppendUvarint(binary.AppendUvarint(out, uid), r.coalesced)
	out = appendOwner(appendList(out, r.overrides, wire.AppendText), r.tenant)
	out = appendList(out, r.subjects, func(out []byte, b box) []byte { return wire.AppendText(appendOwner(out, b.owner), b.sealed) })
	return wire.AppendText(appendList(out, r.claimOwners, appendOwner), r.claims)
}

func decodeRecord(encoded string) (r record, ok bool) {
	in := &wire.Reader{Rest: encoded}
	r.time, r.action, r.outcome, r.via = time.UnixMicro(in.Varint()).UTC(), in.Text(), in.Text(), client.Via(in.Text())
	if uid := in.Uvarint(); uid > 0 {
		r.uid = new(uint32(uid - 1))
	}
	r.coalesced, r.overrides, r.tenant = in.Uvarint(), readList(in, (*wire.Reader).Text), readOwner(in)
	r.subjects = readList(in, func(in *wire.Reader) box { return box{readOwner(in), in.Text()} })
	r.claimOwners, r.claims = readList(in, readOwner), in.Text()
	return r, in.Done()
}

func (s Subject) encode() (out []byte) {
	for _, text := range []string{s.Ref, s.Snapshot, s.Name, s.Artifact} {
		out = wire.AppendText(out, shorten(text, maxText))
	}
	return appendList(binary.AppendUvarint(out, uint64(max(s.Version, 0))), shortenAll(s.Paths, maxPaths), wire.AppendText)
}

func decodeSubject(encoded string) (s client.AuditSubject, ok bool) {
	in := &wire.Reader{Rest: encoded}
	s.Ref, s.Snapshot, s.Name, s.Artifact, s.Version = in.Text(), in.Text(), in.Text(), in.Text(), int(in.Uvarint())
	s.Paths = readList(in, (*wire.Reader).Text)
	return s, in.Done()
}

func appendOwner(out []byte, owner keys.Owner) []byte {
	return binary.BigEndian.AppendUint64(out, uint64(owner))
}

func readOwner(in *wire.Reader) keys.Owner { return keys.Owner(in.Fixed(8)) }

func appendList[T any](out []byte, list []T, appendOne func([]byte, T) []byte) []byte {
	out = binary.AppendUvarint(out, uint64(len(list)))
	for _, each := range list {
		out = appendOne(out, each)
	}
	return out
}

func readList[T any](in *wire.Reader, readOne func(*wire.Reader) T) (list []T) {
	for left := in.Uvarint(); left > 0 && !in.Failed; left-- {
		list = append(list, readOne(in))
	}
	return list
}
