package audit

import (
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

func TestAnyHostListsAndVerifiesEveryChain(t *testing.T) {
	in := newBucket(t)
	a, b := newHome(t, 0, in), newHome(t, 0, in)
	for i, ref := range []string{"a1", "b1", "a2", "b2", "a3"} {
		h := []*home{a, b}[i%2]
		time.Sleep(time.Millisecond) // For the times to differ.
		h.add(ref)
		check(h.Send())
	}
	if names := in.names(a); len(names) != 1 {
		t.Errorf("one segment is %q", names)
	}
	c := newHome(t, 0, in)
	c.wantRefs("a1 b1 a2 b2 a3")
	b.add("unsent")
	b.wantRefs("a1 b1 a2 b2 a3 unsent")
	if chains := c.wantWhole(); len(chains) != 3 || chains[1].Records+chains[2].Records != 5 {
		t.Errorf("chains: %+v", chains)
	}
	b.wantWhole()
}

func TestAListingFollowsASegmentThatGrowsMeanwhile(t *testing.T) {
	in := newBucket(t)
	a, b := newHome(t, 0, in), newHome(t, 0, in)
	a.addSegment("first")
	a.add("second")
	check(a.Send())
	seen := 0
	check(b.List(t.Context(), tenant, client.AuditFilter{}, func(*client.AuditRecord) error {
		if seen++; seen == 1 {
			a.add("third")
		}
		return a.Send()
	}))
	if seen != 3 {
		t.Errorf("%d records", seen)
	}
}

func TestRecordsAreSentLateAndAnIdleHostAsksNothing(t *testing.T) {
	in := newBucket(t)
	h, now := newHome(t, 0, in), time.Now()
	background := errands{log: h.Log, keep: 1000 * time.Hour}
	requestsIn := func(period time.Duration) int64 {
		before := in.requests.Load()
		for end := now.Add(period); now.Before(end); now = now.Add(flushInterval) {
			background.run(now)
		}
		return in.requests.Load() - before
	}
	before := in.requests.Load()
	h.add("a", "b")
	if requestsIn(sendDelay); in.requests.Load() != before {
		t.Error("recording made a request")
	}
	if requestsIn(sendDelay); len(in.names(h)) != 1 {
		t.Error("nothing was sent")
	}
	h.restart(h.disk.Kill())
	background = errands{log: h.Log, keep: background.keep}
	if requests := requestsIn(3 * expiryInterval); requests > 0 {
		t.Errorf("an idle host made %d requests", requests)
	}
}

func TestTamperingWithTheBucketIsFound(t *testing.T) {
	for what, c := range map[string]struct {
		tamper  func(in *bucket, names []string)
		problem string
		onlyOwn bool
	}{
		"the first removed": {func(in *bucket, names []string) { check(in.Delete(t.Context(), names[0])) }, "lacks records 1 to 1", false},
		"one removed":       {func(in *bucket, names []string) { check(in.Delete(t.Context(), names[1])) }, "lacks records 2 to 2", false},
		"the last removed":  {func(in *bucket, names []string) { check(in.Delete(t.Context(), names[2])) }, "3 to 3, which were sent", true},
		"one in another's place": {func(in *bucket, names []string) {
			check(in.Put(t.Context(), names[1], must(in.Get(t.Context(), names[0]))))
		}, "is damaged", false},
		"a cut made up": {func(in *bucket, names []string) {
			check(in.Delete(t.Context(), names[0]))
			check(in.Put(t.Context(), cutObject(names[0][len(bucketPrefix):][:16], 2), objectFormat.Header()))
		}, "is damaged", false},
	} {
		t.Run(what, func(t *testing.T) {
			in := newBucket(t)
			a, b := newHome(t, 0, in), newHome(t, 0, in)
			for range 3 {
				a.addSegment("a")
			}
			check(a.Send())
			c.tamper(in, in.names(a))
			if a.wantProblem(c.problem); !c.onlyOwn {
				b.wantProblem(c.problem)
			}
		})
	}
}

func TestTheBucketShowsThatAHomeWasRolledBack(t *testing.T) {
	h := newHome(t, 0, newBucket(t))
	h.addSegment("a")
	old := must(h.dir.ReadFile(headName))
	h.add("b", "c")
	check(h.Send())
	check(h.dir.Remove(openName(2)))
	check(h.dir.Publish(headName, old))
	h.restart(h.disk.Kill())
	h.wantProblem("2 to 3, which the bucket has")
	h.add("x", "y")
	h.wantProblem("different records")
}

func TestRetentionCutsTheChainOfAHostThatHasGone(t *testing.T) {
	in := newBucket(t)
	gone, h := newHome(t, 0, in), newHome(t, 0, in)
	gone.addSegment("a")
	gone.add("b")
	check(gone.Send())
	h.add("unsent")
	check(h.expire(time.Now(), time.Hour, true))
	h.wantRefs("a b unsent")
	check(h.expire(time.Now().Add(2*time.Hour), time.Hour, true))
	if left := append(in.names(gone), in.names(h)...); len(left) != 2 || left[0] != cutObject(gone.chain, 3) {
		t.Errorf("the bucket keeps %q", left)
	}
	h.wantRefs("")
	// It may come back.
	for _, each := range []*home{gone, h} {
		each.wantWhole()
		each.add("later")
		check(each.Send())
	}
	gone.wantWhole()
	h.wantWhole()
}
