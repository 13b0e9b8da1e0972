package proof

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func TestAReceiptVerifiesAsItIsSavedAndNotOnceItIsEdited(t *testing.T) {
	envelope, _ := signed("owner", "id")
	receipt := "{\n\"n\": 1,\n\"public_key\": \"any\",\n\"receipt\": " + string(envelope) + "}\n"
	for text, want := range map[string]error{
		receipt:          nil,
		string(envelope): nil,
		"\ufeff" + strings.ReplaceAll(receipt, "\n", "\r\n"):                                   nil,
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(receipt)): nil,
		strings.Replace(receipt, `"n": 1`, `"n": 2`, 1):                                        fault.Damaged,
		strings.Replace(receipt, `"n": 1`, `"n": 1, "more": true`, 1):                          fault.Damaged,
		receipt[:len(receipt)-5]:                                                               fault.Damaged,
		`{"dry_run": true}`:                                                                    fault.Usage,
	} {
		if _, err := PublicKeyOf(testKey).VerifyReceipt(strings.NewReader(text)); !errors.Is(err, want) {
			t.Errorf("%.60q: got %v, want %v", text, err, want)
		}
	}
}

func FuzzVerifyReceipt(f *testing.F) {
	envelope, _ := signed("owner", "id")
	f.Add([]byte(`{"n": 1, "receipt": ` + string(envelope) + "}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		alloctest.Bound(t, len(data), func() {
			if statement, err := PublicKeyOf(testKey).VerifyReceipt(bytes.NewReader(data)); err == nil && string(statement.Predicate) != `{"n":1}` {
				t.Errorf("it took %s", statement.Predicate)
			}
		})
	})
}
