package integration

import (
	"testing"
)

func TestAMergeBackKnowsWhatAPartialMergeBrought(t *testing.T) {
	m := startMachine(t)
	w := newTwins(m)
	w.diverge(t, `echo 0 | tee reverted >edited`, `echo 1 | tee reverted edited withdrawn >run.log`, ``)
	wantMention(t, m.loam("merge", "source", "target", "--exclude", "*.log"), "a later merge can bring")
	wantMention(t, m.loam("tree"), "target  includes source")
	shell(t, w.source, `echo 0 >reverted; echo 2 >edited; rm withdrawn`)
	writeFile(t, w.target+"/new", "")
	wantEqual(t, "the merge back", m.changes("merge", "target", "source"), []string{"added /workspace/new"})
	wantEqual(t, "the rest", m.changes("merge", "source", "target"),
		[]string{"modified /workspace/edited", "modified /workspace/reverted", "added /workspace/run.log", "deleted /workspace/withdrawn"})
}

func TestMemoriesMergeRoundAfterRound(t *testing.T) {
	for mode, holder := range map[string]string{"shared": "memories/default:/notes", "fork": "demo:/memories/notes"} {
		t.Run(mode, func(t *testing.T) {
			m := startMachine(t)
			want := ""
			for _, round := range []string{"one", "two", "three"} {
				m.inside("demo", `echo "before `+round+`" >>/memories/notes`, "--memories", mode)
				m.loam("fork", "demo", round, "--memories", "fork")
				m.inside(round, `echo "in `+round+`" >>/memories/notes`)
				m.loam("merge", round, "demo", "--memories")
				want += "before " + round + "\nin " + round + "\n"
				wantEqual(t, "the notes", m.loam("cat", holder), want)
				if round == "two" {
					m.loam("rm", round)
				}
			}
		})
	}
}

// A fork that catches up with its origin gets its siblings' work, and none of their memories.
func TestASiblingsMemoriesAreNeitherErasedNorSkipped(t *testing.T) {
	for _, mode := range []string{"shared", "fork"} {
		t.Run(mode, func(t *testing.T) {
			m := startMachine(t)
			memories := m.mount("demo", "--memories", mode) + "/memories"
			for _, name := range []string{"a", "b", "c"} {
				m.loam("fork", "demo", name, "--memories", "fork")
				m.inside(name, `touch `+name+` /memories/`+name)
			}
			m.loam("merge", "a", "demo", "--memories")
			m.loam("merge", "b", "demo")
			m.loam("merge", "demo", "c")
			wantEqual(t, "the fork that caught up", m.changes("merge", "c", "demo", "--memories"), []string{"added /memories/c", "added /workspace/c"})
			wantEqual(t, "what was left behind", m.changes("merge", "b", "demo", "--memories"), []string{"added /memories/b"})
			wantEqual(t, "the memories", entryNames(t, memories), []string{"a", "b", "c"})

			m.inside("c", `rm /memories/c; touch /memories/later`)
			m.loam("restore", "c", "--into", "demo")
			m.loam("merge", "c", "demo", "--memories")
			wantEqual(t, "the memories after an adoption without them", entryNames(t, memories), []string{"a", "b", "later"})
		})
	}
}

func TestForkedMemoriesCatchUpWithTheUsers(t *testing.T) {
	m := startMachine(t)
	notes := m.mount("demo") + "/memories/notes"
	writeFile(t, notes, "0\n")
	m.loam("fork", "demo", "try", "--memories", "fork")
	for _, catchUp := range [][]string{{"merge", "memories/default", "try"}, {"merge", "demo", "try", "--memories"}} {
		want := readFile(t, notes) + "outside\n"
		writeFile(t, notes, want)
		wantEqual(t, "catching up", m.changes(catchUp...), []string{"modified /memories/notes"})
		m.inside("try", `echo inside >>/memories/notes`)
		wantEqual(t, "catching up again", m.changes(catchUp...), nil)
		m.loam("merge", "try", "demo", "--memories")
		wantFile(t, notes, want+"inside\n")
	}
	m.inside("stranger", `true`, "--user", "other")
	m.refusesAll(
		mistakeOf(exitUsage, "forked", "merge", "memories/default@latest", "demo"),
		mistakeOf(exitUsage, "forked", "merge", "demo", "memories/default"),
		mistakeOf(exitRefused, "another user's", "merge", "memories/other", "try"),
		mistakeOf(exitRefused, "another user's", "merge", "memories/other", "memories/default", "--base", "memories/default@latest"),
	)
}

func TestADrivePassesOnOnlyTheWorkspace(t *testing.T) {
	for name, publish := range map[string][]string{"merged": {"merge", "first", "drive/data"}, "adopted": {"restore", "first", "--into", "drive/data"}} {
		t.Run(name, func(t *testing.T) {
			m := startMachine(t)
			m.loam("drive", "create", "data")
			m.inside("first", `echo 1 >f; touch /outputs/report`, "--from", "drive/data")
			m.loam(publish...)
			m.inside("second", `touch new`, "--from", "drive/data")
			m.inside("first", `echo 2 >f`)
			wantEqual(t, "what the second brings", m.changes("merge", "second", "first"), []string{"added /workspace/new"})
			wantEqual(t, "what the drive lacks", m.changes("merge", "first", "drive/data"), []string{"modified /f", "added /new"})
		})
	}
}

func TestCopiesOfADriveThatWasAWorkspaceMergeFromIt(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	m.inside("demo", `touch a b`, "--drive", "data:/workspace")
	m.inside("source", `rm a`, "--from", "demo")
	m.inside("target", `rm b`, "--from", "demo")
	wantEqual(t, "changes", m.changes("merge", "source", "target"), []string{"deleted /workspace/a"})
}

func TestANewUsersMemoriesNeedNoMount(t *testing.T) {
	m := startMachine(t)
	m.inside("first", `touch /memories/learned`, "--user", "ann", "--memories", "fork")
	wantEqual(t, "the first merge", m.changes("merge", "first", "memories/ann"), []string{"added /learned"})
	m.loam("fork", "first", "gift", "--user", "bob")
	m.loam("fork", "gift", "shared", "--memories", "shared")
	m.script(`loam export memories/ann - | loam import - shared:/memories`)
	wantMention(t, m.loam("ls", "memories/bob:/"), "learned")
}
