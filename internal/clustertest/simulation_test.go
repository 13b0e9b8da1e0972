package clustertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/operation"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

const (
	logFile   = "log"
	notesFile = "notes.md"
	// bulkFile is always one of a few contents, so that its chunks keep dying and coming back.
	bulkFile = "bulk"
	bulks    = 4
)

var contested = []string{"one", "two"}

// simulation is what three hosts were told while they did random work at once.
type simulation struct {
	*world
	clock atomic.Int64

	told sync.Mutex
	// acknowledged has each sandbox's log as of every sync that succeeded, and remembered the lines of the memories.
	acknowledged map[string][]string
	remembered   []string
	ops, saves   []porcupine.Operation
	counts       map[string]int
}

// actor is one host of a simulation, and the homes that take its place.
type actor struct {
	*simulation
	*host
	number int
	random *rand.Rand
	lines  int
	// written has the lines that this home took, and noted those of its memories. Only losing it may lose them.
	written, noted []string
}

func TestThreeHostsUnderFaults(t *testing.T) {
	const steps, spare = 70, 20
	seeds, totals := 3, map[string]int{}
	if soak {
		seeds = 60
	}
	missing := []string{"synced", "taken over", "refused", "rescued", "outage", "killed", "remembered", "begun", "saved", "expired", "collected", "killed collecting", "forked"}
	// The hosts race, so a seed does not fix what happens. More are run until each event has.
	for seed := 1; seed <= seeds || len(missing) > 0 && seed <= seeds+spare; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for event, count := range simulate(t, uint64(seed), steps) {
				totals[event] += count
			}
		})
		missing = slices.DeleteFunc(missing, func(event string) bool { return totals[event] > 0 })
	}
	if t.Log(totals); len(missing) > 0 {
		t.Errorf("nothing was ever %q", missing)
	}
}

func simulate(t *testing.T, seed uint64, steps int) map[string]int {
	s := &simulation{world: newWorld(t), acknowledged: map[string][]string{}, counts: map[string]int{}}
	var actors []*actor
	for number := range 3 {
		a := &actor{simulation: s, number: number, random: rand.New(rand.NewPCG(seed, uint64(number)))}
		a.newHome()
		actors = append(actors, a)
	}
	for _, name := range contested {
		actors[0].create(name)
	}
	check(actors[0].sync())
	actors[0].edit(memories, notesFile, "# Notes\n")
	check(actors[0].sync())

	var acting sync.WaitGroup
	for _, a := range actors {
		acting.Go(func() {
			for range steps {
				a.step()
			}
		})
	}
	acting.Wait()
	for _, a := range actors {
		a.set(nil)
	}
	s.late.Wait()
	for _, a := range slices.Concat(actors, actors) {
		// The first attempts may only tell of takeovers.
		err := a.sync()
		for attempts := 1; err != nil && attempts < 3; attempts++ {
			err = a.sync()
		}
		check(err)
	}
	s.judge(actors, s.sound())
	return s.counts
}

func (s *simulation) count(event string) {
	s.told.Lock()
	defer s.told.Unlock()
	s.counts[event]++
}

func (a *actor) newHome() {
	a.host, a.written, a.noted = a.newHost(), nil, nil
	if a.tends = true; a.number == 2 {
		a.lease = time.Nanosecond // Its clock is so far ahead that every lease has lapsed.
	}
	check(a.start())
}

func (a *actor) step() {
	faults := rand.New(rand.NewPCG(a.random.Uint64(), 0))
	a.set(func(string) fate {
		if faults.IntN(100) < 88 {
			return passes
		}
		return []fate{fails, losesReply, stalls, stalls, landsLate}[faults.IntN(5)]
	})
	a.library.Ask()
	var err error
	switch choice := a.random.IntN(100); {
	case choice < 38:
		err = a.work()
	case choice < 48:
		err = a.remember()
	case choice < 58:
		err = a.operate()
	case choice < 68:
		err = a.save()
	case choice < 73:
		err = a.fork()
	case choice < 88:
		err = a.tidy()
	case choice < 93:
		err = a.sync()
	case choice < 98:
		a.count("killed")
		a.restart()
	default:
		a.count("lost")
		a.kill()
		a.newHome()
	}
	switch {
	case err == nil:
	case errors.Is(a.library.Doubt(err), fault.Unreachable), errors.Is(err, fault.NotFound):
		a.count("outage")
	case errors.Is(err, fault.Conflict):
		a.count("refused")
	default:
		a.t.Errorf("host %d: %v", a.number, err)
	}
}

