package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// twins are the mounted sandboxes "source" and "target", which can start afresh any number of times.
type twins struct {
	m              *machine
	api            *client.Client
	source, target string // their workspaces
}

func newTwins(m *machine) twins {
	target := m.workspace("target")
	m.loam("snapshot", "target", "empty")
	m.loam("fork", "target@empty", "source")
	return twins{m, m.api(), m.workspace("source"), target}
}

func (w twins) restore(t reporter, ref, into string) {
	t.Helper()
	_, err := w.api.Restore(w.m.ctx, client.RestoreRequest{Ref: ref, Into: into})
	check(t, err)
}

func (w twins) merge(t reporter, req client.MergeRequest) client.Merged {
	t.Helper()
	req.Source, req.Target = "source", "target"
	merged, err := w.api.Merge(w.m.ctx, req)
	check(t, err)
	return merged
}

// diverge gives both what one script makes, and then runs another in each.
func (w twins) diverge(t testing.TB, base, source, target string) {
	t.Helper()
	w.restore(t, "target@empty", "")
	shell(t, w.target, base)
	w.restore(t, "target", "source")
	shell(t, w.source, source+"\ncd $1\n"+target, w.target)
}

// conflicts runs a merge that must end in conflicts, and returns their paths.
func (m *machine) conflicts(args ...string) []string {
	m.t.Helper()
	result := m.try(append([]string{"--json", "merge"}, args...)...)
	wantEqual(m.t, "exit code of "+result.String(), result.code, exitConflict)
	return decode[client.Merged](m.t, result.stdout).Conflicts
}

// changes runs a diff or a merge, and returns "KIND PATH" for each change.
func (m *machine) changes(args ...string) (changes []string) {
	m.t.Helper()
	for _, change := range ask[client.Diff](m, args...).Changes {
		changes = append(changes, strings.Join(strings.Fields(change.Kind+" "+change.From+" "+change.Path), " "))
	}
	return changes
}

func TestAMergeWithConflictsListsThemAllAndChangesNothing(t *testing.T) {
	m := startMachine(t)
	w := newTwins(m)
	w.diverge(t, `seq 9 >text; printf 'a\r\nb\r\n' >crlf; printf '\0' >binary`,
		`sed -i 's/1/first/; s/5/source/' text; sed -i s/b/s/ crlf; echo s >>binary; echo clean >../outputs/clean`,
		`sed -i 's/9/last/; s/5/target/' text; sed -i s/b/t/ crlf; echo t >>binary`)
	before, log := survey(t, w.target, withTimes), m.loam("--json", "log", "target")
	all := []string{"/workspace/binary", "/workspace/crlf", "/workspace/text"}
	wantEqual(t, "conflicts", m.conflicts("source", "target"), all)
	wantEqual(t, "conflicts of a dry run", m.conflicts("source", "target", "--dry-run"), all)
	wantEqual(t, "conflicts that markers leave", m.conflicts("source", "target", "--markers"), all[:1])
	wantMention(t, m.try("merge", "source", "target").stdout, all...)
	wantEqual(t, "a dry run", len(m.changes("merge", "source", "target", "--dry-run", "--prefer", "source")), 4)
	wantEqual(t, "the target", survey(t, w.target, withTimes), before)
	wantEqual(t, "its log", m.loam("--json", "log", "target"), log)
	wantAbsent(t, w.target+"/../outputs/clean")

	undo := ask[client.Merged](m, "merge", "source", "target", "--prefer", "source").Undo
	wantFile(t, w.target+"/text", "first\n2\n3\n4\nsource\n6\n7\n8\nlast\n")
	wantFile(t, w.target+"/../outputs/clean", "clean\n")
	m.loam("restore", undo)
	m.loam("merge", "source", "target", "--markers", "--prefer", "target")
	wantFile(t, w.target+"/text", "first\n2\n3\n4\n<<<<<<< target\ntarget\n=======\nsource\n>>>>>>> source\n6\n7\n8\nlast\n")
	wantFile(t, w.target+"/crlf", "a\r\n<<<<<<< target\r\nt\r\n=======\r\ns\r\n>>>>>>> source\r\n")
	wantFile(t, w.target+"/binary", "\x00t\n")
}

