package transcript

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/loamfs/loam/internal/fault"
)

// MaxBatchBytes is the most that one append takes.
const MaxBatchBytes = 32 << 20

// With MaxBatchBytes, these keep an append within one record of the journal.
const (
	maxEntry        = 16 << 20
	maxBatchEntries = 50_000
)

// A Batch is entries that are appended together.
type Batch []entry

type entry struct {
	line []byte // Without its line ending.
	uuid string // Empty if it has none.
}

// ReadBatch reads JSON Lines. It refuses them all if one is bad, and names that line.
func ReadBatch(lines io.Reader) (Batch, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(lines, unicode.BOMOverride(transform.Nop)), MaxBatchBytes+1))
	if err != nil {
		return nil, fault.Usage.Errorf("nothing was appended, because the entries cannot be read (%w); send them again", err)
	}
	if len(text) > MaxBatchBytes {
		return nil, ErrBatchSize
	}
	var batch Batch
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if line = bytes.TrimRight(line, "\r\n"); len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if len(batch) == maxBatchEntries {
			return nil, fault.Refused.Errorf("nothing was appended, because a batch may have %d entries; send the rest, from line %d, in another", maxBatchEntries, number)
		}
		if len(line) > maxEntry {
			return nil, fault.Refused.Errorf("nothing was appended, because line %d is over the limit of %d MiB for an entry; keep large content in a file", number, maxEntry>>20)
		}
		uuid, err := uuidOf(line)
		if err != nil {
			return nil, fault.Usage.Errorf("nothing was appended, because line %d %v; give one JSON value on each line, in UTF-8, with LF or CRLF between them", number, err)
		}
		batch = append(batch, entry{line, uuid})
	}
	return batch, nil
}

// ErrBatchSize refuses a batch that has too many bytes.
var ErrBatchSize = fault.Refused.Errorf("nothing was appended, because a batch may have %d MiB; send it in parts", MaxBatchBytes>>20)

// uuidOf checks a line, and returns its top-level uuid if that is a string or a number.
func uuidOf(line []byte) (string, error) {
	if !utf8.Valid(line) {
		return "", errors.New("is not UTF-8")
	}
	// A struct would match "UUID" too. A value that is no object leaves the map empty.
	var fields map[string]json.RawMessage
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(line, &fields)); ok {
		return "", fmt.Errorf("is not JSON (%w, at byte %d)", bad, bad.Offset)
	}
	var text string
	var number json.Number
	if json.Unmarshal(fields["uuid"], &text) != nil && json.Unmarshal(fields["uuid"], &number) == nil {
		return number.String(), nil
	}
	return text, nil
}
