package policy

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// table gives typed access to a table whose keys have been checked.
type table struct {
	doc     *document
	start   int // line
	members map[string]*value
}

// fold makes spellings of a keyword equal: any letter case, and - or _ between words.
func fold(word string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "-", "_")
}

func (d *document) top(keys ...string) table { return d.open(d.root, keys) }

func (d *document) open(v *value, keys []string) table {
	t := table{doc: d, start: v.line, members: map[string]*value{}}
	for _, member := range v.children {
		key := fold(member.key)
		switch first, twice := t.members[key]; {
		case !slices.Contains(keys, key):
			d.failf(member.line, "unknown key %s; use one of %s", quote(member.key), join(keys))
		case twice && first.key != member.key && first.listsTables() && member.listsTables():
			// [[route]] and [[Route]] are one list.
			first.children = append(first.children, member.children...)
			slices.SortStableFunc(first.children, func(a, b *value) int { return a.line - b.line })
		case twice:
			d.failf(member.line, "duplicate key %s, first given on line %d; keep one", quote(member.key), first.line)
		default:
			t.members[key] = member
		}
	}
	return t
}

func (v *value) listsTables() bool {
	return v.kind == kindList && len(v.children) > 0 && v.children[0].kind == kindTable
}

// member returns the value of key, or an empty one if it is missing or of another kind.
func (t table) member(key string, want kind, hint string) *value {
	if !t.has(key) {
		return &value{line: t.start}
	}
	v := t.members[key]
	if v.kind != want {
		t.failf(key, "%s is %s; write %s", key, v.kind, hint)
		return &value{line: t.start}
	}
	return v
}

// table opens the table under key. A missing one is empty.
func (t table) table(key string, keys ...string) table {
	return t.doc.open(t.member(key, kindTable, "it as a table, under ["+key+"]"), keys)
}

// tables opens the list of tables under key.
func (t table) tables(key string, keys ...string) []table {
	var tables []table
	hint := "a list of tables, each under [[" + key + "]]"
	for _, item := range t.member(key, kindList, hint).children {
		if item.kind != kindTable {
			t.doc.failf(item.line, "%s holds %s; write %s", key, item.kind, hint)
			return nil
		}
		tables = append(tables, t.doc.open(item, keys))
	}
	return tables
}

// has reports whether key is set. JSON's null counts as left out.
func (t table) has(key string) bool {
	v, ok := t.members[key]
	return ok && v.kind != kindNull
}

func (t table) require(key, what string) {
	if !t.has(key) {
		t.failf(key, "%s needs %s; add it", what, key)
	}
}

func (t table) line(key string) int {
	if v, ok := t.members[key]; ok {
		return v.line
	}
	return t.start
}

func (t table) failf(key, format string, args ...any) { t.doc.failf(t.line(key), format, args...) }

// A converter turns a value into a T, or says why it is not one.
type converter[T any] func(*value) (T, error)

// read sets *into from key, and leaves it alone if the table lacks the key.
func read[T any](t table, key string, into *T, convert converter[T]) {
	if !t.has(key) {
		return
	}
	got, err := convert(t.members[key])
	if err != nil {
		t.failf(key, "%s: %w", key, err)
		return
	}
	*into = got
}

// readList is read for a list.
func readList[T any](t table, key string, into *[]T, convert converter[T]) {
	if !t.has(key) {
		return
	}
	*into = nil
	for _, item := range t.member(key, kindList, `a list, such as ["a", "b"]`).children {
		got, err := convert(item)
		if err != nil {
			t.doc.failf(item.line, "%s: %w", key, err)
			return
		}
		*into = append(*into, got)
	}
}

func (v *value) is(want kind) error {
	if v.kind != want {
		return fmt.Errorf("the value is %s; write %s", v.kind, want)
	}
	return nil
}

func text(v *value) (string, error) { return v.text, v.is(kindText) }

func textAs[T any](parse func(string) (T, error)) converter[T] {
	return func(v *value) (zero T, err error) {
		if err := v.is(kindText); err != nil {
			return zero, err
		}
		return parse(v.text)
	}
}

func boolean(v *value) (bool, error) { return v.text == "true", v.is(kindBoolean) }

func keyword[T ~string](choices ...T) converter[T] {
	return textAs(func(word string) (T, error) {
		if !slices.Contains(choices, T(fold(word))) {
			return "", fmt.Errorf("%s is not possible here; use one of %s", quote(word), join(choices))
		}
		return T(fold(word)), nil
	})
}

func atLeast[T int | int64](least T) converter[T] {
	return func(v *value) (T, error) {
		if err := v.is(kindInteger); err != nil {
			return 0, err
		}
		n, err := strconv.ParseInt(v.text, 0, 32)
		if err != nil || T(n) < least {
			return 0, fmt.Errorf("%s is out of range; write a number from %d to %d", quote(v.text), least, math.MaxInt32)
		}
		return T(n), nil
	}
}

func size(v *value) (int64, error) {
	if v.kind == kindInteger {
		return ParseSize(strings.ReplaceAll(v.text, "_", ""))
	}
	return textAs(ParseSize)(v)
}

func duration(v *value) (time.Duration, error) {
	if v.kind == kindInteger { // 0 is fine, and any other is told that it lacks a unit
		return ParseDuration(v.text)
	}
	return textAs(ParseDuration)(v)
}
