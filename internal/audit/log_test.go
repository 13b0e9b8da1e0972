package audit

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/simdisk"
)

func TestRecordingIsOneWrite(t *testing.T) {
	h := newHome(t, 0, nil)
	h.add("a")
	h.disk.Follow(simdisk.Plan{})
	h.add("b")
	if calls, _ := h.disk.Progress(); calls != 1 {
		t.Errorf("a record took %d calls", calls)
	}
}

func TestAKillLosesNothingAndAPowerCutOnlyWhatWasNotFlushed(t *testing.T) {
	for step, stopped := 1, true; stopped; step++ {
		for seed := range uint64(8) {
			h := newHome(t, seed, nil)
			h.addSegment("0")
			h.disk.Follow(simdisk.Plan{Stop: step})
			written, flushed := 1, 1
			for i := 1; i < 8; i++ {
				h.add(fmt.Sprint(i))
				if _, stopped = h.disk.Progress(); !stopped {
					written++
				}
				if i%3 == 0 {
					h.rollLocked()
				}
				if i%2 == 0 && h.Flush() == nil {
					flushed = i + 1
				}
			}
			after, least := h.disk.CutPower, flushed
			if seed == 0 {
				after, least = h.disk.Kill, written
			}
			h.restart(after())
			kept := h.refs()
			if !strings.HasPrefix("0 1 2 3 4 5 6 7", kept) || len(strings.Fields(kept)) < least {
				t.Fatalf("step %d, seed %d: kept %q, want at least %d", step, seed, kept, least)
			}
			h.wantWhole()
			h.add("later")
			check(h.Close())
			h.restart(h.disk.CutPower())
			h.wantRefs(kept + " later")
			h.wantWhole()
		}
	}
}

func TestAFailedCallLosesNoRecord(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		h := newHome(t, uint64(step), nil)
		h.disk.Follow(simdisk.Plan{Fail: step, Errno: syscall.EIO})
		for i := range 4 {
			if h.add(fmt.Sprint(i)); i == 2 {
				h.rollLocked()
			}
			_ = h.Flush()
		}
		calls, _ := h.disk.Progress()
		reached = calls >= step
		h.disk.Follow(simdisk.Plan{})
		check(h.Flush())
		h.restart(h.disk.CutPower())
		h.wantRefs("0 1 2 3")
		h.wantWhole()
	}
}

func TestWhatADeadDiskCannotTakeIsCounted(t *testing.T) {
	h := newHome(t, 0, nil)
	h.disk.Follow(simdisk.Plan{Stop: 1})
	e, sent := h.entry("alice", "a"), uint64(0)
	for e.About.Paths = []string{strings.Repeat("x", maxPaths)}; h.dropped < 5; sent++ {
		h.Record(e)
	}
	// A disk works again.
	h.dir = must(disk.On(simdisk.New("/home", 0), "/home").Sub("audit"))
	_, _ = h.Flush(), h.Flush()
	if own, _ := h.own(h.Last()); h.Last() != sent-5+1 || must(own.load(own.spans[0])).links[0].coalesced != 5 {
		t.Errorf("%d of %d records are kept, and the last does not count the rest", h.Last(), sent)
	}
}

func TestWorkThatAKillInterruptsIsRecorded(t *testing.T) {
	h := newHome(t, 0, nil)
	end := h.Begin(h.entry("alice", "finished"))
	h.Begin(h.entry("alice", "unfinished"))
	end()
	for range 2 {
		h.restart(h.disk.Kill())
		if got := h.records(client.AuditFilter{}); len(got) != 1 || got[0].Ref != "unfinished" || got[0].Outcome != client.Interrupted {
			t.Errorf("got %+v", got)
		}
	}
}

func TestTheLargestRecordFitsASlot(t *testing.T) {
	h, long := newHome(t, 0, nil), strings.Repeat("é", 1<<20)
	e := h.entry("alice", long)
	e.About.Snapshot, e.About.Name, e.About.Artifact, e.About.Paths = long, long, long, slices.Repeat([]string{"/p"}, 1<<16)
	e.Actor, e.Reason, e.Others = long, long, slices.Repeat([]Subject{e.About}, 100)
	h.Begin(e)
	h.restart(h.disk.Kill())
	if got := h.records(client.AuditFilter{}); len(got) != 1 || !strings.HasSuffix(got[0].Name, "é"+ellipsis) || !strings.HasSuffix(got[0].Paths[len(got[0].Paths)-1], ellipsis) {
		t.Errorf("got %.500v", got)
	}
}

