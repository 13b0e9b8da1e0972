package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

const maxProblems = 100

type verification struct {
	client.AuditVerified
	ctx     context.Context
	failure error // What kept it from looking, as opposed to what it found.
}

func (v *verification) problemf(format string, args ...any) {
	if len(v.Problems) < maxProblems {
		v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
	}
}

func (v *verification) note(err error) {
	if errors.Is(err, fault.Damaged) {
		v.problemf("%v", err)
	} else {
		v.failure = cmp.Or(v.failure, err)
	}
}

// Verify checks the home's chain and every chain in the bucket. It needs no owner's key, so erasure does not touch it.
func (l *Log) Verify(ctx context.Context) (client.AuditVerified, error) {
	l.cutting.RLock()
	defer l.cutting.RUnlock()
	v := &verification{AuditVerified: client.AuditVerified{Chains: []client.AuditChain{}, Problems: []string{}}, ctx: ctx}
	l.verifyOpenFiles(v)
	sent := l.lastSent()
	listings, err := l.list(bucketPrefix)
	v.note(err)
	copied := client.AuditChain{First: 1}
	for _, o := range listings {
		if o.start() > 1 {
			_, err := l.fetch(cutObject(o.id, o.start()))
			v.note(err)
		}
		if found := v.walk(l.chainOf(o), nil); o.id == l.chain {
			copied = found
		} else if found.Records > 0 {
			v.Chains = append(v.Chains, found)
		}
	}
	own, end := l.own(0)
	found := v.walk(own, func(link *link) {
		if link.last == copied.Last && copied.Hash != "" && hex.EncodeToString(link.hash[:]) != copied.Hash {
			v.problemf("%s and the bucket have different records up to number %d", own.where, link.last)
		}
	})
	switch {
	case found.Last < end.last:
		v.problemf("%s lacks its last records, %d to %d", own.where, found.Last+1, end.last)
	case found.Hash != "" && found.Hash != hex.EncodeToString(end.hash[:]):
		v.problemf("the records in %s were rewritten: number %d has another hash than it had", own.where, end.last)
	case copied.Last > end.last:
		v.problemf("%s lacks its last records, %d to %d, which the bucket has", own.where, end.last+1, copied.Last)
	case copied.Last < sent.last:
		v.problemf("the bucket lacks this host's records %d to %d, which were sent", copied.Last+1, sent.last)
	}
	found.Host = cmp.Or(found.Host, l.host)
	v.Chains = append([]client.AuditChain{found}, v.Chains...)
	return v.AuditVerified, cmp.Or(ctx.Err(), v.failure)
}

// verifyOpenFiles holds the files that still change against memory, from which everything else reads them.
func (l *Log) verifyOpenFiles(v *verification) {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	wanted := map[string][]byte{}
	if l.stored.last >= l.stored.start && !l.failing.Load() {
		wanted[headName] = l.stored.encode()
	}
	l.mu.Lock()
	for _, t := range l.open {
		if t.written > 0 {
			wanted[openName(t.first)] = t.content[:t.written]
		}
	}
	l.mu.Unlock()
	for name, want := range wanted {
		if got, err := l.dir.ReadFile(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			v.note(err)
		} else if !bytes.HasPrefix(got, want) {
			v.problemf("%s was changed, cut short or removed", l.dir.Path(name))
		}
	}
}

// walk checks that each segment is whole and follows the one before it.
func (v *verification) walk(c chain, visit func(*link)) client.AuditChain {
	found := client.AuditChain{Chain: c.id, First: c.start, Last: c.start - 1}
	var previous *hash // Nil where it cannot be known.
	for i, name := range c.spans {
		if v.failure != nil || v.ctx.Err() != nil {
			break
		}
		s, err := c.load(name)
		switch v.note(err); {
		case name.first > found.Last+1:
			v.problemf("%s lacks records %d to %d", c.where, found.Last+1, name.first-1)
		case name.first <= found.Last && i > 0:
			v.problemf("%s has record %d twice", c.where, name.first)
		case err == nil && previous != nil && s.previous != *previous:
			v.problemf("in %s, record %d does not follow from the one before it", c.where, name.first)
		}
		if found.Last, previous = name.last, nil; err != nil {
			found.Hash = ""
			continue
		}
		previous = new(s.tip().hash)
		found.Host, found.First, found.Last, found.Hash = s.host, min(found.First, s.first), s.last, hex.EncodeToString(previous[:])
		found.Records += uint64(len(s.links))
		for j := range s.links {
			if s.links[j].action == actionHeadless {
				v.problemf("%s had lost its head before record %d, so records may be missing there or at its start", c.where, s.links[j].last)
			}
			if visit != nil {
				visit(&s.links[j])
			}
		}
	}
	return found
}
