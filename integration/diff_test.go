package integration

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/loamfs/loam/client"
)

// onTerminal runs a loam command with a terminal for its output, and returns what that received.
func (m *machine) onTerminal(args ...string) string {
	m.t.Helper()
	cmd := m.command(args...)
	cmd.Env = append(cmd.Env, "TERM=xterm", "NO_COLOR=")
	terminal, err := pty.Start(cmd)
	check(m.t, err)
	defer terminal.Close()
	shown, _ := io.ReadAll(terminal) // It ends in EIO.
	_ = cmd.Wait()                   // The output says what happened.
	return string(shown)
}

func TestDiffListsWhatChangedBetweenAnyTwoStates(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	shell(t, workspace, `mkdir src; for f in edited deleted touched rewritten mode mapped; do echo $f >src/$f; done; seq 20 >moved; seq 30 50 >similar`)
	m.loam("snapshot", "demo", "v1")
	shell(t, workspace, `echo more >>src/edited; rm src/deleted; touch src/touched; sed -i '' src/rewritten; chmod +x src/mode
		mkdir -p new/deep empty; mv moved new/deep/; sed 1d similar >alike; rm similar; echo out >../outputs/a,b; echo note >../memories/note`)
	copy(mapShared(t, openFile(t, workspace+"/src/mapped", os.O_RDWR), 1), "M")
	want := []string{
		"added /outputs/a,b", "renamed /workspace/similar /workspace/alike", "added /workspace/empty", "renamed /workspace/moved /workspace/new/deep/moved",
		"deleted /workspace/src/deleted", "modified /workspace/src/edited", "modified /workspace/src/mapped", "modified /workspace/src/mode",
	}
	wantEqual(t, "against the last snapshot", m.changes("diff", "demo"), want)
	wantEqual(t, "snapshots that a diff takes", snapshotNames(m, "demo"), []string{"v1"})
	wantEqual(t, "from inside", m.inside("demo", `/run/loam/loam diff self`), m.loam("diff", "demo@v1", "demo"))
	wantMention(t, m.loam("diff", "demo", "--stat"), "/workspace/src/edited", "| +1 -0", "8 paths changed, 3 lines added, 3 removed")
	m.loam("fork", "demo@v1", "try")
	wantEqual(t, "between live states", m.changes("diff", "try", "demo"), want)
	m.loam("snapshot", "demo", "v2")
	wantEqual(t, "a snapshot against the one before", m.changes("diff", "demo@v2"), want)
	wantEqual(t, "backwards", m.changes("diff", "demo@v2", "demo@v1", "--path", "/outputs/a,b", "--path", "src/deleted"), []string{"deleted /outputs/a,b", "added /workspace/src/deleted"})
	wantEqual(t, "a shared route", m.changes("diff", "demo@v1", "demo", "--path", "/memories"), []string{"added /memories/note"})
	wantEqual(t, "no change", m.loam("diff", "demo"), "")

	m.inside("try", `mkdir -p build sub/build; touch a.log keep.log build/x sub/build/x sub/x.tmp x.tmp; printf '*.log\r\n!keep.log\r\n/build/' >.gitignore; echo '*.tmp' >sub/.gitignore`)
	wantEqual(t, "against the fork point, filtered", m.changes("diff", "try", "--gitignore", "--exclude", ".gitignore"),
		[]string{"added /workspace/keep.log", "added /workspace/sub/build/x", "added /workspace/x.tmp"})
	wantEqual(t, "excluded by path", m.changes("diff", "try", "--path", "sub", "--exclude", "sub/build", "--exclude", "/workspace/sub/.*"), []string{"added /workspace/sub/x.tmp"})
}

// gitsView is all that a patch can say of a tree.
const gitsView = `find . -type l -printf '%p -> %l\0' -o -type f -printf '%p ' \( -perm -100 -printf 'x ' -o -true \) -execdir sh -c 'cksum <"$0"; printf "\0"' {} \; | sort -z`