// rewrite changes a segment's records as someone who knows the format would, with hashes that fit.
func (h *home) rewrite(name string, change func([]link) []link) {
	old := must(decodeSegment(name, must(h.dir.ReadFile(name))))
	forged := newSegment(old.chain, old.host, tip{old.first - 1, old.previous})
	for _, l := range change(old.links) {
		forged.add(&l.record)
	}
	check(h.dir.Publish(name, forged.content))
}

func TestTamperingIsFound(t *testing.T) {
	tamperings := map[string]func(h *home, name string){
		"remove the file": func(h *home, name string) { check(h.dir.Remove(name)) },
		"edit a record": func(h *home, name string) {
			h.rewrite(name, func(links []link) []link { links[1].action = "mount"; return links })
		},
		"remove a record": func(h *home, name string) {
			h.rewrite(name, func(links []link) []link { return slices.Delete(links, 1, 2) })
		},
		"remove the last record": func(h *home, name string) { h.rewrite(name, func(links []link) []link { return links[:2] }) },
		"swap records": func(h *home, name string) {
			h.rewrite(name, func(links []link) []link { return []link{links[1], links[0], links[2]} })
		},
	}
	for what, tamper := range tamperings {
		for file := range 3 {
			t.Run(fmt.Sprint(what, " in segment ", file), func(t *testing.T) {
				h := newHome(t, 0, nil)
				h.addSegment("a", "b", "c")
				h.addSegment("d", "e", "f")
				h.add("g", "h", "i")
				check(h.Flush())
				h.wantWhole()
				tamper(h, must(h.dir.Names())[file])
				h.wantProblem("")
				// Neither a new worker nor new records cover it up.
				for range 2 {
					h.restart(h.disk.Kill())
					h.wantProblem("")
					h.addSegment("later")
				}
			})
		}
	}
}

func TestEveryChangedByteIsFound(t *testing.T) {
	for file := range 3 { // A closed segment, the open one, and the head.
		for at, size := 1, 2; at < size; at++ { // The first is the version.
			h := newHome(t, 0, nil)
			h.addSegment("a")
			h.add("b")
			check(h.Flush())
			name := must(h.dir.Names())[file]
			content := must(h.dir.ReadFile(name))
			size = len(content)
			content[at] ^= 0x40
			check(h.dir.Publish(name, content))
			h.wantProblem("")
			h.restart(h.disk.Kill())
			h.wantProblem("")
		}
	}
}

func TestDestroyingAKeyTakesTheNamesAndLeavesTheChain(t *testing.T) {
	h := newHome(t, 0, nil)
	alice := h.Owner(tenant, "alice")
	own, fork, claimed := h.entry("alice", "canary-box"), h.entry("bob", "copy"), h.entry("bob", "copy")
	own.About.Paths, own.Actor, own.Reason = []string{"/canary"}, "canary actor", "canary reason"
	fork.Others, fork.Actor = []Subject{own.About}, "canary actor"
	claimed.Actor = "alice"
	h.Record(own, fork, claimed)
	if before := h.records(client.AuditFilter{User: "alice"}); len(before) != 2 || before[0].Actor != own.Actor || before[1].Others[0].Ref != "canary-box" {
		t.Fatalf("before: %+v", before)
	}

	h.erase("alice")
	after := h.records(client.AuditFilter{})
	if shown := fmt.Sprintf("%+v", after); len(after) != 3 || strings.Contains(shown, "canary") || strings.Contains(shown, "alice") ||
		!after[0].Erased || after[0].Owner != alice.String() || after[0].Action != "snapshot" || after[1].Ref != "copy" || !after[1].Others[0].Erased {
		t.Errorf("after: %s", shown)
	}
	for _, l := range h.open[0].links {
		boxes := []string{l.claims}
		for _, b := range l.subjects {
			boxes = append(boxes, b.sealed)
		}
		for _, sealed := range boxes {
			if plain := unsealAll([]byte(sealed), h.ring.All()); bytes.Contains(plain, []byte("canary")) || bytes.Contains(plain, []byte("alice")) {
				t.Errorf("the remaining keys read %q", plain)
			}
		}
	}
	h.wantWhole()

	h.erase("bob")
	h.erase("")
	if after := h.records(client.AuditFilter{Owner: alice.String()}); len(after) != 2 || !after[1].Erased || after[1].Ref != "" {
		t.Errorf("without the tenant: %+v", after)
	}
	h.wantWhole()
}

