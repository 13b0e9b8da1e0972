package lines

import (
	"fmt"
	"strings"
)

const context = 3

// Unified returns the hunks of a unified diff, and how many lines they add and remove.
func Unified(before, after string) (text string, added, removed int) {
	a, b := split(before), split(after)
	var out strings.Builder
	write := func(sign byte, lines []string) {
		for _, line := range lines {
			out.WriteByte(sign)
			if out.WriteString(line); !strings.HasSuffix(line, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	for hunks := compare(a, b); len(hunks) > 0; {
		count := 1
		for count < len(hunks) && hunks[count].start-hunks[count-1].end <= 2*context {
			count++
		}
		first, last := hunks[0], hunks[count-1]
		above, below := min(context, first.start), min(context, len(a)-last.end)
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", span(first.start-above, last.end+below), span(first.newStart-above, last.newEnd+below))
		at := first.start - above
		for _, h := range hunks[:count] {
			write(' ', a[at:h.start])
			write('-', a[h.start:h.end])
			write('+', b[h.newStart:h.newEnd])
			at, added, removed = h.end, added+h.newEnd-h.newStart, removed+h.end-h.start
		}
		write(' ', a[at:at+below])
		hunks = hunks[count:]
	}
	return out.String(), added, removed
}

func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}
