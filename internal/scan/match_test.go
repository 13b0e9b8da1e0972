package scan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/loamfs/loam/internal/alloctest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func allRules(t testing.TB) []*rule {
	set, err := ruleSet()
	must(t, err)
	return set.all
}

// invent makes up a text that a pattern is likely to match, so that no key is written in a test.
func invent(random *rand.Rand, re *syntax.Regexp) (text string) {
	switch re.Op {
	case syntax.OpLiteral:
		return string(re.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return string("xyz "[random.IntN(4)])
	case syntax.OpCharClass:
		var ascii []rune
		for bounds := range slices.Chunk(re.Rune, 2) {
			for r := bounds[0]; r <= min(bounds[1], '~'); r++ {
				ascii = append(ascii, r)
			}
		}
		return string(ascii[random.IntN(len(ascii))])
	case syntax.OpAlternate:
		return invent(random, re.Sub[random.IntN(len(re.Sub))])
	}
	times := 1
	switch re.Op {
	case syntax.OpQuest:
		times = random.IntN(2)
	case syntax.OpStar, syntax.OpPlus:
		times = 1 + random.IntN(8)
	case syntax.OpRepeat:
		if times = re.Min + random.IntN(12); re.Max >= 0 {
			times = min(times, re.Max)
		}
	}
	for range times {
		for _, sub := range re.Sub {
			text += invent(random, sub)
		}
	}
	return text
}

func inventFor(t testing.TB, random *rand.Rand, pattern string) string {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	must(t, err)
	return invent(random, parsed)
}

func madeUp(t testing.TB, pattern string) string {
	return inventFor(t, rand.New(rand.NewPCG(1, 2)), pattern)
}

func token(t testing.TB) string { return madeUp(t, `ghp_[0-9a-zA-Z]{36}`) }

func privateKey(t testing.TB, lines int) string {
	return madeUp(t, fmt.Sprintf(`-{5}BEGIN PRIVATE KEY-{5}\n%s-{5}END PRIVATE KEY-{5}`, strings.Repeat(`[0-9a-zA-Z]{64}\n`, lines)))
}

// search returns the findings as RULE:LINE.
func search(t testing.TB, path, text string) (found []string) {
	secrets, err := findSecrets(t.Context(), path, strings.NewReader(text), 1<<30)
	must(t, err)
	for _, s := range secrets {
		found = append(found, fmt.Sprint(s.rule.ID, ":", s.line))
	}
	return found
}

func wantFound(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: found %q, want %q", what, got, want)
	}
}

// The reference is each rule's own pattern, unchanged, over the whole text.
func TestEveryRuleFindsWhatItsPatternMatchesAcrossBlocks(t *testing.T) {
	random, rules := rand.New(rand.NewPCG(3, 4)), allRules(t)
	if len(rules) < 200 {
		t.Fatalf("only %d rules", len(rules))
	}
	for _, r := range rules {
		paths := []string{"a.php", "a.tf", "a.yaml", "nuget.config", "a.p12"}
		path := paths[slices.IndexFunc(paths, r.appliesTo)]
		if r.Regex == "" {
			wantFound(t, path, search(t, path, ""), r.ID+":0")
			continue
		}
		for _, list := range r.allowlists {
			for _, compile := range list.patterns {
				compile()
			}
		}
		reference, tried := regexp.MustCompile("("+r.Regex+")"), 0
		for attempt := 0; attempt < 3000 && tried < 4; attempt++ {
			text := []byte(inventFor(t, random, r.Regex) + "\n")
			if r.floats {
				text = append([]byte(r.Keywords[0]+"\n"), text...)
			}
			groups := reference.FindSubmatchIndex(text)
			if groups == nil {
				continue
			}
			start, end := r.secretIn(groups)
			if !r.believes(text[groups[0]:groups[1]], text[start:end]) {
				continue
			}
			// At the start of the file, over the end of a block, and over the end of a read.
			lines := []int{0, 0, block - random.IntN(len(text)), block + maxSecret - random.IntN(len(text))}[tried]
			tried++
			found, err := findSecrets(t.Context(), path, strings.NewReader(strings.Repeat("\n", lines)+string(text)), 1<<30)
			must(t, err)
			want := secret{r, lines + 1 + bytes.Count(text[:start], []byte("\n")), int64(behind + lines + start), int64(behind + lines + end)}
			if !slices.Contains(found, want) {
				t.Errorf("%s missed %q after %d lines", r.ID, text, lines)
			}
		}
		if tried < 4 {
			t.Errorf("could make up only %d keys for %s", tried, r.ID)
		}
	}
}

func TestAKeyIsFoundOnceAtEveryOffsetOfABoundary(t *testing.T) {
	for rule, key := range map[string]string{"github-pat": token(t), "maxmind-license-key": madeUp(t, `[A-Z0-9]{6}_[A-Z0-9]{29}_mmk`)} {
		for _, boundary := range []int{block, block + maxSecret} {
			for at := boundary - len(key) - 2; at < boundary+2; at++ {
				wantFound(t, fmt.Sprint("at ", at), search(t, "", strings.Repeat(" ", at)+key+strings.Repeat(" ", 2*maxSecret)), rule+":1")
			}
		}
	}
	long := privateKey(t, maxSecret/65-2)
	for _, at := range []int{block - len(long)/2, block - 1, block} {
		wantFound(t, "the longest key", search(t, "", strings.Repeat(" ", at)+long+strings.Repeat(" ", block)), "private-key:1")
	}
}