func TestASecondMergeBringsOnlyWhatIsNew(t *testing.T) {
	m := startMachine(t)
	w := newTwins(m)
	for _, flags := range [][]string{nil, {"--exclude", "*.log"}, {"--gitignore"}, {"--path", "/workspace/src"}} {
		merge := append([]string{"merge", "source", "target"}, flags...)
		w.diverge(t, `mkdir src; echo 0 >src/f; echo '*.log' >.gitignore`, `echo 1 >src/f; touch src/unwanted run.log`, ``)
		undo := ask[client.Merged](m, merge...).Undo
		m.loam("restore", undo)
		wantMention(t, strings.Join(m.changes(merge...), "\n"), "modified /workspace/src/f", "added /workspace/src/unwanted")
		check(t, os.Remove(w.target+"/src/unwanted"))
		for _, content := range []string{"2\n", "0\n"} {
			writeFile(t, w.source+"/src/f", content)
			wantEqual(t, "the next merge", m.changes(merge...), []string{"modified /workspace/src/f"})
			wantFile(t, w.target+"/src/f", content)
		}
		if flags != nil {
			wantEqual(t, "what was left out", m.changes("merge", "source", "target"), []string{"added /workspace/run.log"})
		}
		wantEqual(t, "a merge the other way", m.changes("merge", "target", "source"), []string{"deleted /workspace/src/unwanted"})
	}
}

func TestMergeKeepsARevertOfWhatBothSidesHadMerged(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", `seq 9 >f`)
	m.loam("fork", "demo", "fix")
	m.inside("fix", `sed -i s/1/fix/ f`)
	m.inside("demo", `sed -i s/9/demo/ f`)
	m.loam("fork", "demo", "try")
	m.loam("merge", "fix", "demo")
	m.loam("merge", "fix", "try")
	m.inside("try", `seq 9 >f`)
	m.inside("demo", `sed -i s/5/kept/ f`)
	m.loam("merge", "try", "demo")
	wantEqual(t, "merged text", m.loam("cat", "demo:/workspace/f"), "1\n2\n3\n4\nkept\n6\n7\n8\n9\n")
}

func TestMergeNeedsNoMountAndOutlivesItsOriginAndTheWorker(t *testing.T) {
	m := startMachine(t)
	m.inside("origin", `seq 9 >f; head -c 300000 /dev/urandom >large`)
	m.loam("fork", "origin", "a")
	m.loam("fork", "origin", "b", "--user", "other")
	m.inside("a", `sed -i s/1/a/ f`)
	large := m.inside("b", `sed -i s/9/b/ f; echo b >>large; cat large`)
	m.loam("rm", "origin")
	undo := ask[client.Merged](m, "merge", "b", "a").Undo
	m.killWorker()
	m.loam("rm", "b")
	m.loam("gc", "--grace", "0s")
	wantEqual(t, "merged text", m.loam("cat", "a:/workspace/f"), "a\n2\n3\n4\n5\n6\n7\n8\nb\n")
	wantStored(t, m.workspace("a")+"/large", []byte(large))
	m.loam("restore", undo)
	wantEqual(t, "after undo", m.loam("cat", "a:/workspace/f"), "a\n2\n3\n4\n5\n6\n7\n8\n9\n")
}

