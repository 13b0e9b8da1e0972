package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

// In the bucket a chain is audit/CHAIN/SPAN for each segment, and audit/CHAIN/cut-START once retention
// has cut it. No object is ever replaced: a segment that has grown has another name.
const (
	bucketPrefix = "audit/"
	cutPrefix    = "cut-"
)

var objectFormat = disk.Format{Name: "audit object", Magic: "loamaob", Version: 1}

func segmentObject(chain string, name span) string { return bucketPrefix + chain + "/" + name.String() }

func cutObject(chain string, start uint64) string {
	return fmt.Sprintf("%s%s/%s%016x", bucketPrefix, chain, cutPrefix, start)
}

// Send returns once the bucket, if the home has one, has every record so far. It makes no request if there are no new ones.
func (l *Log) Send() error {
	l.settle(time.Now(), true)
	return l.send()
}

// Leave is Send for a daemon that stops. It does not wait out an outage, since the next start sends what is left.
func (l *Log) Leave() {
	if l.remote == nil || l.Last() <= l.lastSent().last {
		return
	}
	err := l.remote.Failure()
	if err == nil {
		err = l.Send()
	}
	if err != nil {
		l.log.Warn("the last audit records stay on this host until its next start", "error", err)
	}
}

func (l *Log) send() error {
	if l.remote == nil {
		return nil
	}
	if err := l.remote.Lock(&l.sending); err != nil {
		return err
	}
	defer l.sending.Unlock()
	sent := l.lastSent()
	unsent, _ := l.own(sent.last + 1)
	// Or a power cut could give their numbers to other records.
	if err := l.Flush(); err != nil {
		return err
	}
	for _, name := range unsent.spans {
		s, err := unsent.load(name)
		if errors.Is(err, fault.Damaged) {
			continue // Verify tells of it, and it must not hold up the rest.
		}
		if err == nil {
			err = l.deposit(segmentObject(l.chain, name), s.content)
		}
		if err == nil && sent.first == name.first {
			err = l.delete(segmentObject(l.chain, sent))
		}
		if err != nil {
			return err
		}
		l.mu.Lock()
		l.sent, sent = name, name
		l.mu.Unlock()
	}
	return nil
}

func (l *Log) lastSent() span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent
}

func (l *Log) deposit(name string, content []byte) error {
	_, err := l.remote.Deposit(name, append(objectFormat.Header(), l.remote.Master.Seal(content, []byte(name))...))
	return err
}

func (l *Log) delete(name string) error {
	return l.remote.Note(l.remote.Bucket().Delete(l.remote.Context(), name))
}

func (l *Log) fetch(name string) ([]byte, error) {
	url := l.remote.Bucket().URL(name)
	content, err := l.remote.Fetch(name)
	if err != nil {
		return nil, err
	} else if content == nil {
		return nil, fault.Damaged.Errorf("%s %w", url, errMissing)
	}
	if err := objectFormat.Check(url, content); err != nil {
		return nil, err
	}
	plain, ok := l.remote.Master.Unseal(content[disk.HeaderSize:], []byte(name))
	if !ok {
		return nil, fault.Damaged.Errorf("%s is damaged", url)
	}
	return plain, nil
}

// A listing is what the bucket has of one chain, in order.
type listing struct {
	id    string
	spans []span
	cuts  []uint64
}

func (l *Log) list(prefix string) ([]*listing, error) {
	if l.remote == nil {
		return nil, nil
	}
	if err := l.remote.Failure(); err != nil {
		return nil, err
	}
	found := map[string]*listing{}
	err := objects.Walk(l.remote.Context(), l.remote.Bucket(), prefix, "", func(object objects.Object) error {
		id, name, _ := strings.Cut(strings.TrimPrefix(object.Name, bucketPrefix), "/")
		of := cmp.Or(found[id], &listing{id: id})
		if s, ok := parseSpan(name); ok {
			found[id], of.spans = of, append(of.spans, s)
		} else if start, _ := strconv.ParseUint(strings.TrimPrefix(name, cutPrefix), 16, 64); object.Name == cutObject(id, start) {
			found[id], of.cuts = of, append(of.cuts, start)
		}
		return nil
	})
	return slices.SortedFunc(maps.Values(found), func(a, b *listing) int { return cmp.Compare(a.id, b.id) }), l.remote.Note(err)
}

func (o *listing) start() uint64 { return slices.Max(append(o.cuts, 1)) }

// chainOf leaves out what a later object repeats or retention has cut, which a death or a late write can leave behind.
func (l *Log) chainOf(o *listing) chain {
	c := chain{id: o.id, where: l.remote.Bucket().URL(bucketPrefix + o.id), start: o.start()}
	for i, name := range o.spans {
		if name.last >= c.start && (i+1 == len(o.spans) || o.spans[i+1].first != name.first) {
			c.spans = append(c.spans, name)
		}
	}
	c.load = func(name span) (*segment, error) { return l.fetchSegment(o.id, name) }
	return c
}

// fetchSegment follows a segment that has grown since it was listed.
func (l *Log) fetchSegment(chain string, name span) (*segment, error) {
	object := segmentObject(chain, name)
	content, err := l.fetch(object)
	if err == nil {
		return decodeNamed(l.remote.Bucket().URL(object), chain, name, content)
	} else if !errors.Is(err, errMissing) {
		return nil, err
	}
	now, failure := l.list(fmt.Sprintf("%s%s/%016x-", bucketPrefix, chain, name.first))
	if failure == nil && len(now) > 0 {
		if grown := now[0].spans[len(now[0].spans)-1]; grown.last > name.last {
			return l.fetchSegment(chain, grown)
		}
	}
	return nil, cmp.Or(failure, err)
}
