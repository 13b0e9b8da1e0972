package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// parseTOMLOrJSON goes by the file's name, or by the opening brace, with which no TOML file can start.
func parseTOMLOrJSON(d *document, text []byte) {
	if strings.EqualFold(path.Ext(d.name), ".json") || bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		parseJSON(d, text)
	} else {
		parseTOML(d, text)
	}
}

func parseTOML(d *document, text []byte) {
	d.root = &value{kind: kindTable, line: 1}
	var p unstable.Parser
	p.Reset(text)
	current, depth := d.root, 0
	for d.err == nil && p.NextExpression() {
		switch node := p.Expression(); node.Kind {
		case unstable.KeyValue:
			d.tomlPair(current, depth, node)
		case unstable.Table:
			current, depth = d.tomlKey(d.root, 0, node)
		case unstable.ArrayTable:
			current, depth = d.tomlKey(d.root, 0, node)
			current.kind = kindList
			current = d.add(current, depth, value{kind: kindTable, line: d.lineAt(int(node.Child().Raw.Offset))})
		}
	}
	if d.err != nil {
		return
	}
	// The walk above stops quietly at bad syntax and takes redefined keys as
	// they come. The decoder is the judge of both, now that the size is bounded.
	if err := toml.Unmarshal(text, new(map[string]any)); err != nil {
		offset := 0
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			offset = d.offsetOf(located.Position())
		}
		d.failSyntax("TOML", text, offset, strings.TrimPrefix(err.Error(), "toml: "))
	}
}

// failSyntax reports a parser's complaint about the byte at offset. The parsers
// misname the curly quotes and no-break spaces that pasted text brings.
func (d *document) failSyntax(syntax string, text []byte, offset int, complaint string) {
	offset = max(0, min(offset, len(text)))
	if r, width := utf8.DecodeRune(text[offset:]); width > 1 {
		complaint = fmt.Sprintf("the character %#U stands where only plain quotes, spaces and letters can", r)
	}
	d.failf(d.lineAt(offset), "this is not valid %s: %.200s; correct that line", syntax, complaint)
}

// tomlKey follows the dotted key of node down from parent, adding the tables that are missing.
func (d *document) tomlKey(parent *value, depth int, node *unstable.Node) (*value, int) {
	for parts := node.Key(); d.err == nil && parts.Next(); depth++ {
		if parent.kind == kindList && len(parent.children) > 0 {
			parent = parent.children[len(parent.children)-1]
		}
		key := string(parts.Node().Data)
		if i := slices.IndexFunc(parent.children, func(v *value) bool { return v.key == key }); i >= 0 {
			parent = parent.children[i]
		} else {
			parent = d.add(parent, depth, value{kind: kindTable, key: key, line: d.lineAt(int(parts.Node().Raw.Offset))})
		}
	}
	return parent, depth
}

func (d *document) tomlPair(parent *value, depth int, pair *unstable.Node) {
	member, depth := d.tomlKey(parent, depth, pair)
	d.tomlValue(member, depth, pair.Value())
}

func (d *document) tomlValue(v *value, depth int, node *unstable.Node) {
	v.text = string(node.Data)
	switch node.Kind {
	case unstable.String:
		v.kind = kindText
	case unstable.Integer:
		v.kind = kindInteger
	case unstable.Float:
		v.kind = kindFloat
	case unstable.Bool:
		v.kind = kindBoolean
	case unstable.InlineTable:
		v.kind = kindTable
		for pairs := node.Children(); d.err == nil && pairs.Next(); {
			d.tomlPair(v, depth, pairs.Node())
		}
	case unstable.Array:
		v.kind = kindList
		for items := node.Children(); d.err == nil && items.Next(); {
			line := max(v.line, d.lineAt(int(items.Node().Raw.Offset)))
			d.tomlValue(d.add(v, depth, value{line: line}), depth+1, items.Node())
		}
	default:
		v.kind = kindDate
	}
}

func parseJSON(d *document, text []byte) {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		d.failSyntax("JSON", text, int(syntax.Offset)-1, syntax.Error())
		return
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	d.root = &value{}
	d.jsonValue(d.root, 0, tokens)
	if d.root.kind != kindTable {
		d.failf(d.root.line, "the file holds %s; write one object, in braces", d.root.kind)
	}
}

func (d *document) jsonToken(tokens *json.Decoder) (token json.Token, line int) {
	token, err := tokens.Token()
	line = d.lineAt(int(tokens.InputOffset()) - 1)
	if err != nil {
		d.failf(line, "this is not valid JSON: %w; correct that line", err)
	}
	return token, line
}

func (d *document) jsonValue(v *value, depth int, tokens *json.Decoder) {
	token, line := d.jsonToken(tokens)
	v.line = line
	switch token := token.(type) {
	case string:
		v.kind, v.text = kindText, token
	case bool:
		v.kind, v.text = kindBoolean, strconv.FormatBool(token)
	case json.Number:
		v.kind, v.text = kindInteger, token.String()
		if strings.ContainsAny(v.text, ".eE") {
			v.kind = kindFloat
		}
	case json.Delim:
		v.kind = kindList
		if token == '{' {
			v.kind = kindTable
		}
		for d.err == nil && tokens.More() {
			child := value{line: line}
			if v.kind == kindTable {
				key, _ := d.jsonToken(tokens)
				child.key, _ = key.(string)
			}
			d.jsonValue(d.add(v, depth, child), depth+1, tokens)
		}
		d.jsonToken(tokens) // the closing bracket
	default:
		v.kind = kindNull
	}
}
