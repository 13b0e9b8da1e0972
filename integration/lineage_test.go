package integration

import (
	"testing"

	"github.com/loamfs/loam/client"
)

func TestHistoryWorksAlikeOnSandboxesDrivesAndMemories(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	dir := m.mount("demo", "--user", "ann@example.com", "--drive", "data:/data")
	for _, c := range []struct{ ref, route, root string }{{"drive/data", "/data", ""}, {"memories/ann@example.com", "/memories", ""}, {"demo", "/workspace", "/workspace"}} {
		step := func(name, script string) {
			shell(t, dir+c.route, script)
			m.loam("snapshot", c.ref, name, "--label", "step="+name[:1], "--label", "by=test")
		}
		step("a1", `mkdir src; echo 1 >src/f; echo 1 >other`)
		step("a2", `echo 2 >other; touch src/f`)
		step("b1", `echo 2 >src/f; touch src/new`)
		step("b2", `rm src/f`)
		wantEqual(t, "log of a file", snapshotNames(m, c.ref, "--path", c.root+"/src/f"), []string{"b2", "b1", "a1"})
		wantEqual(t, "log of a directory, from a snapshot", snapshotNames(m, c.ref+"@b1", "--path", "src"), []string{"b1", "a1"})
		wantEqual(t, "log by labels and path", snapshotNames(m, c.ref, "--label", "step=a", "--label", "by=test", "--path", "src"), []string{"a1"})
		wantEqual(t, "an unchanged state", ask[client.Taken](m, "snapshot", c.ref, "--if-changed").Name, "b2")
		wantEqual(t, "diff", m.changes("diff", c.ref+"@a2", c.ref), []string{"deleted " + c.root + "/src/f", "added " + c.root + "/src/new"})

		restored := ask[client.Restored](m, "restore", c.ref+"@a1", "--path", c.root+"/src")
		wantEqual(t, "after restoring a directory", shell(t, dir+c.route, `grep -r '' other src; ls src`), "other:2\nsrc/f:1\nf\n")
		wantEqual(t, "a changed state", ask[client.Taken](m, "snapshot", c.ref, "--if-changed").Name, "")
		m.loam("restore", restored.Undo)
		wantEqual(t, "after undo", m.changes("diff", c.ref+"@b2", c.ref), nil)

		m.loam("restore", c.ref+"@a1")
		step("c1", `echo 0 >first`)
		m.loam("merge", c.ref+"@b1", c.ref)
		wantEqual(t, "after merging what a restore left", shell(t, dir+c.route, `cat first other src/f src/new`), "0\n2\n2\n")
	}
}

func TestRestoreIntoAdoptsAForkAndWhatItLearned(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo")
	shell(t, dir, `echo old >workspace/f; seq 3 >memories/notes`)
	m.loam("fork", "demo", "try", "--memories", "fork")
	fork := m.mount("try")
	plantEveryFileType(t, fork+"/workspace")
	shell(t, fork, `echo new >workspace/f; echo report >outputs/report; sed -i s/1/learned/ memories/notes`)
	shell(t, dir, `touch workspace/lost; echo meanwhile >>memories/notes`)
	before := survey(t, dir+"/workspace", withTimes)

	undo := ask[client.Restored](m, "restore", "try", "--into", "demo", "--path", "f").Undo
	wantEqual(t, "after adopting one path", shell(t, dir+"/workspace", `cat *`), "new\n")
	m.loam("restore", "try", "--into", "demo")
	wantEqual(t, "the workspace", survey(t, dir+"/workspace", withTimes), survey(t, fork+"/workspace", withTimes))
	wantFile(t, dir+"/outputs/report", "report\n")
	wantFile(t, dir+"/memories/notes", "1\n2\n3\nmeanwhile\n")
	m.loam("restore", undo)
	wantEqual(t, "after undo", survey(t, dir+"/workspace", withTimes), before)

	m.loam("restore", "try", "--into", "demo", "--memories")
	wantFile(t, dir+"/memories/notes", "learned\n2\n3\nmeanwhile\n")
	shell(t, fork, `echo newer >workspace/f; sed -i s/learned/more/ memories/notes`)
	wantEqual(t, "a merge after it", m.changes("merge", "try", "demo", "--memories"), []string{"modified /memories/notes", "modified /workspace/f"})
}

func TestTreeDrawsTheLineage(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	m.loam("snapshot", "demo", "v1")
	m.loam("fork", "demo@v1", "a")
	m.loam("fork", "demo@v1", "b")
	m.loam("snapshot", "a", "v2")
	m.loam("fork", "a@v2", "deep", "--user", "other")
	m.loam("drive", "create", "data")
	m.loam("snapshot", "drive/data", "v3")
	m.loam("fork", "drive/data@v3", "copy")
	m.loam("merge", "b", "demo")
	m.mount("b")
	wantEqual(t, "tree", m.loam("tree"), `demo  includes b
├── a  from demo@v1
│   └── deep  from a@v2
└── b  from demo@v1  mounted
drive/data
└── drive/copy  from drive/data@v3
`)
	wantEqual(t, "one user's", m.loam("tree", "--user", "other"), "deep  from a@v2\n")
	m.loam("rm", "a")
	wantMention(t, m.loam("tree"), "\ndeep  its origin was removed\n")
}

func TestRestoringAPathBringsBackItsDirectoriesAsTheyWere(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	shell(t, workspace, `mkdir -p private/keys; touch private/other private/keys/{a,b}; chmod 700 private; chown 12:34 private/keys`)
	m.loam("snapshot", "demo", "v1")
	shell(t, workspace, `rm -r private`)
	m.loam("restore", "demo@v1", "--path", "private/keys/a", "--path", "private/keys/b")
	wantEqual(t, "what is back", shell(t, workspace, `stat -c %a private; stat -c %u:%g private/keys; find private | sort | xargs`),
		"700\n12:34\nprivate private/keys private/keys/a private/keys/b\n")
}