func TestMergeReplacesOpenFilesAndLeavesExcludedOnes(t *testing.T) {
	m := startWithPolicy(t, "[[route]]\npath = '/workspace'\nbackend = 'volume'\nscope = 'sandbox'\nexclude = ['.env']\nquota = '1MiB'")
	w := newTwins(m)
	w.diverge(t, `echo old >f; echo same >same`, `echo new >f; echo theirs >.env; touch -d 2001-01-01 f`, `echo ours >.env`)
	held, same := openFile(t, w.target+"/f", os.O_RDONLY), lstat(t, w.target+"/same")
	wantEqual(t, "still open", ask[client.Merged](m, "merge", "source", "target").StillOpen, []string{"/workspace/f"})
	wantEqual(t, "the open file", readOpen(t, held), "old\n")
	wantFile(t, w.target+"/f", "new\n")
	wantFile(t, w.target+"/.env", "ours\n")
	wantEqual(t, "inode of an unchanged file", lstat(t, w.target+"/same").Ino, same.Ino)
	if lstat(t, w.target+"/f").Mtim.Sec < same.Mtim.Sec {
		t.Error("a merged file looks older than what was built from it")
	}

	writeFile(t, w.source+"/a", string(noise(1, 600*kib)))
	writeFile(t, w.target+"/b", string(noise(2, 600*kib)))
	wantMention(t, m.refuses(exitRefused, "merge", "source", "target"), "quota")
	wantAbsent(t, w.target+"/a")
}

func TestOnlyAMovedRefChangesARepository(t *testing.T) {
	m := startMachine(t)
	w := newTwins(m)
	const (
		repository = `git init -qb main --template=; seq 20 >f; git add f; git commit -qm first; git tag v1`
		commit     = `echo 21 >>f; git commit -qam second`
		lookAround = `touch -d 2001-01-01 f; git status; git gc -q`
	)
	for _, sides := range [][2]string{{commit, lookAround}, {lookAround, commit}} {
		w.diverge(t, repository, sides[0], sides[1])
		m.loam("merge", "source", "target")
		wantEqual(t, "the repository", shell(t, w.target, `git fsck; git status --porcelain; git log --format=%s`), "second\nfirst\n")
	}
	for _, move := range []string{`git commit -qm other --allow-empty`, `git branch other; git pack-refs --all`, `git tag -d v1`, `git checkout -q --detach`} {
		w.diverge(t, repository, commit, move)
		wantEqual(t, "conflicts with "+move, m.conflicts("source", "target"), []string{"/workspace/.git"})
	}
	m.loam("merge", "source", "target", "--prefer", "source")
	wantEqual(t, "the source's repository", survey(t, w.target+"/.git", withoutTimes), survey(t, w.source+"/.git", withoutTimes))
}

func TestMergeOfDrives(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	data := m.mount("demo", "--drive", "data:/data") + "/data"
	shell(t, data, `seq 9 >f`)
	m.loam("fork", "demo", "try")
	m.inside("try", `sed -i s/1/try/ /data/f; touch new`)
	shell(t, data, `echo 10 >>f`)
	wantEqual(t, "a merge of the sandboxes", m.changes("merge", "try", "demo"), []string{"added /workspace/new"})
	wantEqual(t, "a merge of their drives", m.changes("merge", "try", "demo", "--path", "/data"), []string{"modified /data/f"})
	m.inside("try", `sed -i s/try/again/ /data/f`)
	undo := ask[client.Merged](m, "merge", "drive/data.try", "drive/data").Undo
	wantEqual(t, "the drive", shell(t, data, `xargs <f`), "again 2 3 4 5 6 7 8 9 10\n")
	m.loam("restore", undo)
	wantEqual(t, "after undo", shell(t, data, `xargs <f`), "try 2 3 4 5 6 7 8 9 10\n")

	m.inside("job", `echo 11 >>f`, "--from", "drive/data")
	wantEqual(t, "a workspace into the drive that filled it", m.changes("merge", "job", "drive/data"), []string{"modified /f"})
	wantEqual(t, "the drive", shell(t, data, `xargs <f`), "try 2 3 4 5 6 7 8 9 10 11\n")
}

