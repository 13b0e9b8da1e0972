package proof

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/loamfs/loam/internal/fault"
)

const maxReceipt = 256 << 20

// IsBundle reports whether a file starts as a bundle does.
func IsBundle(file *bufio.Reader) bool {
	start, _ := file.Peek(len(envelopeMember))
	return string(start) == envelopeMember
}

// VerifyReceipt returns the statement of a receipt that the key signed. A receipt is a JSON object with an
// envelope as "receipt", and beside it the fields of its predicate, which must agree; or the envelope alone.
func (k PublicKey) VerifyReceipt(file io.Reader) (Statement, error) {
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxReceipt), unicode.BOMOverride(transform.Nop)))
	var shown map[string]any
	var wrapper struct{ Receipt json.RawMessage }
	if err != nil || json.Unmarshal(text, &wrapper) != nil || decodeExactly(text, &shown) != nil {
		return Statement{}, malformed(err)
	}
	if dryRun, _ := shown["dry_run"].(bool); dryRun && wrapper.Receipt == nil {
		return Statement{}, fault.Usage.Errorf("that is the list of a dry run, which is not signed")
	} else if wrapper.Receipt == nil {
		return k.Open(text)
	}
	statement, err := k.Open(wrapper.Receipt)
	if err != nil {
		return Statement{}, err
	}
	var signed map[string]any
	delete(shown, "receipt")
	delete(shown, "public_key")
	if decodeExactly(statement.Predicate, &signed) != nil || !reflect.DeepEqual(shown, signed) {
		return Statement{}, fault.Damaged.Errorf("the file says something other than what was signed")
	}
	return statement, nil
}

// decodeExactly keeps large numbers apart.
func decodeExactly(text []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(value)
}