func TestAPatchTurnsTheOldStateIntoTheNew(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo")
	shell(t, dir+"/workspace", `for f in edited deleted moved moved-edited mode to-link to-dir 'a space' $'\xff\e\n"\\' é; do { seq 20; echo "$f"; } >"$f"; done
		printf 'a\r\nb\r\n' >crlf; printf 'a\nb' >unended; echo a >ended; touch empty filled; echo a >emptied; printf '\xe9\n-- a\n' >latin
		ln -s a link; ln -s a to-file; ln -s a link-gone; ln -s b link-moved; mkdir dir real; echo a >dir/f; ln -s real link-to-dir`)
	m.loam("snapshot", "demo", "old")
	old := t.TempDir()
	m.loam("export", "demo@old", old)
	shell(t, dir+"/workspace", `sed -i '2d; s/19/x/' edited 'a space' é; rm -r deleted empty link-gone to-dir dir to-file link-to-dir
		mkdir to-dir link-to-dir sub; echo b | tee to-dir/f link-to-dir/f dir to-file ../outputs/new >filled; mv moved link-moved sub/
		mv moved-edited $'tab\there'; echo more >>$'tab\there'; chmod +x mode $'tab\there'; echo more >>$'\xff\e\n"\\'
		printf 'c\r\n' >>crlf; printf c >>unended; printf a >ended; : >emptied; touch 'new empty'; printf '\xe8\n++ b\n' >latin
		ln -sfn 'b c' link; ln -sf elsewhere to-link; ln -s /etc new-link; echo true >script; chmod +x script`)
	shell(t, old, `git apply --whitespace=nowarn "$1"`, m.file("patch", m.loam("diff", "demo@old", "demo", "--patch", "--stat")))
	for _, route := range []string{"/workspace", "/outputs"} {
		wantEqual(t, "the patched "+route, shell(t, old+route, gitsView), shell(t, dir+route, gitsView))
	}
}

func TestAPatchNamesWhatItCannotPrint(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", `printf 'secret\0' >binary; yes secret | head -c 5000000 >large; truncate -s 10G sparse; mkfifo fifo; mkdir .git; echo secret >.git/HEAD; echo text >text
		echo secret | tee GIT~1 '.git .' >'a\.git'; ln -s secret .gitmodules`)
	patch := m.loam("diff", "demo@latest", "--patch")
	wantMention(t, patch, "Binary file added: /workspace/binary", "Large file added: /workspace/large", "/workspace/sparse", "/workspace/fifo", "/workspace/.git/HEAD")
	wantEqual(t, "content is printed", strings.Contains(patch, "secret"), false)
	wantEqual(t, "what git applies", shell(t, t.TempDir(), `git apply -p2 "$1"; grep -r .`, m.file("patch", patch)), "text:text\n")
}

func TestNamesOfAnyBytesSurviveJSONAndSpareTheTerminal(t *testing.T) {
	const name = "caf\xe9\x1b]0;title\a\u009b\u202e\n"
	m := startMachine(t)
	w := newTwins(m)
	w.diverge(t, ``, ``, ``)
	writeFile(t, w.source+"/"+name, "source \x1b]0;title\a\n")
	writeFile(t, w.target+"/"+name, "target\n")

	change := ask[client.Diff](m, "diff", "source", "--path", name).Changes[0]
	wantEqual(t, "the name in a diff", string(change.RawPath), "/workspace/"+name)
	conflict := decode[client.Merged](t, m.try("--json", "merge", "source", "target", "--path", name).stdout).Details[0]
	wantEqual(t, "the name in a conflict", string(conflict.RawPath), "/workspace/"+name)
	wantEqual(t, "snapshots that changed it", len(snapshotNames(m, "source", "--path", name)), 1)

	colours := strings.NewReplacer("\x1b[m", "", "\x1b[1m", "", "\x1b[31m", "", "\x1b[32m", "", "\x1b[33m", "", "\x1b[36m", "")
	for _, command := range []string{"diff source", "diff source --stat", "diff source --patch", "--json diff source --patch", "merge source target", "merge source target --prefer source"} {
		shown := m.onTerminal(strings.Fields(command)...)
		plain := colours.Replace(shown)
		if strings.ContainsAny(plain, "\x1b\a\u009b\u202e") || !strings.Contains(plain, "/workspace/caf") {
			t.Errorf("loam %s showed %q", command, shown)
		}
		wantEqual(t, "colour from loam "+command, plain != shown, !strings.Contains(command, "--json"))
	}
	wantEqual(t, "colour in a pipe", strings.Contains(m.loam("diff", "source"), "\x1b"), false)
	m.loam("restore", "target@empty", "--path", name)
	wantEqual(t, "names after restoring it", entryNames(t, w.target), nil)
}

func TestATreeDeeperThanAnyPathIsNotCompared(t *testing.T) {
	m := startMachine(t)
	w := newTwins(m)
	shell(t, w.source, `touch near; mkdir deep; cd deep; long=$(printf 'n%.0s' {1..250}); for _ in {1..17}; do mkdir $long; cd $long; done; touch far`)
	wantMention(t, m.refuses(exitRefused, "diff", "source"), `"deep/nnn`, "4095")
	wantMention(t, m.refuses(exitRefused, "merge", "source", "target"), "4095")
	wantEqual(t, "the rest", m.changes("merge", "source", "target", "--exclude", "deep"), []string{"added /workspace/near"})
}
