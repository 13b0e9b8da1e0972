package lines

import "testing"

func TestUnionKeepsAddedLinesAndNothingElse(t *testing.T) {
	const conflict = "?"
	for _, c := range [][4]string{ // base, ours, theirs, merged
		{"a\n", "a\nb\n", "a\nc\n", "a\nb\nc\n"},
		{"a\nz\n", "a\nb\nz\n", "a\nc\nz\n", "a\nb\nc\nz\n"},
		{"", "# H\nb\n", "# H\nc\n", "# H\nb\nc\n"},
		{"a", "a\nb", "a\nc", "a\nb\nc"},
		{"a\r\n", "a\r\nb", "a\r\nc\r\n", "a\r\nb\r\nc\r\n"},
		{"a\n", "a\nb", "a\nb\nc\n", "a\nb\nc\n"},
		{"a\n", "b\n", "c\n", conflict},
		{"a\n", "", "a\nc\n", conflict},
	} {
		got, conflicts := Union(c[0], c[1], c[2], func(string, string) string { return conflict })
		if got != c[3] || (conflicts > 0) != (got == conflict) {
			t.Errorf("%q: got %q with %d conflicts", c, got, conflicts)
		}
	}
}
