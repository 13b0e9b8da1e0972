package main

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/width"
)

// A page is output for people. Tabs in it line up as columns.
type page struct{ strings.Builder }

func (p *page) linef(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// row writes cells that may hold any text.
func (p *page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = plain(cell)
	}
	p.linef("%s", strings.Join(cells, "\t"))
}

func (p *page) paths(heading string, paths []string) {
	for _, path := range paths {
		p.linef("%s %s", heading, plain(path))
	}
}

// print writes a result: as JSON under --json, else as describe puts it.
func (in *invocation) print(result any, describe func(*page)) error {
	in.progress.stop()
	if in.Bool("json") {
		var encoded strings.Builder
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(result); err != nil {
			return err
		}
		_, err := io.WriteString(in.stdout, escapeControls(encoded.String()))
		return err
	}
	var p page
	describe(&p)
	_, err := io.WriteString(in.stdout, aligned(p.String()))
	return err
}

// printText writes a text as it is, or under --json as the value of a field.
func (in *invocation) printText(field, text string) error {
	if in.Bool("json") {
		return in.print(map[string]string{field: text}, nil)
	}
	_, err := io.WriteString(in.stdout, text)
	return err
}

// aligned turns tabs into columns. A tabwriter takes each character for one cell
// of the terminal, so those that take two pass through it with a filler.
func aligned(text string) string {
	const filler = "\x00"
	var padded, out strings.Builder
	for _, r := range text {
		padded.WriteRune(r)
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			padded.WriteString(filler)
		}
	}
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(columns, padded.String()) // A Builder does not fail.
	_ = columns.Flush()
	return strings.ReplaceAll(out.String(), filler, "")
}

// escapeControls escapes what JSON allows in a string and a terminal would act on.
func escapeControls(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		if r == '\n' || !isControl(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func isControl(r rune) bool { return !unicode.IsGraphic(r) }

// plain quotes text that a terminal would act on instead of showing.
func plain(text string) string {
	if strings.ContainsFunc(text, isControl) || !utf8.ValidString(text) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// oneLine makes a message one line that a terminal only shows.
func oneLine(message string) string {
	return shown(strings.ReplaceAll(strings.TrimSpace(message), "\n", "; "))
}

// shown spells out the characters that a terminal would act on.
func shown(text string) string {
	var line strings.Builder
	for _, r := range text {
		if isControl(r) {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			line.WriteRune(r)
		}
	}
	return line.String()
}

// shellWord quotes a word so that it can be pasted into a shell.
func shellWord(word string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_=,./:@+", r)
	}
	if !strings.ContainsFunc(word, special) {
		return word
	}
	return "'" + strings.ReplaceAll(plain(word), "'", `'\''`) + "'"
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}

// exact returns a string of a reply, whose bytes come beside it if JSON cannot spell them.
func exact(text string, raw []byte) string {
	if raw != nil {
		return string(raw)
	}
	return text
}

func counted[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "ry"); ok {
		noun = stem + "rie"
	}
	return fmt.Sprint(n, " ", noun, "s")
}

// printContent writes bytes as they are, or under --json in base64.
func (in *invocation) printContent(content io.Reader) error {
	if !in.Bool("json") {
		_, err := io.Copy(in.stdout, content)
		return err
	}
	out := bufio.NewWriter(in.stdout)
	_, _ = out.WriteString("{\n  \"base64\": \"") // Flush reports a failure.
	encoder := base64.NewEncoder(base64.StdEncoding, out)
	size, err := io.Copy(encoder, content)
	if err := cmp.Or(err, encoder.Close()); err != nil {
		return err
	}
	fmt.Fprintf(out, "\",\n  \"size\": %d\n}\n", size)
	return out.Flush()
}
