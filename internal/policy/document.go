package policy

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/loamfs/loam/internal/fault"
)

const (
	maxFileBytes = 1 << 20
	maxDepth     = 8
	maxValues    = 20_000
)

// kind is a value's type, worded for an error message.
type kind string

const (
	kindText    kind = "text in quotes"
	kindInteger kind = "a whole number"
	kindFloat   kind = "a number with a fraction"
	kindBoolean kind = "true or false"
	kindDate    kind = "a date"
	kindNull    kind = "null"
	kindList    kind = "a list"
	kindTable   kind = "a table"
)

// value is a piece of a TOML or JSON file. It keeps its line, which the
// libraries' decoders forget, so that every refusal can name one.
type value struct {
	kind     kind
	line     int
	key      string   // as written, if it is a member of a table
	text     string   // of a scalar
	children []*value // of a list or a table, in the file's order
}

// document is a parsed file. Readers go on after a fault and the first one is
// kept, so they need no error check at every key.
type document struct {
	name     string
	hash     string // of the file as it was given
	newlines []int  // offsets
	root     *value
	values   int
	err      error
}

type parser func(d *document, text []byte)

func load(path string, syntax parser) (*document, error) {
	data, err := readBounded(path)
	var cause *fs.PathError
	if errors.As(err, &cause) {
		kind := fault.Usage
		if errors.Is(err, fs.ErrNotExist) {
			kind = fault.NotFound
		}
		return nil, kind.Errorf("cannot read %q: %w; check the path", path, cause.Err)
	}
	if err != nil {
		return nil, err
	}
	return parse(path, data, syntax)
}

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

func parse(name string, data []byte, syntax parser) (*document, error) {
	d := &document{name: printable(name), hash: hashOf(data)}
	if len(data) > maxFileBytes {
		return nil, fault.Usage.Errorf("%s is larger than %d MiB; make it smaller", d.name, maxFileBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	// This reaches into multi-line strings too, whose bytes would otherwise depend on the editor.
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	for offset, b := range text {
		if b == '\n' {
			d.newlines = append(d.newlines, offset)
		}
	}
	if err != nil {
		d.failf(d.lineAt(len(text)), "this is not UTF-8 text; save the file as UTF-8")
	} else {
		syntax(d, text)
	}
	return d, d.err
}

func hashOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (d *document) lineAt(offset int) int {
	before, _ := slices.BinarySearch(d.newlines, offset)
	return before + 1
}

// offsetOf is the inverse of lineAt, with columns counted in bytes from 1.
func (d *document) offsetOf(line, column int) int {
	if line < 2 || line-2 >= len(d.newlines) {
		return column - 1
	}
	return d.newlines[line-2] + column
}

// add makes a new value the last child of parent, which lies at the given depth.
func (d *document) add(parent *value, depth int, child value) *value {
	if d.values++; d.values > maxValues {
		d.failf(child.line, "the file holds more than %d values; make it smaller", maxValues)
	}
	if depth >= maxDepth {
		d.failf(child.line, "values are nested more than %d deep; check the brackets", maxDepth)
	}
	parent.children = append(parent.children, &child)
	return &child
}

func (d *document) failf(line int, format string, args ...any) {
	if d.err == nil {
		d.err = fault.Usage.Errorf("%s:%d: %s", d.name, line, printable(fmt.Errorf(format, args...).Error()))
	}
}

// quote shows a user's text in a message, shortened if need be.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return strconv.Quote(text)
}

// printable escapes whatever would break a one-line message or drive a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func join[T ~string](words []T) string {
	parts := make([]string, len(words))
	for i, word := range words {
		parts[i] = string(word)
	}
	return strings.Join(parts, ", ")
}