func (a *actor) restart() {
	a.kill()
	a.set(nil)
	check(a.start())
}

// tidy expires every snapshot that may go, and collects with no grace. One time in three the host dies at it.
func (a *actor) tidy() error {
	if a.random.IntN(5) > 0 { // Or few collections would get far.
		a.set(nil)
		_ = a.sync()
	}
	last := math.MaxInt
	if a.random.IntN(3) == 0 {
		last = a.random.IntN(12)
	}
	died := a.at(last, func() {}, errOutage)
	report, err := a.keeper.Apply(context.Background(), time.Now().AddDate(1, 0, 0), false)
	if len(report.Expired) > 0 {
		a.count("expired")
	}
	var collected snapshot.Collected
	if err == nil {
		collected, err = a.collect(snapshot.CollectOptions{})
	}
	if len(collected.Steps) > 0 {
		a.count("collected")
	}
	if died() {
		a.count("killed collecting")
		a.restart()
		return nil
	}
	return err
}

// fork replaces this host's copy of a sandbox's last snapshot.
func (a *actor) fork() error {
	name := fmt.Sprint("copy-", a.number)
	if err := a.sandboxes.Remove(tenant, live(name)); err != nil && !errors.Is(err, fault.NotFound) {
		return err
	}
	from := ref.Ref{Kind: ref.Sandbox, Name: contested[a.random.IntN(len(contested))], Snapshot: "latest"}
	_, err := a.sandboxes.Fork(tenant, from, client.ForkRequest{Name: name}, sandbox.Limits{})
	if err == nil {
		a.count("forked")
	}
	return err
}

func isBulk(content string) bool {
	for seed := range bulks {
		if content == bulk(seed) {
			return true
		}
	}
	return content == ""
}

func (a *actor) nextLine() string {
	a.lines++
	return fmt.Sprintf("<%d.%d>", a.number, a.lines)
}

// work mounts a sandbox, appends to its log, and mostly syncs.
func (a *actor) work() error {
	name := contested[a.random.IntN(len(contested))]
	s, err := a.enter(named(name), a.random.IntN(3) == 0)
	if err != nil {
		return err
	}
	defer s.close()
	if content, err := contentOf(s.Volume(s.volume), bulkFile); err != nil {
		return err
	} else if !isBulk(content) {
		a.t.Errorf("host %d read %d bytes that nobody wrote", a.number, len(content))
	}
	for rounds := a.random.IntN(3); rounds >= 0; rounds-- {
		line := a.nextLine()
		log, err := s.add(logFile, line)
		if err != nil {
			return err
		}
		a.written = append(a.written, line)
		if a.random.IntN(2) == 0 {
			if err := s.write(bulkFile, bulk(a.random.IntN(bulks))); err != nil {
				return err
			}
		}
		switch a.random.IntN(5) {
		case 0:
			continue
		case 1, 2:
			_, err = s.Snapshot(snapshot.Request{})
		}
		began := time.Now()
		if rounds == 0 && a.random.IntN(2) == 0 {
			s.unclaim()
		}
		if err == nil {
			err = cmp.Or(s.Send(), s.CheckNotRescued(began))
		}
		if errors.Is(err, snapshot.ErrLost) {
			a.count("taken over")
		}
		if err != nil {
			return err
		}
		a.count("synced")
		a.told.Lock()
		a.acknowledged[name] = append(a.acknowledged[name], log)
		a.told.Unlock()
	}
	return nil
}

func (a *actor) remember() error {
	s, err := a.enter(memories, false)
	if err != nil {
		return err
	}
	defer s.close()
	line := a.nextLine()
	if _, err := s.add(notesFile, line); err != nil {
		return err
	}
	a.noted = append(a.noted, line)
	err = []func() error{s.Send, s.Leave}[a.random.IntN(2)]()
	if problem := s.Unmerged(); problem != nil {
		a.t.Errorf("lines that were only added conflict: %v", problem)
	}
	if err != nil {
		return err
	}
	a.count("remembered")
	a.told.Lock()
	defer a.told.Unlock()
	a.remembered = append(a.remembered, a.noted...)
	return nil
}

// A call is one request about a key. Its output is a string, which is empty if an outage hid the outcome.
type call struct{ key, verb string }

// record notes a call. One whose outcome is unknown may take effect at any later time, or never.
func (a *actor) record(history *[]porcupine.Operation, c call, request func() (string, error)) error {
	op := porcupine.Operation{Input: c, Call: a.clock.Add(1)}
	a.library.Ask()
	output, err := request()
	if op.Output, op.Return = output, a.clock.Add(1); err != nil {
		op.Output, op.Return = "", math.MaxInt64
	}
	a.told.Lock()
	defer a.told.Unlock()
	*history = append(*history, op)
	return err
}

