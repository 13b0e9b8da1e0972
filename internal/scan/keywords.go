package scan

import (
	"regexp/syntax"
	"slices"
)

// The lengths of a keyword.
const (
	minKeyword = 2
	maxKeyword = 6
)

// keywords finds the few places where a rule is worth trying. A pattern costs a hundred times more for each byte.
type keywords struct {
	// byStart maps two bytes, in either case, to a number in groups, from 1.
	byStart [1 << 16]uint16
	groups  [][]keyword
}

type keyword struct {
	word string // In lower case.
	rule *rule
}

func pair(a, b byte) uint16 { return uint16(a) | uint16(b)<<8 }

func lower(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}

func upper(b byte) byte {
	if 'a' <= b && b <= 'z' {
		return b - 'a' + 'A'
	}
	return b
}

func (k *keywords) add(word string, r *rule) {
	a, b := word[0], word[1]
	if k.byStart[pair(a, b)] == 0 {
		k.groups = append(k.groups, nil)
		for _, start := range []uint16{pair(a, b), pair(upper(a), b), pair(a, upper(b)), pair(upper(a), upper(b))} {
			k.byStart[start] = uint16(len(k.groups))
		}
	}
	group := &k.groups[k.byStart[pair(a, b)]-1]
	*group = append(*group, keyword{word, r})
}

// find visits each keyword that starts in text[from:to], in order.
func (k *keywords) find(text []byte, from, to int, visit func(at int, r *rule)) {
	for at := from; at < min(to, len(text)-1); at++ {
		if group := k.byStart[pair(text[at], text[at+1])]; group != 0 {
			for _, candidate := range k.groups[group-1] {
				if startsWith(text[at+minKeyword:], candidate.word[minKeyword:]) {
					visit(at, candidate.rule)
				}
			}
		}
	}
}

func startsWith(text []byte, word string) bool {
	for i := range len(word) {
		if i == len(text) || lower(text[i]) != word[i] {
			return false
		}
	}
	return true
}

// firstWords returns keywords of which every match starts with one, or nil if there are none.
func firstWords(pattern string) (words []string, err error) {
	const maxBranches = 3
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	type step struct {
		pc   uint32
		word string
	}
	seen := map[step]bool{}
	for todo := []step{{pc: uint32(program.Start)}}; len(todo) > 0; todo = todo[1:] {
		s := todo[0]
		if seen[s] {
			continue
		}
		seen[s] = true
		switch inst := &program.Inst[s.pc]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, step{inst.Out, s.word}, step{inst.Arg, s.word})
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			todo = append(todo, step{inst.Out, s.word})
		default:
			if next := accepted(inst); len(next) > 0 && len(next) <= maxBranches && len(s.word) < maxKeyword {
				for _, b := range next {
					todo = append(todo, step{inst.Out, s.word + string([]byte{b})})
				}
			} else if words = append(words, s.word); len(s.word) < minKeyword {
				return nil, nil
			}
		}
	}
	slices.Sort(words)
	return slices.Compact(words), nil
}

// accepted returns the bytes that an instruction takes, in lower case.
func accepted(inst *syntax.Inst) (taken []byte) {
	for b := range 256 {
		if inst.MatchRune(rune(b)) && !slices.Contains(taken, lower(byte(b))) {
			taken = append(taken, lower(byte(b)))
		}
	}
	return taken
}
