package audit

import (
	"errors"
	"io/fs"
	"sort"

	"github.com/loamfs/loam/internal/fault"
)

// errMissing marks a segment that is no longer where it was listed.
var errMissing = errors.New("is missing")

// A chain is one copy of one host's records, at one time.
type chain struct {
	id    string
	where string
	start uint64 // Retention has removed the records before it.
	spans []span
	// load may return the whole records of a damaged segment with its error, and a later state of one that has grown.
	load func(span) (*segment, error)
}

// after returns the segments that have records with a higher number.
func (c chain) after(number uint64) []span {
	return c.spans[sort.Search(len(c.spans), func(i int) bool { return c.spans[i].last > number }):]
}

// own returns the home's chain from the segment with a number on, and its end.
func (l *Log) own(from uint64) (chain, tip) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := chain{id: l.chain, where: l.dir.Path(""), start: l.start, spans: l.closed}
	c.spans = append([]span(nil), c.after(max(from, 1)-1)...)
	inMemory := map[span]*segment{}
	for _, t := range l.open {
		if len(t.links) > 0 && t.last >= from {
			c.spans, inMemory[t.span] = append(c.spans, t.span), new(*t.segment)
		}
	}
	c.load = func(name span) (*segment, error) {
		if s := inMemory[name]; s != nil {
			return s, nil
		}
		return l.readClosed(name)
	}
	return c, l.tailLocked().tip()
}

func (l *Log) readClosed(name span) (*segment, error) {
	path := l.dir.Path(name.String())
	content, err := l.dir.ReadFile(name.String())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Damaged.Errorf("%s %w", path, errMissing)
	} else if err != nil {
		return nil, err
	}
	return decodeNamed(path, l.chain, name, content)
}
