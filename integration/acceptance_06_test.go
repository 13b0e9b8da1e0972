package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/loamfs/loam/client"
)

// race runs loam commands at once. All must succeed, and it returns what each printed.
func race(t *testing.T, count int, command func(racer int) outcome) []string {
	t.Helper()
	outcomes := make([]outcome, count)
	var racing sync.WaitGroup
	for racer := range outcomes {
		racing.Go(func() { outcomes[racer] = command(racer) })
	}
	racing.Wait()
	var printed []string
	for racer, result := range outcomes {
		if printed = append(printed, result.stdout); result.code != 0 {
			t.Fatalf("racer %d: %v", racer, result)
		}
	}
	return printed
}

// Agents of one user, on two hosts, write to the same things at once. No write is lost or torn, or else
// the writer is told.
func TestAcceptance06ConcurrentWrites(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	sandboxes, hosts := []string{"left", "right", "far"}, []*machine{a, a, b}
	for i, sandbox := range sandboxes {
		hosts[i].mount(sandbox)
	}

	// One file name, from two sandboxes of a host: locks hold, appends interleave, and a rename shows one whole file.
	rounds := scaled(50, 2000)
	race(t, 2, func(racer int) outcome {
		return a.try("run", sandboxes[racer], "--", "sh", "-ec", `cd /memories
			for round in $(seq "$0"); do
				flock count sh -c 'read -r count <count; echo $((count + 1)) >count'
				echo "$1 $round" >>log.md
				yes "$1" | head -n 3000 >"new-$1"; mv "new-$1" whole
				set -- "$1" $(uniq -c whole); test "$# $2" = "3 3000"
			done`, fmt.Sprint(rounds), sandboxes[racer])
	})
	wantEqual(t, "the count", a.loam("cat", "left:/memories/count"), fmt.Sprintln(2*rounds))

	// The same name from another host: the lines of both are kept.
	b.inside("far", `for round in $(seq `+fmt.Sprint(rounds)+`); do echo "far $round" >>/memories/log.md; done`)
	for _, m := range []*machine{a, b, a} {
		m.loam("sync")
	}
	var lines []string
	for round := range 3 * rounds {
		lines = append(lines, fmt.Sprintln(sandboxes[round%3], round/3+1))
	}
	for i, sandbox := range sandboxes {
		log := readFile(t, hosts[i].path("mnt", sandbox, "memories/log.md"))
		wantEqual(t, "the log in "+sandbox, slices.Sorted(strings.Lines(log)), slices.Sorted(slices.Values(lines)))
	}

	// One artifact name, from both hosts: each promotion gets a version of its own, with its own bytes.
	const promotions = 12
	for racer := range promotions {
		writeFile(t, hosts[racer%3].path("mnt", sandboxes[racer%3], "workspace", fmt.Sprint(racer)), fmt.Sprint("report ", racer))
	}
	var versions []int
	for racer, printed := range race(t, promotions, func(racer int) outcome {
		return hosts[racer%3].try("--json", "promote", sandboxes[racer%3], fmt.Sprint(racer), "--name", "user:report")
	}) {
		version := decode[client.Artifact](t, printed).Version
		versions = append(versions, version)
		wantEqual(t, "a version's bytes", b.loam("artifact", "get", "far", "user:report", "--version", fmt.Sprint(version)), fmt.Sprint("report ", racer))
	}
	wantEqual(t, "versions", slices.Sorted(slices.Values(versions)), []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})

	// One workspace, on one host: the runs share a disk, so exactly one makes a name.
	made := race(t, 4, func(racer int) outcome {
		return a.try("run", "left", "--", "sh", "-c", `mkdir lock 2>/dev/null && echo won; echo $0 >>visits`, fmt.Sprint(racer))
	})
	wantEqual(t, "winners", strings.Join(made, ""), "won\n")
	wantEqual(t, "visits", a.inside("left", `sort visits`), "0\n1\n2\n3\n")

	// One workspace, on two hosts: the second is refused until it insists. The first is then told, and keeps its work in a fork.
	a.inside("left", `echo agreed >plan`)
	a.loam("sync")
	wantMention(t, b.refuses(exitConflict, "mount", "left", b.path("refused")), "in use on host")
	writeFile(t, b.workspace("left", "--force")+"/plan", "the winner's\n")
	writeFile(t, a.path("mnt/left/workspace/plan"), "the loser's\n")
	told := a.refuses(exitConflict, "sync", "left")
	fork := a.remote().Fenced[0].Fork
	wantMention(t, told, fork)
	wantEqual(t, "both plans", b.loam("cat", "left:plan")+b.loam("cat", fork+":plan"), "the winner's\nthe loser's\n")
	merging := b.try("--json", "merge", fork, "left")
	wantEqual(t, "a merge of the two", []any{merging.code, decode[struct{ Conflicts []string }](t, merging.stdout).Conflicts}, []any{exitConflict, []string{"/workspace/plan"}})
}
