package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"time"
)

// Forever is the KeepWithin of a rule that lets nothing go.
const Forever time.Duration = math.MaxInt64

// Rule says which of a series, automatic snapshots or an artifact's versions, are kept.
type Rule struct {
	// KeepLast keeps the newest so many, until the series has gone unused for ExpireAfter.
	KeepLast int
	// KeepWithin keeps every one this young, whatever the others say.
	KeepWithin time.Duration
	// ExpireAfter is 0 for never.
	ExpireAfter time.Duration
}

// Keeps judges one of a series by how many are newer, its age, and how long the series has gone unused.
func (r Rule) Keeps(newer int, age, unused time.Duration) bool {
	return age < r.KeepWithin || r.KeepWithin == Forever || newer < r.KeepLast && !Expired(r.ExpireAfter, unused)
}

// Expired reports whether a limit, of which 0 is never, has passed.
func Expired(limit, unused time.Duration) bool { return limit > 0 && unused >= limit }

// Retention says what is forgotten, and when. Of each duration, 0 is never.
type Retention struct {
	// Rule is for the automatic snapshots of whatever has no rule below.
	Rule
	// Routes has the rules that routes state, by path, and Drives those of drive routes, by the drive's name.
	Routes, Drives map[string]Rule
	// AnyDrive is for the other drives.
	AnyDrive Rule
	// Artifacts is for the versions of one artifact that are not approved.
	Artifacts Rule
	// Sandboxes is how long a sandbox may go unused before it is removed.
	Sandboxes time.Duration
	// Transcripts is how long a sandbox may go unused before its transcript is removed.
	Transcripts time.Duration
	// Audit is how long an audit record is kept.
	Audit time.Duration
}

func defaultRetention() Retention {
	snapshots := Rule{KeepLast: 20, KeepWithin: day, ExpireAfter: 30 * day}
	return Retention{Rule: snapshots, AnyDrive: snapshots, Artifacts: Rule{KeepLast: 20, KeepWithin: Forever}}
}

// OfRoute returns the rule of the volume at a path.
func (r Retention) OfRoute(path string) Rule {
	if rule, stated := r.Routes[path]; stated {
		return rule
	}
	return r.Rule
}

// OfDrive returns the rule of a drive.
func (r Retention) OfDrive(name string) Rule {
	if rule, stated := r.Drives[name]; stated {
		return rule
	}
	return r.AnyDrive
}

// Shortest returns the least keep_within and the least expire_after, audit's aside. With none it is Forever.
func (r Retention) Shortest() (within, expiry time.Duration) {
	within, expiry = Forever, Forever
	rules := []Rule{r.Rule, r.AnyDrive, r.Artifacts, {KeepWithin: Forever, ExpireAfter: r.Sandboxes}, {KeepWithin: Forever, ExpireAfter: r.Transcripts}}
	for _, rule := range slices.AppendSeq(slices.AppendSeq(rules, maps.Values(r.Routes)), maps.Values(r.Drives)) {
		within, expiry = min(within, rule.KeepWithin), min(expiry, cmp.Or(rule.ExpireAfter, Forever))
	}
	return within, expiry
}

var ruleKeys = []string{"keep_last", "keep_within", "expire_after"}

func (r *Retention) read(top table) {
	t := top.table("retention", "keep_last", "keep_within", "expire_after", "drives", "artifacts", "sandboxes", "transcripts", "audit")
	r.Rule.read(t)
	r.AnyDrive = r.Rule
	r.AnyDrive.read(t.table("drives", ruleKeys...))

	artifacts := t.table("artifacts", ruleKeys...)
	r.Artifacts.read(artifacts)
	if !artifacts.has("keep_within") && (artifacts.has("keep_last") || r.Artifacts.ExpireAfter > 0) {
		r.Artifacts.KeepWithin = day // Forever would void what was asked.
	}

	read(t.table("sandboxes", "expire_after"), "expire_after", &r.Sandboxes, period("never", 0))
	read(t.table("transcripts", "expire_after"), "expire_after", &r.Transcripts, period("never", 0))
	read(t.table("audit", "expire_after"), "expire_after", &r.Audit, period("never", 0))
}

// readRoute reads a route's own rule, which starts from the one that the route would otherwise have.
func (r *Retention) readRoute(t table, route Route) {
	if !t.has("retention") {
		return
	}
	rules, key, rule := &r.Routes, route.Path, r.Rule
	if route.Backend == Drive {
		key, _ = route.Drive()
		rules, rule = &r.Drives, r.AnyDrive
	}
	rule.read(t.table("retention", ruleKeys...))
	if other, twice := (*rules)[key]; twice && other != rule && route.Backend == Drive {
		t.failf("retention", "another route gives the drive %q a different retention; keep one", key)
	}
	setRule(rules, key, rule)
	if route.Path == Workspace { // The sandbox's own snapshots follow it, even if it is a drive's.
		setRule(&r.Routes, Workspace, rule)
	}
}

func setRule(rules *map[string]Rule, key string, rule Rule) {
	if *rules == nil {
		*rules = map[string]Rule{}
	}
	(*rules)[key] = rule
}

// refuseRetention is for a manifest, whose author could otherwise shorten the history of a volume that others share.
func refuseRetention(t table, _ Route) {
	if t.has("retention") {
		t.failf("retention", "only the policy sets retention; give the route its rule there")
	}
}

func (r *Rule) read(t table) {
	read(t, "keep_last", &r.KeepLast, atLeast[int](1))
	read(t, "keep_within", &r.KeepWithin, period("forever", Forever))
	read(t, "expire_after", &r.ExpireAfter, period("never", 0))
}

var likeMonths = regexp.MustCompile(`^[0-9.\s]+M\s*$`)

// period reads a time above zero, or the word for none. Zero is refused, since
// one operator would mean "at once" by it and the next "never".
func period(word string, meaning time.Duration) converter[time.Duration] {
	return func(v *value) (time.Duration, error) {
		if v.kind == kindText && fold(v.text) == word {
			return meaning, nil
		}
		if likeMonths.MatchString(v.text) {
			return 0, fmt.Errorf("%s could mean months or minutes; write days, such as \"180d\", or minutes with a small m", quote(v.text))
		}
		length, err := duration(v)
		if err != nil || length <= 0 {
			return 0, fmt.Errorf("%s is not a length of time above zero and under 292 years; write one such as \"30d\" or \"24h\", or %q", quote(v.text), word)
		}
		return length, nil
	}
}