func TestMergeBringsBackWhatAForkLearned(t *testing.T) {
	m := startMachine(t)
	notes := m.mount("demo", "--user", "ann") + "/memories/notes"
	writeFile(t, notes, "a\nb\nc\n")
	m.loam("fork", "demo", "try", "--memories", "fork")
	m.inside("try", `sed -i s/a/try/ /memories/notes; touch work`)
	m.loam("fork", "try", "deeper")
	writeFile(t, notes, "a\nb\nc\nmeanwhile\n")

	wantEqual(t, "without --memories", m.changes("merge", "try", "demo"), []string{"added /workspace/work"})
	merged := ask[client.Merged](m, "merge", "deeper", "demo", "--memories")
	wantFile(t, notes, "try\nb\nc\nmeanwhile\n")
	wantEqual(t, "shared routes to undo", merged.UndoShared, []string{"/memories"})
	m.loam("restore", merged.Undo, "--path", "/memories")
	wantFile(t, notes, "a\nb\nc\nmeanwhile\n")
	m.loam("merge", "try", "demo", "--memories")
	wantFile(t, notes, "try\nb\nc\nmeanwhile\n")

	m.inside("try", `sed -i s/try/again/ /memories/notes`)
	wantEqual(t, "into the memories by name", m.changes("merge", "try", "memories/ann"), []string{"modified /notes"})
	wantFile(t, notes, "again\nb\nc\nmeanwhile\n")

	m.inside("try", `sed -i s/again/theirs/ /memories/notes; touch more`)
	writeFile(t, notes, "ours\n")
	wantEqual(t, "conflicts", m.conflicts("try", "demo", "--memories"), []string{"/memories/notes"})
	wantMention(t, m.refuses(exitConflict, "restore", "try", "--into", "demo", "--memories"), "/memories/notes")
	wantAbsent(t, m.path("mnt/demo/workspace/more"))
}

func TestBadMergesChangeNothing(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", `mkdir node_modules; sqlite3 db 'create table t(x)'`)
	m.loam("snapshot", "demo", "v1")
	m.loam("fork", "demo@v1", "try")
	m.loam("fork", "demo@v1", "gift", "--user", "other")
	m.loam("create", "stranger")
	m.loam("snapshot", "stranger", "first")
	m.inside("stranger", `touch new`)
	m.loam("snapshot", "try")
	m.refusesAll(
		mistakeOf(exitNotFound, "ghost", "merge", "ghost", "demo"),
		mistakeOf(exitNotFound, "ghost", "merge", "try", "ghost"),
		mistakeOf(exitUsage, "itself", "merge", "demo", "demo"),
		mistakeOf(exitUsage, "cannot change", "merge", "try", "demo@v1"),
		mistakeOf(exitUsage, "--prefer", "merge", "try", "demo", "--prefer", "mine"),
		mistakeOf(exitUsage, "names no snapshot", "merge", "try", "demo", "--base", "demo"),
		mistakeOf(exitUsage, "node_modules", "merge", "try", "demo", "--path", "node_modules/a"),
		mistakeOf(exitUsage, `"/workspace/db"`, "merge", "try", "demo", "--path", "db-wal"),
		mistakeOf(exitUsage, "--memories", "merge", "try", "demo", "--path", "/memories"),
		mistakeOf(exitRefused, "another user's", "merge", "gift", "demo", "--memories"),
		mistakeOf(exitRefused, "another user's", "merge", "gift", "memories/default"),
		mistakeOf(exitConflict, "no snapshot in common", "merge", "stranger", "demo"),
		mistakeOf(exitNotFound, "v9", "diff", "demo@v9", "demo"),
		mistakeOf(exitUsage, "pattern", "diff", "demo", "--exclude", "[\x1b"),
		mistakeOf(exitRefused, "no history", "diff", "demo", "--path", "/scratch/f"),
		mistakeOf(exitNotFound, "no route", "log", "demo", "--path", "/etc/passwd"),
		mistakeOf(exitNotFound, "absent", "restore", "demo@v1", "--path", "absent"),
		mistakeOf(exitUsage, "--into", "restore", "demo@v1", "--memories"),
		mistakeOf(exitUsage, "--path", "restore", "memories/default@latest", "--into", "demo"),
	)
	wantEqual(t, "strangers with a base", m.changes("merge", "stranger", "demo", "--base", "stranger@first"), []string{"added /workspace/new"})
}