func TestTheEdgeOfAWindowEndsNoWord(t *testing.T) {
	word := "x" + madeUp(t, `AKIA[A-Z2-7]{16}`) + " " + madeUp(t, `AKIA[A-Z2-7]{17}`)
	for _, boundary := range []int{block, block + maxSecret} {
		for at := boundary - len(word); at <= boundary; at++ {
			wantFound(t, fmt.Sprint("at ", at), search(t, "", strings.Repeat(" ", at)+word+strings.Repeat(" ", 2*maxSecret)))
		}
	}
}

func TestNothingAroundAKeyExcusesIt(t *testing.T) {
	password, stripe := madeUp(t, `password = "(\d[A-Z]){14}"`), madeUp(t, `sk_live_[0-9a-zA-Z]{30}`)
	for _, path := range []string{"a.go", "a.png", "a.pdf", "go.sum", "gitleaks.toml", "node_modules/@octokit/auth-token/README.md", "a.inc"} {
		for _, excuse := range []string{"gitleaks:allow", "pragma: allowlist secret", "--mount=type=secret,", `import { a } from "b"`, `LICENSE = "x"`} {
			wantFound(t, path+" with "+excuse, search(t, path, token(t)+" # "+excuse+"\n"+password+" # "+excuse), "github-pat:1", genericRule+":2")
		}
	}
	for _, form := range []string{
		"a,%s,b", "<td>%s</td>", "It is %s.", "(%s)", "?k=%s&v=1", "**%s**", "\x00%s\x00", "\ufeff%s\r\n", "é%s\n", "token = %s",
		"“%s”", "Is it %s?", "<%s>", "https://%s:@host", `"one\n%s\ttwo"`, `"one\t%s"`, `"pay(\"%s\")"`,
	} {
		wantFound(t, form, search(t, "", fmt.Sprintf(form, stripe)), "stripe-access-token:1")
	}
	wantFound(t, "a key with false in it", search(t, "", token(t)[:20]+"false"+token(t)[25:]), "github-pat:1")
}

func TestPlaceholdersAreNoSecrets(t *testing.T) {
	for _, text := range []string{
		"ghp_" + strings.Repeat("x", 36), madeUp(t, `AKIA[A-Z2-7]{9}EXAMPLE`), `password = "${DATABASE_PASSWORD}"`,
		`token = request.headers.authorization`, madeUp(t, `primary_key = "(\d[A-Z]){14}"`), `curl -u "$USER:$PASSWORD" localhost`,
	} {
		wantFound(t, text, search(t, "", text))
	}
}

// Each of these would be followed for maxSecret from every keyword, which takes minutes.
func TestDenseKeywordsHideNoKey(t *testing.T) {
	for _, filler := range []string{"curl ", "q~", "key=", "eyey-ey", "xapp-1-"} {
		found := search(t, "", strings.Repeat(filler, 3*maxSecret/len(filler))+"\n"+token(t))
		if !slices.Contains(found, "github-pat:2") {
			t.Errorf("after %q: found %q", filler, found)
		}
	}
}

func TestMemoryDoesNotGrowWithTheFile(t *testing.T) {
	const size = 16 << 20
	key := token(t)
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size/2) }
	// The second half repeats the first, so it compiles no more patterns.
	var midway, atEnd heapProbe
	found, err := findSecrets(t.Context(), "", io.MultiReader(noise(), &midway, noise(), &atEnd, strings.NewReader(key)), 1)
	if err != nil || len(found) != 1 || found[0].start != behind+size {
		t.Errorf("found %v, %v", found, err)
	}
	if atEnd > midway+size/8 {
		t.Errorf("the heap grew from %d to %d bytes", midway, atEnd)
	}
}

// heapProbe is an empty reader that notes how much memory is live when it is read.
type heapProbe uint64

func (p *heapProbe) Read([]byte) (int, error) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	*p = heapProbe(stats.HeapAlloc)
	return 0, io.EOF
}

func TestAFileThatIsNotReadToItsEndIsNotClean(t *testing.T) {
	broken := errors.New("broken")
	if _, err := findSecrets(t.Context(), "", iotest.ErrReader(broken), 1); !errors.Is(err, broken) {
		t.Errorf("a failed read gives %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := findSecrets(ctx, "", rand.NewChaCha8([32]byte{}), 1); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled scan gives %v", err)
	}
}

func TestRulesWithAnUnknownKeyAreRefused(t *testing.T) {
	if _, err := parseRules("[[rules]]\nid = 'a'\nregex = 'ab'\nskipReport = true"); err == nil {
		t.Error("the key was ignored")
	}
}

func FuzzFindSecrets(f *testing.F) {
	random, key := rand.New(rand.NewPCG(5, 6)), token(f)
	for _, r := range allRules(f) {
		if r.Regex != "" {
			r.here()
			r.anywhere()
			f.Add(inventFor(f, random, r.Regex), uint16(r.number))
		}
	}
	f.Fuzz(func(t *testing.T, text string, back uint16) {
		text += "\n" + key
		var alone, shifted []string
		alloctest.Bound(t, len(text), func() { alone = search(t, "a.yaml", "  "+text) })
		shifted = search(t, "a.yaml", strings.Repeat(" ", block-int(back)%len(text))+text+strings.Repeat(" ", maxSecret))
		planted := fmt.Sprint("github-pat:", 1+strings.Count(text, "\n"))
		if !slices.Contains(alone, planted) || !slices.Contains(shifted, planted) {
			t.Errorf("found %q, and over a boundary %q", alone, shifted)
		}
	})
}
