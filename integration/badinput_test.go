package integration

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// A mistake is a command line, its exit code, and a word that its one line of error must have.
type mistake struct {
	code    int
	mention string
	args    []string
}

func mistakeOf(code int, mention string, args ...string) mistake { return mistake{code, mention, args} }

// refusesAll checks each mistake as text and as JSON, and that none of them changes anything.
func (m *machine) refusesAll(mistakes ...mistake) {
	m.t.Helper()
	observe := func() []string {
		state := append(m.mountPoints(), entryNames(m.t, m.dir)...)
		for _, entry := range ask[[]client.Entry](m, "list") {
			state = append(state, entry.Ref, m.loam("--json", "log", entry.Ref))
		}
		return state
	}
	codes := map[int]client.Code{
		exitFailed: client.Failed, exitUsage: client.Usage, exitNotFound: client.NotFound,
		exitConflict: client.Conflict, exitRefused: client.Refused, exitUnreachable: client.Unreachable,
	}
	before := observe()
	for _, mistake := range mistakes {
		line := m.refuses(mistake.code, mistake.args...)
		wantMention(m.t, line, mistake.mention)
		if strings.ContainsRune(line, '\x1b') {
			m.t.Errorf("loam %q sends a control character to the terminal: %q", mistake.args, line)
		}
		reply := decode[client.ErrorReply](m.t, m.refuses(mistake.code, append([]string{"--json"}, mistake.args...)...))
		if reply.Error.Code != codes[mistake.code] {
			m.t.Errorf("loam --json %q: got %+v, want code %q", mistake.args, reply.Error, codes[mistake.code])
		}
		wantEqual(m.t, "state after loam "+strings.Join(mistake.args, " "), observe(), before)
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo")
	writeFile(t, dir+"/workspace/file", "kept")
	m.loam("snapshot", "demo", "v1")
	m.loam("create", "idle")
	occupant, unused := m.file("occupied/file", "mine"), m.path("unused")

	m.refusesAll(
		mistakeOf(exitNotFound, "ghost", "snapshot", "ghost"),
		mistakeOf(exitNotFound, "ghost", "log", "ghost"),
		mistakeOf(exitNotFound, "ghost", "fork", "ghost", "new"),
		mistakeOf(exitNotFound, "ghost", "unmount", "ghost"),
		mistakeOf(exitNotFound, "ghost", "rm", "ghost"),
		mistakeOf(exitNotFound, "ghost", "promote", "ghost", "/outputs/file"),
		mistakeOf(exitNotFound, "ghost", "mount", "ghost", unused, "--existing"),
		mistakeOf(exitNotFound, "ghost", "run", "ghost", "--existing", "--", "true"),
		mistakeOf(exitNotFound, "ghost", "mount", "new", unused, "--from", "ghost"),
		mistakeOf(exitNotFound, "v9", "restore", "demo@v9"),
		mistakeOf(exitNotFound, "v9", "fork", "demo@v9", "new"),
		mistakeOf(exitNotFound, "v9", "mount", "demo@v9", unused),
		mistakeOf(exitNotFound, "latest~5", "restore", "demo@latest~5"),
		mistakeOf(exitNotFound, "absent", "cat", "demo:/workspace/absent"),
		mistakeOf(exitNotFound, "absent", "ls", "demo@v1:/workspace/absent"),
		mistakeOf(exitNotFound, "absent", "promote", "demo", "/outputs/absent"),
		mistakeOf(exitNotFound, "absent", "artifact", "get", "demo", "absent", "-o", occupant),

		mistakeOf(exitUsage, "../up", "mount", "../up", unused),
		mistakeOf(exitUsage, "empty", "mount", "", unused),
		mistakeOf(exitUsage, "name", "create", strings.Repeat("n", 129)),
		mistakeOf(exitUsage, "name", "create", "red\x1b[31m\nline"),
		mistakeOf(exitUsage, "two words", "snapshot", "demo", "two words"),
		mistakeOf(exitUsage, "printable", "mount", "new", m.path("two\nlines")),
		mistakeOf(exitUsage, "latest", "snapshot", "demo", "latest"),
		mistakeOf(exitUsage, ".hidden", "fork", "demo", ".hidden"),
		mistakeOf(exitUsage, "tenant", "--tenant", "a/b", "list"),
		mistakeOf(exitUsage, "bare", "snapshot", "demo", "--label", "bare"),
		mistakeOf(exitUsage, "dry-run", "rm", "idle", "--dry-run"),
		mistakeOf(exitUsage, "surplus", "snapshot", "demo", "v2", "surplus"),
		mistakeOf(exitUsage, "mount", "mount", "new"),
		mistakeOf(exitUsage, "snapshto", "snapshto", "demo"),

		mistakeOf(exitConflict, "v1", "snapshot", "demo", "v1"),
		mistakeOf(exitConflict, "idle", "fork", "demo", "idle"),
		mistakeOf(exitConflict, "demo", "create", "demo"),
		mistakeOf(exitConflict, "mount", "rm", "demo"),
		mistakeOf(exitConflict, "empty", "mount", "new", m.path("occupied")),
		mistakeOf(exitConflict, dir, "mount", "new", dir),
		mistakeOf(exitConflict, dir, "mount", "idle", dir),
		mistakeOf(exitConflict, "daemon", "daemon"),
		mistakeOf(exitConflict, "daemon", "daemon", "--detach"),

		mistakeOf(exitUnreachable, "absent.sock", "--socket", m.path("absent.sock"), "list"),
	)
	wantFile(t, occupant, "mine")
	wantFile(t, dir+"/workspace/file", "kept")
}

func TestNamesThatLookLikeCommandsAreNames(t *testing.T) {
	m := startMachine(t)
	for _, name := range []string{"help", "h", strings.Repeat("n", 128)} {
		writeFile(t, m.workspace(name)+"/file", name)
		wantEqual(t, "snapshot", ask[client.Taken](m, "snapshot", name, name).Name, name)
		wantEqual(t, "content", m.loam("cat", name+"@"+name+":/workspace/file"), name)
	}
}

func TestMountPointMayBeRelativeLinkedOrOddlyNamed(t *testing.T) {
	m := startMachine(t)
	const odd = "a dir, with\\odd n\u00e4me"
	check(t, os.Mkdir(m.path(odd), 0o755))
	check(t, os.Symlink(odd, m.path("link")))
	for _, dir := range []string{odd, "./link/", "link/../" + odd} {
		cmd := m.command("mount", "demo", dir)
		cmd.Dir = m.dir
		succeed(t, cmd)
		writeFile(t, m.path(odd, "workspace/file"), dir)
		m.loam("unmount", "demo")
		wantEqual(t, "left behind", entryNames(t, m.path(odd)), nil)
		wantEqual(t, "content", m.loam("cat", "demo:/workspace/file"), dir)
	}
}

func TestMissingFUSEDeviceIsExplained(t *testing.T) {
	m := newMachine(t)
	// The daemon that this starts lives in a namespace whose /dev has no fuse.
	cmd := exec.CommandContext(m.ctx, "unshare", "--mount", "sh", "-ec",
		`mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3; exec "$@"`, "sh", loamBinary, "mount", "demo", m.path("unused"))
	cmd.Env = m.env
	result := capture(cmd)
	wantEqual(t, "exit code and lines of "+result.stderr, []int{result.code, strings.Count(result.stderr, "\n")}, []int{exitFailed, 1})
	wantMention(t, result.stderr, "/dev/fuse", "modprobe")
	wantAbsent(t, m.path("unused"))

	m.try("daemon", "stop") // if one got as far as starting
	m.start()
	wantEqual(t, "sandboxes", ask[[]client.Entry](m, "list"), nil)
}
