package audit

import (
	"errors"
	"hash/maphash"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/ref"
)

// The actions that tell of the chain itself.
const (
	actionDropped  = "audit-dropped"
	actionHeadless = "audit-head-lost"
)

const damagedSuffix = ".damaged"

// Open continues a home's chain, or begins it. Damage does not stop it, and stays for Verify to find. The remote may be nil.
func Open(home disk.Dir, ring *keys.Ring, remote *cluster.Cluster, log *slog.Logger) (*Log, error) {
	dir, err := home.Sub("audit")
	if err != nil {
		return nil, err
	}
	l := &Log{dir: dir.ForPacks(), home: dir, ring: ring, remote: remote, log: log, stop: func() {}, seed: maphash.MakeSeed(), budgets: map[uint64]*budget{}}
	l.host, _ = os.Hostname() // The chain's id is what counts.
	names, err := dir.Names()
	if err != nil {
		return nil, err
	}
	headless, err := l.recoverHead(names)
	if err != nil {
		return nil, err
	}
	end, err := l.recoverSegments(names)
	if err != nil {
		return nil, err
	}
	l.open = append(l.open, &tail{segment: newSegment(l.chain, l.host, end)})
	if headless {
		l.addLocked(&record{action: actionHeadless, outcome: string(client.Damaged), via: client.ViaDaemon})
	}
	return l, l.recoverPending()
}

// recoverHead reports whether there are segments that should have had a head.
func (l *Log) recoverHead(names []string) (lost bool, err error) {
	content, err := l.dir.ReadFile(headName)
	if err == nil {
		l.stored, err = decodeHead(l.dir.Path(headName), content)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.Damaged) {
		l.stored, err = head{chain: ref.NewID(), start: 1}, nil
		for _, name := range names {
			content, _ := l.dir.ReadFile(name) // One that cannot be read is no help.
			if s, _ := decodeSegment(name, content); s != nil {
				l.stored, lost = head{chain: s.chain, start: s.first, tip: tip{s.first - 1, s.previous}}, true
				break
			}
		}
		if !lost {
			err = l.home.Publish(headName, l.stored.encode())
		}
	}
	l.chain, l.start, l.sent = l.stored.chain, l.stored.start, l.stored.sent
	return lost, err
}

// recoverSegments returns the chain's end. That is never before the head's, so records that were removed leave a gap.
func (l *Log) recoverSegments(names []string) (end tip, err error) {
	end = l.stored.tip
	for _, name := range names {
		hex, isOpen := strings.CutSuffix(name, openSuffix)
		first, notNumber := strconv.ParseUint(hex, 16, 64)
		switch closed, isClosed := parseSpan(name); {
		case strings.HasSuffix(name, disk.TemporarySuffix), isClosed && closed.last < l.start:
			err = l.dir.Remove(name)
		case isClosed:
			if l.closed = append(l.closed, closed); closed.last > end.last {
				end = tip{last: closed.last}
				if s, err := l.readClosed(closed); err == nil {
					end = s.tip()
				}
			}
		case isOpen && notNumber == nil:
			end, err = l.recoverOpen(name, first, end)
		}
		if err != nil {
			return end, err
		}
	}
	return end, nil
}

// recoverOpen takes what is whole of a segment that an earlier worker wrote, to be closed by the next flush.
func (l *Log) recoverOpen(name string, first uint64, end tip) (tip, error) {
	if first < l.start || slices.ContainsFunc(l.closed, func(s span) bool { return s.first == first }) {
		return end, l.dir.Remove(name)
	}
	content, err := l.dir.ReadFile(name)
	if err != nil {
		return end, err
	}
	s, torn := decodeSegment(l.dir.Path(name), content)
	vouched := first <= l.stored.last
	if vouched && torn != nil && !errors.Is(torn, fault.Damaged) {
		return end, torn // It is of another version.
	}
	usable := s != nil && len(s.links) > 0 && s.first == first && (vouched || (tip{first - 1, s.previous}) == end)
	if vouched && torn != nil && (!usable || s.last < l.stored.last) {
		// What follows the damage may still be of use to somebody.
		if err := l.home.Publish(name+damagedSuffix, content); err != nil {
			return end, err
		}
	}
	if !usable {
		return end, l.dir.Remove(name)
	}
	if l.open = append(l.open, &tail{segment: s, written: len(s.content)}); s.last > end.last {
		end = s.tip()
	}
	return end, nil
}
