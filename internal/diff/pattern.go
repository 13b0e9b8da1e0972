package diff

import (
	"iter"
	"path"
	"slices"
	"strings"
)

const anyDirectories = "**"

// brackets respells git's sets of characters for path.Match, and leaves escapes alone.
var brackets = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, `\-`, `\-`, "[!", "[^", "[-", `[\-`, "-]", `\-]`,
	"[:alnum:]", "0-9A-Za-z", "[:alpha:]", "A-Za-z", "[:digit:]", "0-9", "[:lower:]", "a-z", "[:upper:]", "A-Z", "[:xdigit:]", "0-9A-Fa-f", "[:space:]", " \t-\r")

// pattern is one line of a .gitignore. It matches a path itself, never what is below it.
type pattern struct {
	// names are path.Match patterns, one for each component, or anyDirectories.
	names                  []string
	negated, directoryOnly bool
}

// patterns are in rising order of precedence.
type patterns []pattern

// IsPattern reports false for a blank line, a comment, and a malformed pattern.
func IsPattern(line string) bool {
	_, ok := parsePattern(line)
	return ok
}

// parsePatterns passes over a malformed line, as git does.
func parsePatterns(lines iter.Seq[string]) (all patterns) {
	for line := range lines {
		if p, ok := parsePattern(line); ok {
			all = append(all, p)
		}
	}
	return all
}

func parsePattern(line string) (p pattern, ok bool) {
	line = strings.TrimRight(line, "\r\n")
	if trimmed := strings.TrimRight(line, " "); trimmed != line && strings.HasSuffix(trimmed, `\`) {
		line = trimmed + " "
	} else {
		line = trimmed
	}
	if strings.HasPrefix(line, "#") {
		return p, false
	}
	line, p.negated = strings.CutPrefix(line, "!")
	if line, p.directoryOnly = strings.CutSuffix(line, "/"); line == "" {
		return p, false
	}
	if !strings.Contains(line, "/") {
		line = anyDirectories + "/" + line
	}
	p.names = strings.Split(strings.TrimPrefix(brackets.Replace(line), "/"), "/")
	if p.names[len(p.names)-1] == anyDirectories {
		p.names = append(p.names, "*") // What is inside, but not the directory itself.
	}
	return p, !slices.ContainsFunc(p.names, func(name string) bool {
		_, err := path.Match(name, "")
		return err != nil
	})
}

func (all patterns) match(name string, isDir bool) (ignored, decided bool) {
	if len(all) == 0 {
		return false, false
	}
	names := strings.Split(strings.TrimPrefix(name, "/"), "/")
	for _, p := range slices.Backward(all) {
		if (isDir || !p.directoryOnly) && p.matches(names) {
			return !p.negated, true
		}
	}
	return false, false
}

// matches goes back only to the last anyDirectories, so no pattern takes exponential time.
func (p pattern) matches(names []string) bool {
	next, retry, retryAt := 0, -1, 0
	for at := 0; at < len(names); {
		matched := false
		if next < len(p.names) {
			if p.names[next] == anyDirectories {
				next, retry, retryAt = next+1, next+1, at
				continue
			}
			matched, _ = path.Match(p.names[next], names[at])
		}
		switch {
		case matched:
			next, at = next+1, at+1
		case retry < 0:
			return false
		default:
			retryAt++
			next, at = retry, retryAt
		}
	}
	return next == len(p.names)
}
