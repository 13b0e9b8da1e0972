package sandbox

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
	"syscall"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

const (
	// A line up to lineBuffer is matched in one step that cannot be interrupted, which maxInstructions keeps short.
	lineBuffer      = 64 << 10
	maxInstructions = 2 * maxPattern
	// A file is binary if this much of its start has a NUL, as git decides.
	sniffedBytes = 8000
	// Of a longer line than maxShown, that much is shown, from shownBefore the match.
	maxShown, shownBefore = 1000, 200
)

// Grep finds the lines of the text files of what r names that match a pattern.
func (m *Manager) Grep(ctx context.Context, tenant string, r ref.Ref, req client.GrepRequest) (result client.Grepped, err error) {
	g := &grep{limit: cmp.Or(req.Limit, defaultResults), lines: bufio.NewReaderSize(nil, lineBuffer), matches: []client.Match{}}
	if g.pattern, err = parseExpression(req); err != nil {
		return result, err
	}
	if !strings.Contains(req.Glob, "/") {
		req.Glob = "**/" + cmp.Or(req.Glob, "*")
	}
	files, err := parseGlob(req.Glob)
	if err != nil {
		return result, err
	}
	result.Coverage, err = m.search(ctx, tenant, r, req.Path, files, g.file)
	result.Matches = g.matches
	return result, err
}

func parseExpression(req client.GrepRequest) (*regexp.Regexp, error) {
	text := req.Pattern
	if text == "" || len(text) > maxPattern || strings.Contains(text, "\n") {
		return nil, fault.Usage.Errorf("a pattern has 1 to %d bytes, and matches within one line; search for a part of it", maxPattern)
	}
	if req.Literal {
		text = regexp.QuoteMeta(text)
	}
	if req.IgnoreCase {
		text = "(?i)" + text
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if invalid, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fault.Usage.Errorf("invalid regular expression: %s in %.100q; correct it, or search for literal text", invalid.Code, invalid.Expr)
	} else if err != nil {
		return nil, err
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxInstructions {
		return nil, fault.Usage.Errorf("the regular expression %.100q is too complex; repeat less", req.Pattern)
	}
	return regexp.Compile(text)
}

type grep struct {
	pattern *regexp.Regexp
	limit   int
	lines   *bufio.Reader
	matches []client.Match
}

func (g *grep) file(ctx context.Context, n node) error {
	if n.attr.Type() != syscall.S_IFREG {
		return nil
	}
	content := n.volume.Reader(n.attr)
	g.lines.Reset(interruptibleReader{ctx, content})
	if start, err := g.lines.Peek(sniffedBytes); err != nil && !errors.Is(err, io.EOF) || bytes.IndexByte(start, 0) >= 0 {
		return ignoreEOF(err)
	}
	for offset, number := int64(0), int64(1); offset < content.Size(); number++ {
		length, text, at, err := g.line(ctx, content, offset)
		if err == nil && at >= 0 {
			err = g.add(n.path, number, io.NewSectionReader(content, offset, text), at)
		}
		if offset += length; err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}

// line reads the line at an offset. It returns its length with and without its ending, and where it first matches, or -1.
func (g *grep) line(ctx context.Context, content io.ReaderAt, offset int64) (length, text, at int64, err error) {
	part, err := g.lines.ReadSlice('\n')
	for length = int64(len(part)); errors.Is(err, bufio.ErrBufferFull); length += int64(len(part)) {
		part, err = g.lines.ReadSlice('\n')
	}
	if err := ignoreEOF(err); err != nil {
		return 0, 0, 0, err
	}
	bare := bytes.TrimSuffix(bytes.TrimSuffix(part, []byte("\n")), []byte("\r"))
	var found []int
	if text = length - int64(len(part)-len(bare)); length == int64(len(part)) {
		found = g.pattern.FindIndex(bare)
	} else {
		// The matcher takes a failure for the line's end. The line has just been read, so that is the context's.
		found = g.pattern.FindReaderIndex(bufio.NewReader(interruptibleReader{ctx, io.NewSectionReader(content, offset, text)}))
	}
	if found == nil {
		return length, text, -1, nil
	}
	return length, text, int64(found[0]), ctx.Err()
}

func (g *grep) add(name string, number int64, line *io.SectionReader, at int64) error {
	if len(g.matches) == g.limit {
		return errEnoughResults
	}
	shown := make([]byte, min(line.Size(), maxShown))
	start := max(0, min(at-shownBefore, line.Size()-maxShown))
	if _, err := line.ReadAt(shown, start); ignoreEOF(err) != nil {
		return err
	}
	g.matches = append(g.matches, client.Match{Path: name, RawPath: rawBytes(name), Line: number, Text: string(shown), Cut: line.Size() > maxShown})
	return nil
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type interruptibleReader struct {
	ctx context.Context
	io.Reader
}

func (r interruptibleReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
