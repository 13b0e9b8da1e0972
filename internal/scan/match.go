package scan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// block is how much is searched between two reads.
	block = 256 << 10
	// maxSecret is the longest match that is sure to be found. A window reaches that far past its block.
	maxSecret = 32 << 10
	// near is how far a floating match may start from its keyword, and how long it may be.
	near = 512
	// behind is what a window keeps before its block.
	behind = near + maxName + 1
	// glance is how far a pattern is followed from one keyword. Past it, one search serves
	// all the keywords of a stretch, so that dense keywords cannot make the time quadratic.
	glance = 256
)

// A secret is where a credential is, and never what it is.
type secret struct {
	rule       *rule
	line       int
	start, end int64
}

// A matcher searches one stream at a time, through a window of a fixed size.
type matcher struct {
	buffer [behind + block + maxSecret]byte
	window []byte
	offset int64 // Of the window's start in the stream.
	line   int   // Of the window's start.
	// searched is, for each rule, the offset before which no more matches start.
	searched []int64
	reader   byteReader
	found    []secret
}

var matchers = sync.Pool{New: func() any { return new(matcher) }}

// findSecrets searches the content of the file at a path. It stops soon after it has enough.
func findSecrets(ctx context.Context, path string, content io.Reader, enough int) ([]secret, error) {
	set, err := ruleSet()
	if err != nil {
		return nil, err
	}
	m := matchers.Get().(*matcher)
	defer matchers.Put(m)
	m.reset(set)
	for _, r := range set.all {
		if !r.appliesTo(path) {
			m.searched[r.number] = never
		} else if r.Regex == "" {
			m.found = append(m.found, secret{rule: r})
		}
	}
	for ended := false; !ended && len(m.found) < enough; {
		n, err := io.ReadFull(content, m.buffer[len(m.window):])
		if ended = err == io.EOF || err == io.ErrUnexpectedEOF; ended { // A wrapped one is damage.
			err = nil
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		m.window = m.buffer[:len(m.window)+n]
		until := len(m.window)
		if !ended {
			until -= maxSecret
		}
		set.keywords.find(m.window, behind, until, func(at int, r *rule) { m.try(r, at, until) })
		m.slide(until - behind)
	}
	return distinct(m.found), nil
}

// never is an offset that no stream reaches.
const never = 1<<63 - 1

// reset puts empty lines before a stream, so that its start is no special case.
func (m *matcher) reset(set *rules) {
	m.window, m.offset, m.line, m.found = m.buffer[:behind], 0, 1-behind, nil
	for i := range m.window {
		m.window[i] = '\n'
	}
	m.searched = append(m.searched[:0], make([]int64, len(set.all))...)
}

func (m *matcher) slide(by int) {
	m.offset, m.line = m.offset+int64(by), m.lineAt(by)
	m.window = m.buffer[:copy(m.buffer[:], m.window[by:])]
}

func (m *matcher) lineAt(at int) int { return m.line + bytes.Count(m.window[:at], []byte{'\n'}) }

// try applies a rule whose keyword is at a place in the block that ends at until.
func (m *matcher) try(r *rule, at, until int) {
	searched := int(min(max(m.searched[r.number]-m.offset, 0), int64(len(m.buffer))))
	switch {
	case r.floats && searched < at+near:
		m.search(r, max(at-near, searched), at+2*near, near)
	case !r.floats && searched <= at:
		if groups := m.match(r.here(), at, at+glance); m.reader.ended && at+glance < len(m.window) {
			m.search(r, at, min(at+maxSecret, until), maxSecret)
		} else if groups != nil {
			m.judge(r, groups)
		}
	}
}

// search judges the matches that start in window[from:to] and are at most so long.
func (m *matcher) search(r *rule, from, to, longest int) {
	m.searched[r.number] = m.offset + int64(to)
	for from < min(to, len(m.window)) {
		groups := m.match(r.anywhere(), from, to+longest)
		if groups == nil || groups[2] >= to {
			return
		}
		m.judge(r, groups)
		from = groups[3]
	}
}

// match returns the groups of the first match in window[from:to], as places in the window.
func (m *matcher) match(pattern *regexp.Regexp, from, to int) []int {
	m.reader = byteReader{text: m.window[from-1 : min(to, len(m.window))]}
	// The letter of an escape such as \n belongs to no word.
	m.reader.blankFirst = m.window[from-2] == '\\' && strings.IndexByte("nrt", m.window[from-1]) >= 0
	groups := pattern.FindReaderSubmatchIndex(&m.reader)
	for i := range groups {
		groups[i] += from - 1
	}
	return groups
}

func (m *matcher) judge(r *rule, groups []int) {
	name, end := groups[2], groups[3]
	m.searched[r.number] = max(m.searched[r.number], m.offset+int64(end))
	for name > groups[2]-maxName && inName(m.window[name-1]) {
		name--
	}
	if start, stop := r.secretIn(groups); r.believes(m.window[name:end], m.window[start:stop]) {
		m.found = append(m.found, secret{r, m.lineAt(start), m.offset + int64(start), m.offset + int64(stop)})
	}
}

func inName(b byte) bool {
	return 'a' <= lower(b) && lower(b) <= 'z' || '0' <= b && b <= '9' || b == '_' || b == '.' || b == '-'
}

// distinct orders secrets, and drops a generic one that overlaps another, whose rule says more.
func distinct(found []secret) (kept []secret) {
	slices.SortFunc(found, func(a, b secret) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.rule.number, b.rule.number))
	})
	for i, s := range found {
		overlaps := i > 0 && found[i-1].end > s.start || i+1 < len(found) && found[i+1].start < s.end
		if !overlaps || s.rule.ID != genericRule {
			kept = append(kept, s)
		}
	}
	return kept
}

// A byteReader gives a pattern one byte for each character, and tells whether it wanted more.
type byteReader struct {
	text       []byte
	blankFirst bool
	ended      bool
}

func (r *byteReader) ReadRune() (char rune, size int, err error) {
	if r.ended = len(r.text) == 0; r.ended {
		return 0, 0, io.EOF
	}
	char, r.text = rune(r.text[0]), r.text[1:]
	if r.blankFirst {
		char, r.blankFirst = ' ', false
	}
	return char, 1, nil
}
