package lines

import (
	"slices"
	"strings"
)

// Settle returns the text for a place that both sides changed in different ways.
type Settle func(ours, theirs string) string

// Merge applies the changes of two sides to their base. Changes that overlap or
// touch, and that differ, are a conflict, which settle replaces.
func Merge(base, ours, theirs string, settle Settle) (merged string, conflicts int) {
	return merge(base, ours, theirs, settle, false)
}

// Union is Merge, except that where both sides only added lines it keeps them all, ours first.
func Union(base, ours, theirs string, settle Settle) (merged string, conflicts int) {
	return merge(base, ours, theirs, settle, true)
}

func merge(base, ours, theirs string, settle Settle, union bool) (merged string, conflicts int) {
	original := split(base)
	sides := [2]*edited{newEdited(original, ours), newEdited(original, theirs)}
	var out strings.Builder
	at := 0
	for len(sides[0].hunks)+len(sides[1].hunks) > 0 {
		start := min(sides[0].nextStart(len(original)), sides[1].nextStart(len(original)))
		out.WriteString(join(original[at:start]))
		from := [2]int{start + sides[0].shift, start + sides[1].shift}
		var touched [2]bool
		at = start
		for more := true; more; {
			more = false
			for i, s := range sides {
				if len(s.hunks) > 0 && s.hunks[0].start <= at {
					at, touched[i], more = max(at, s.take()), true, true
				}
			}
		}
		a, b := sides[0].lines[from[0]:at+sides[0].shift], sides[1].lines[from[1]:at+sides[1].shift]
		switch {
		case !touched[0]:
			out.WriteString(join(b))
		case !touched[1] || slices.Equal(a, b):
			out.WriteString(join(a))
		case union && startsWith(a, original[start:at]) && startsWith(b, original[start:at]):
			out.WriteString(unite(a, b))
		default:
			conflicts++
			prefix, suffix := commonEnds(a, b)
			out.WriteString(join(a[:prefix]) + settle(join(a[prefix:len(a)-suffix]), join(b[prefix:len(b)-suffix])) + join(a[len(a)-suffix:]))
		}
	}
	out.WriteString(join(original[at:]))
	return out.String(), conflicts
}

func join(lines []string) string { return strings.Join(lines, "") }

// sameLine overlooks the ending that a last line gets when another is added.
func sameLine(a, b string) bool { return strings.TrimRight(a, "\r\n") == strings.TrimRight(b, "\r\n") }

func startsWith(lines, start []string) bool {
	return len(lines) >= len(start) && slices.EqualFunc(lines[:len(start)], start, sameLine)
}

// unite keeps once the lines that both start with, such as a heading.
func unite(a, b []string) string {
	common := 0
	for common < min(len(a), len(b)) && sameLine(a[common], b[common]) {
		common++
	}
	first, second := join(a), join(b[common:])
	if second == "" {
		return first
	}
	return ended(first, endingOf(first+second)) + second
}

// endingOf returns that of a text's first line.
func endingOf(text string) string {
	if first, _, ended := strings.Cut(text, "\n"); ended && strings.HasSuffix(first, "\r") {
		return "\r\n"
	}
	return "\n"
}

func ended(text, ending string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + ending
}

// edited is one side of a merge, with the hunks that are still to be merged.
type edited struct {
	lines []string
	hunks []hunk
	// shift is how far the hunks so far have moved the base's lines.
	shift int
}

func newEdited(base []string, text string) *edited {
	lines := split(text)
	return &edited{lines: lines, hunks: compare(base, lines)}
}

func (e *edited) nextStart(none int) int {
	if len(e.hunks) == 0 {
		return none
	}
	return e.hunks[0].start
}

// take passes the next hunk, and returns where it ends in the base.
func (e *edited) take() int {
	h := e.hunks[0]
	e.hunks, e.shift = e.hunks[1:], h.newEnd-h.end
	return h.end
}

// Markers keeps both sides of a conflict between git's markers, which end as the first line of like does.
func Markers(ourLabel, theirLabel, like string) Settle {
	ending := endingOf(like)
	return func(ours, theirs string) string {
		return "<<<<<<< " + ourLabel + ending + ended(ours, ending) + "=======" + ending + ended(theirs, ending) + ">>>>>>> " + theirLabel + ending
	}
}