func (a *actor) operate() error {
	info, err := a.library.Stat(named(contested[0]))
	if err != nil {
		return err
	}
	ledger, err := operation.Of(a.library, info)
	if err != nil {
		return err
	}
	c := call{strconv.Itoa(a.random.IntN(6)), []string{"begin", "begin", "committed", "failed"}[a.random.IntN(4)]}
	return a.record(&a.ops, c, func() (string, error) {
		if c.verb == "begin" {
			op, err := ledger.Begin(c.key, "")
			if op.State == client.OpNew && err == nil {
				a.count("begun")
			}
			return string(op.State), err
		}
		op, err := ledger.End(c.key, client.OpState(c.verb), nil, "")
		if kind := fault.KindOf(err); kind == fault.Conflict || kind == fault.NotFound {
			return string(kind), nil
		}
		return string(op.State), err
	})
}

func (a *actor) save() error {
	c, content := call{key: fmt.Sprint("user:report-", a.random.IntN(4))}, a.nextLine()+bulk(a.random.IntN(2*bulks))
	producer := live(contested[a.random.IntN(len(contested))])
	return a.record(&a.saves, c, func() (string, error) {
		saved, err := a.artifacts.Save(context.Background(), artifact.Caller{Tenant: tenant}, producer, client.SaveRequest{Name: c.key, Content: strings.NewReader(content)})
		if err == nil {
			a.count("saved")
		}
		return strconv.Itoa(saved.Version), err
	})
}

func byKey(history []porcupine.Operation) (parts [][]porcupine.Operation) {
	keys := map[string][]porcupine.Operation{}
	for _, op := range history {
		keys[op.Input.(call).key] = append(keys[op.Input.(call).key], op)
	}
	for _, part := range keys {
		parts = append(parts, part)
	}
	return parts
}

var ledgerModel = porcupine.Model{
	Partition: byKey,
	Init:      func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		verb, next, want := input.(call).verb, state, state
		switch {
		case verb == "begin" && state == "":
			next, want = "pending", "new"
		case verb == "begin" || state == verb:
		case state == "":
			want = string(fault.NotFound)
		case state == "pending":
			next, want = verb, verb
		default:
			want = string(fault.Conflict)
		}
		return output == "" || output == want, next
	},
}

var versionModel = porcupine.Model{
	Partition: byKey,
	Init:      func() any { return 0 },
	Step: func(state, _, output any) (bool, any) {
		next := state.(int) + 1
		return output == "" || output == strconv.Itoa(next), next
	},
}

// judge looks at the end from a host that has seen nothing else.
func (s *simulation) judge(actors []*actor, fresh *host) {
	t := s.t
	for name, logs := range s.acknowledged {
		final := fresh.read(named(name), logFile)
		for _, log := range logs {
			// Were one lost, or had two hosts both published after the same state, it would not lead to the last.
			if !strings.HasPrefix(final, log) {
				t.Errorf("a sync of %s acknowledged %q, but its log ended as %q", name, log, final)
			}
		}
	}
	var kept strings.Builder
	for _, info := range must(fresh.library.List(tenant)) {
		if info.Name.Kind == snapshot.Sandbox {
			if kept.WriteString(fresh.read(info.Name, logFile)); !isBulk(fresh.read(info.Name, bulkFile)) {
				t.Errorf("%s has bytes that nobody wrote", info.Name)
			}
		}
		if strings.Contains(info.Name.Name, ".unsent-") {
			s.count("rescued")
		}
	}
	notes := fresh.read(memories, notesFile)
	for _, a := range actors {
		for _, line := range a.written {
			if !strings.Contains(kept.String(), line) {
				t.Errorf("host %d wrote %s, which is in no sandbox and no fork", a.number, line)
			}
		}
		s.remembered = append(s.remembered, a.noted...)
	}
	for _, line := range s.remembered {
		if count := strings.Count(notes, line); count != 1 {
			t.Errorf("the memories have %s %d times: %q", line, count, notes)
		}
	}
	if result := porcupine.CheckOperationsTimeout(ledgerModel, s.ops, time.Minute); result != porcupine.Ok {
		t.Errorf("the ledger's history is %s: %v", result, s.ops)
	}
	if result := porcupine.CheckOperationsTimeout(versionModel, s.saves, time.Minute); result != porcupine.Ok {
		t.Errorf("the artifacts' history is %s: %v", result, s.saves)
	}
}