// erase destroys a key, and starts again without it.
func (h *home) erase(user string) {
	key := h.ring.Known(tenant, user)
	check(h.ring.Revoke(key.Owner))
	check(h.ring.Destroy(key))
	h.restart(h.disk.Kill())
}

func unsealAll(sealed []byte, with []*keys.Key) []byte {
	for _, key := range with {
		if plain, ok := key.Unseal(sealed, boxContext); ok {
			return unsealAll(plain, with)
		}
	}
	return sealed
}

func TestAFloodIsCoalescedAndHidesNoChange(t *testing.T) {
	const flood = 10_000
	h := newHome(t, 0, nil)
	change := h.entry("alice", "noisy")
	change.Budget = "noisy"
	refusal := change
	refusal.Outcome = string(client.Refused)
	for i := range flood {
		refusal.Action = fmt.Sprint("action-", i%20)
		h.Record(refusal)
	}
	h.Record(change)
	h.settle(time.Now().Add(5*failureInterval), false)
	if h.Last() > failureBurst+1+10 {
		t.Errorf("%d refusals made %d records", flood, h.Last())
	}
	counts := map[string]uint64{}
	for _, r := range h.records(client.AuditFilter{Sandbox: "noisy"}) {
		counts[r.Outcome] += max(r.Coalesced, 1)
	}
	if counts[client.Done] != 1 || counts[string(client.Refused)] != flood {
		t.Errorf("the record counts %v", counts)
	}
}

func TestRetentionCutsAChainThatStillVerifies(t *testing.T) {
	for step, stopped := 1, true; stopped; step++ {
		h := newHome(t, uint64(step), nil)
		h.addSegment("a", "b")
		h.add("c")
		check(h.expire(time.Now(), time.Hour, false))
		check(h.expire(time.Now(), math.MaxInt64, false))
		h.wantRefs("a b c")
		h.disk.Follow(simdisk.Plan{Stop: step})
		_ = h.expire(time.Now().Add(2*time.Hour), time.Hour, false)
		_, stopped = h.disk.Progress()
		h.restart(h.disk.CutPower())
		h.add("d")
		if chain := h.wantWhole()[0]; !stopped && (chain.First != 4 || chain.Records != 1 || h.refs() != "d") {
			t.Errorf("after the cut: %+v", chain)
		}
	}
}

func TestALongChainIsSplitAndReadFromAnyPlace(t *testing.T) {
	h := newHome(t, 0, nil)
	for i := range 10_000 {
		if h.add(fmt.Sprint(i)); i%500 == 0 {
			check(h.Flush())
		}
	}
	all := h.records(client.AuditFilter{})
	if chain := h.wantWhole()[0]; len(h.closed) < 3 || chain.Records != 10_000 || chain.Hash != all[9999].Hash {
		t.Fatalf("%d segments: %+v", len(h.closed), chain)
	}
	since := all[7000].Time
	if got, want := h.records(client.AuditFilter{Since: since}), slices.IndexFunc(all, func(r client.AuditRecord) bool { return !r.Time.Before(since) }); len(got) != len(all)-want {
		t.Errorf("%d records since that of number %d", len(got), want+1)
	}
}

func FuzzDecode(f *testing.F) {
	h := newHome(f, 0, nil)
	e := h.entry("alice", "a")
	e.Actor, e.UID, e.Overrides, e.About.Paths = "actor", new(uint32(7)), []string{"force"}, []string{"/p"}
	h.Record(e, e)
	h.Begin(e)
	for _, seed := range [][]byte{h.open[0].content, h.seal(e).encode(), e.About.encode(), h.stored.encode(), must(h.dir.ReadFile(pendingName))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		alloctest.Bound(t, len(content), func() {
			if s, err := decodeSegment("fuzz", content); err == nil && !bytes.Equal(s.content, content) {
				t.Error("a segment was accepted as another")
			}
			if r, ok := decodeRecord(string(content)); ok {
				if again, ok := decodeRecord(string(r.encode())); !ok || !bytes.Equal(again.encode(), r.encode()) {
					t.Error("a record changes as it is written again")
				}
			}
			_, _ = decodeSubject(string(content))
			_, _ = decodeHead("fuzz", content)
			_, _ = decodeSlot(content)
			_, _ = parseSpan(string(content))
		})
	})
}
