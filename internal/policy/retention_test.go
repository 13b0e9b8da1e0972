package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

func TestEachRuleStartsFromTheOneAboveIt(t *testing.T) {
	got := mustLoad(t, sample(t, "retention.toml")).Retention
	snapshots := Rule{KeepLast: 10, KeepWithin: 12 * time.Hour, ExpireAfter: 30 * day}
	wantEqual(t, got, Retention{
		Rule:      snapshots,
		Routes:    map[string]Rule{"/memories": {KeepLast: 100, KeepWithin: 12 * time.Hour}},
		AnyDrive:  Rule{KeepLast: 5, KeepWithin: 12 * time.Hour, ExpireAfter: 30 * day},
		Drives:    map[string]Rule{"corpus": {KeepLast: 5, KeepWithin: Forever, ExpireAfter: 30 * day}},
		Artifacts: Rule{KeepLast: 3, KeepWithin: day, ExpireAfter: 90 * day},
		Sandboxes: 60 * day, Transcripts: 14 * day, Audit: 400 * day,
	})
	wantEqual(t, got.OfRoute(Workspace), snapshots)
	within, expiry := got.Shortest()
	wantEqual(t, []time.Duration{within, expiry}, []time.Duration{12 * time.Hour, 14 * day})
}

func TestNoRetentionValueMeansDeleteEverything(t *testing.T) {
	times := []string{`0`, `"0"`, `"0s"`, `"0d"`, `"0.1ns"`, `""`, `30`, `-1`, `"-1h"`, `"-1d"`, `"1d-25h"`, `"106752d"`, `"9999999999h"`, `"99999999999999999999d"`, `false`, `"soon"`, `"6M"`, `"1.5 M"`}
	bad := map[string][]string{
		"keep_last":    {`0`, `-1`, `1.5`, `9223372036854775808`, `"all"`, `false`},
		"keep_within":  append([]string{`"never"`}, times...),
		"expire_after": append([]string{`"forever"`}, times...),
	}
	for table, keys := range map[string][]string{
		"[retention]": ruleKeys, "[retention.drives]": ruleKeys, "[retention.artifacts]": ruleKeys,
		"[[route]]\npath = \"/workspace\"\n[route.retention]": ruleKeys,
		"[retention.sandboxes]":                               {"expire_after"}, "[retention.transcripts]": {"expire_after"}, "[retention.audit]": {"expire_after"},
	} {
		for _, key := range keys {
			for _, value := range bad[key] {
				_, err := Parse("policy.toml", fmt.Appendf(nil, "%s\n%s = %s\n", table, key, value))
				wantRefusal(t, err, fault.Usage, "policy.toml:")
			}
		}
	}
}

func TestStatingThatArtifactsNeverExpireKeepsThemAll(t *testing.T) {
	wantEqual(t, mustLoad(t, "[retention.artifacts]\nexpire_after = \"never\"\n").Retention.Artifacts, defaultRetention().Artifacts)
}

func TestRetentionIsRefusedWhereItWouldMeanNothing(t *testing.T) {
	const drive = "[[route]]\npath = %q\nbackend = \"drive\"\nsource = \"corpus\"\nread_only = true\nretention.keep_last = %d\n"
	for content, fragment := range map[string]string{
		"[retention.sandboxes]\nkeep_last = 1\n":                    "keep_last",
		"[[route]]\npath = \"/scratch\"\nretention.keep_last = 1\n": "retention",
		fmt.Sprintf(drive+drive, "/a", 1, "/b", 2):                  "different retention",
	} {
		_, err := Parse("policy.toml", []byte(content))
		wantRefusal(t, err, fault.Usage, fragment)
	}
	_, err := ParseManifest("manifest.toml", fmt.Appendf(nil, drive, "/a", 1))
	wantRefusal(t, err, fault.Usage, "only the policy sets retention")
}

func TestARuleKeepsTheYoungAndTheLastUntilTheyGoUnused(t *testing.T) {
	rule := Rule{KeepLast: 2, KeepWithin: day, ExpireAfter: 30 * day}
	for _, c := range []struct {
		rule        Rule
		newer       int
		age, unused time.Duration
		kept        bool
	}{
		{rule, 2, day - 1, 0, true},
		{rule, 2, day, 0, false},
		{rule, 2, -day, -day, true},
		{rule, 1, 99 * day, 30*day - 1, true},
		{rule, 0, 99 * day, 30 * day, false},
		{Rule{KeepLast: 1, KeepWithin: day}, 0, Forever, Forever, true},
		{Rule{KeepLast: 1, KeepWithin: Forever, ExpireAfter: day}, 9, Forever, Forever, true},
	} {
		if c.rule.Keeps(c.newer, c.age, c.unused) != c.kept {
			t.Errorf("wrong for %+v", c)
		}
	}
}
