package transcript

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func (b Batch) text() (text string) {
	for _, e := range b {
		text += string(e.line) + "\n"
	}
	return text
}

func TestLinesAsTheyAreReallySavedReadAlike(t *testing.T) {
	const clean = "{\"text\": \"é\u2028<b>\", \"n\": 1.50}\n[1e999]\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, saved := range map[string]string{
		"clean": clean, "CRLF": crlf, "BOM": "\ufeff" + clean, "no last newline": strings.TrimSpace(clean),
		"blank lines": "\n \t\r\n" + strings.ReplaceAll(clean, "\n", "\n\n"),
		"UTF-16":      must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
	} {
		if batch, err := ReadBatch(strings.NewReader(saved)); err != nil || batch.text() != clean {
			t.Errorf("%s: got %q, %v", name, batch.text(), err)
		}
	}
}

func TestBadBatchesNameTheirLine(t *testing.T) {
	for _, bad := range []struct {
		lines, mention string
		kind           fault.Kind
	}{
		{"1\n\r\n{\"a\": 1,}\n", "line 3 is not JSON", fault.Usage},
		{"{\n  \"pretty\": true\n}\n", "line 1 is not JSON", fault.Usage},
		{"1\n{} {}\n", "line 2 is not JSON", fault.Usage},
		{"\ufeff1\n\"caf\xe9\"\n", "line 2 is not UTF-8", fault.Usage},
		{strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001), "max depth", fault.Usage},
		{strings.Repeat("1\n", maxBatchEntries+1), "line 50001", fault.Refused},
	} {
		batch, err := ReadBatch(strings.NewReader(bad.lines))
		if batch != nil || !errors.Is(err, bad.kind) || !strings.Contains(err.Error(), bad.mention) {
			t.Errorf("%.40q: got %v, want %s with %q", bad.lines, err, bad.kind, bad.mention)
		}
	}
	if _, err := ReadBatch(io.MultiReader(strings.NewReader("1\n2"), iotest.ErrReader(io.ErrUnexpectedEOF))); err == nil {
		t.Error("a batch that was cut short was taken")
	}
}

func TestOnlyATopLevelUUIDCounts(t *testing.T) {
	for line, want := range map[string]string{
		`{"uuid": "\u0061"}`: "a", `{"uuid": 7}`: "7", `{"uuid": null}`: "", `{"uuid": ""}`: "", `{"uuid": {}}`: "",
		`{"UUID": "a"}`: "", `{"message": {"uuid": "a"}}`: "", `"uuid"`: "", `null`: "",
	} {
		if got, err := uuidOf([]byte(line)); got != want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", line, got, err, want)
		}
	}
}

func FuzzReadBatch(f *testing.F) {
	f.Add([]byte("\ufeff{\"uuid\": \"a\"}\r\n\n[1]\n"))
	f.Add([]byte("\xff\xfe1\x00\n\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var batch Batch
		alloctest.Bound(t, len(data), func() { batch, _ = ReadBatch(bytes.NewReader(data)) })
		if slices.ContainsFunc(batch, func(e entry) bool {
			return !json.Valid(e.line) || !utf8.Valid(e.line) || bytes.Contains(e.line, []byte("\n"))
		}) {
			t.Fatalf("took a bad entry: %q", batch.text())
		}
		if again, err := ReadBatch(strings.NewReader(batch.text())); err != nil || again.text() != batch.text() {
			t.Fatalf("%q reads back as %q, %v", batch.text(), again.text(), err)
		}
	})
}
