package scan

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

// Pieces that gitleaks builds its patterns from.
const (
	// namePattern is the start of a variable's name, before the word that gives it away.
	namePattern = `[\w.-]{0,50}?`
	maxName     = 50
	// codeEnd is what follows a key in code. One in prose, CSV, HTML, a URL or a JSON string needs textEnd.
	codeEnd = `(?:[\x60'"\s;]|\\[nr]|$)`
	textEnd = `(?:[\x60'"\s;,.:!?@#<>)\]}&|*\\\x00\x80-\xff]|$)`
)

// genericRule finds what looks random and is assigned to a name such as password.
const genericRule = "generic-api-key"

// ruleSet is built at first use, since most processes of this binary never scan.
var ruleSet = sync.OnceValues(func() (*rules, error) { return parseRules(gitleaks.DefaultConfig) })

type rules struct {
	all      []*rule
	keywords keywords
}

type ruleFile struct {
	Title, MinVersion string
	Allowlist         allowlistSpec
	Rules             []ruleSpec
}

type ruleSpec struct {
	ID, Description, Regex, Path string
	SecretGroup                  int
	Entropy                      float64
	Keywords                     []string
	Allowlists                   []allowlistSpec
}

type allowlistSpec struct {
	Description, Condition, RegexTarget string
	Paths, Regexes, Stopwords           []string
}

// A rule finds one kind of credential. Its patterns are compiled when a file first needs them.
type rule struct {
	ruleSpec
	number int
	// floats says that a match is only somewhere near a keyword, and does not start with it.
	floats bool
	path   *regexp.Regexp // Nil for every file.
	// These skip one byte, so that \b sees it. Group 1 is the match.
	here, anywhere func() *regexp.Regexp
	allowlists     []allowlist
}

// An allowlist knows placeholders and published examples.
type allowlist struct {
	stopwords []string
	patterns  []func() *regexp.Regexp
	ofMatch   bool // The patterns are for the name and the value, not the value alone.
}

// parseRules refuses keys that it does not know, so that a newer rule set cannot be misread in silence.
func parseRules(text string) (*rules, error) {
	var file ruleFile
	if err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&file); err != nil {
		return nil, fmt.Errorf("read the rules for secrets: %w", err)
	}
	for i, pattern := range file.Allowlist.Regexes {
		// One of them would pass any key that has "false" in it.
		file.Allowlist.Regexes[i] = `^(?:` + pattern + `)$`
	}
	set, common := &rules{}, allowlistsOf(file.Allowlist)
	for number, spec := range file.Rules {
		r := &rule{ruleSpec: spec, number: number, allowlists: slices.Concat(common, allowlistsOf(spec.Allowlists...))}
		if err := set.add(r); err != nil {
			return nil, fmt.Errorf("read the rule %s: %w", spec.ID, err)
		}
	}
	return set, nil
}

func (set *rules) add(r *rule) (err error) {
	set.all = append(set.all, r)
	if r.Path != "" {
		if r.path, err = regexp.Compile(r.Path); err != nil || r.Regex == "" {
			return err
		}
	}
	pattern := strings.ReplaceAll(r.Regex, namePattern, "")
	words, err := firstWords(pattern)
	if r.floats = words == nil; r.floats {
		words = r.Keywords
	} else if pattern == r.Regex {
		pattern = strings.ReplaceAll(pattern, codeEnd, textEnd)
	}
	r.here, r.anywhere = lazily(`^(?s:.)(`+pattern+`)`), lazily(`(?s:.)(`+pattern+`)`)
	for _, word := range words {
		set.keywords.add(word, r)
	}
	return err
}

// allowlistsOf leaves out what excuses a key by its file's path or by other text on its line. An agent chooses both.
func allowlistsOf(specs ...allowlistSpec) (lists []allowlist) {
	for _, spec := range specs {
		if spec.RegexTarget == "line" || spec.Condition == "AND" {
			continue
		}
		list := allowlist{stopwords: spec.Stopwords, ofMatch: spec.RegexTarget == "match"}
		for _, pattern := range spec.Regexes {
			list.patterns = append(list.patterns, lazily(pattern))
		}
		lists = append(lists, list)
	}
	return lists
}

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func (r *rule) appliesTo(path string) bool { return r.path == nil || r.path.MatchString(path) }

// secretIn returns where the secret lies, from the groups of a match.
func (r *rule) secretIn(groups []int) (start, end int) {
	for i := 2 * (1 + max(r.SecretGroup, 1)); i < len(groups); i += 2 {
		if groups[i] < groups[i+1] {
			return groups[i], groups[i+1]
		}
	}
	return groups[2], groups[3]
}

// believes reports whether a match is more than a placeholder.
func (r *rule) believes(match, secret []byte) bool {
	if r.Entropy > 0 && entropy(secret) <= r.Entropy {
		return false
	}
	lower := string(bytes.ToLower(secret))
	return !slices.ContainsFunc(r.allowlists, func(list allowlist) bool {
		target := secret
		if list.ofMatch {
			target = match
		}
		return slices.ContainsFunc(list.stopwords, func(word string) bool { return strings.Contains(lower, word) }) ||
			slices.ContainsFunc(list.patterns, func(pattern func() *regexp.Regexp) bool { return pattern().Match(target) })
	})
}

// entropy is Shannon's, in bits for each byte.
func entropy(data []byte) (bits float64) {
	var counts [256]int
	for _, b := range data {
		counts[b]++
	}
	for _, count := range counts {
		if count > 0 {
			share := float64(count) / float64(len(data))
			bits -= share * math.Log2(share)
		}
	}
	return bits
}
