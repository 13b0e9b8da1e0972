package integration

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/s3test"
)

const (
	ctrlC = "\x03"
	// eraseLine is how a line of progress is taken back.
	eraseLine = "\x1b[1A\x1b[J"
)

// A terminal is a program on a pseudo-terminal, and what it has shown.
type terminal struct {
	m     *machine
	cmd   *exec.Cmd
	keys  *os.File
	ended chan struct{}

	mu    sync.Mutex
	shown strings.Builder
}

func (m *machine) openTerminal(cmd *exec.Cmd) *terminal {
	m.t.Helper()
	keys, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 200})
	check(m.t, err)
	s := &terminal{m: m, cmd: cmd, keys: keys, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		_, _ = io.Copy(s, keys) // It ends in EIO.
		_ = cmd.Wait()          // finish reads the status.
	}()
	m.t.Cleanup(func() {
		_ = cmd.Process.Kill() // It has usually ended.
		_ = keys.Close()
		if m.t.Failed() {
			m.t.Logf("the terminal of %s ends with %q", cmd, s.text()[max(0, len(s.text())-1500):])
		}
	})
	return s
}

func (s *terminal) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.Write(data)
}

func (s *terminal) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.String()
}

func (s *terminal) press(keys string) {
	s.m.t.Helper()
	_, err := io.WriteString(s.keys, keys)
	check(s.m.t, err)
}

func (s *terminal) await(text string) {
	s.m.t.Helper()
	s.m.eventually("the terminal shows "+text, func() bool { return strings.Contains(s.text(), text) })
}

// finish returns the exit code, and what stays on the screen once the progress is erased.
func (s *terminal) finish() (code int, left string) {
	<-s.ended
	erased := strings.Split(s.text(), eraseLine)
	return s.cmd.ProcessState.ExitCode(), erased[len(erased)-1]
}

// person is the machine as someone at an ordinary terminal has it.
func (m *machine) person() *machine { return m.with("TERM=xterm", "NO_COLOR=") }

// pauseWorker holds up every request, so that a command is seen at work however fast the machine is.
func (m *machine) pauseWorker() (resume func()) {
	worker := m.workerPID()
	check(m.t, unix.Kill(worker, unix.SIGSTOP))
	resume = sync.OnceFunc(func() { check(m.t, unix.Kill(worker, unix.SIGCONT)) })
	m.t.Cleanup(resume)
	return resume
}

func TestProgressShowsOnATerminalAndNowhereElse(t *testing.T) {
	m, _ := newFleet(t).startHost()
	m.loam("create", "demo")
	m.file("tree/data", string(noise(1, 4<<20)))
	shell(t, m.dir, "tar -cf tree.tar tree")
	for _, step := range [][]string{
		{" of 4.0 MiB", "imported", "import", m.path("tree.tar"), "demo:/workspace"},
		{"importing", "imported", "import", m.path("tree"), "demo:/outputs"},
		{"exporting", "exported", "export", "demo", m.path("out.tar")},
		{"syncing", "synced", "sync"},
		{"collecting", "freed", "gc"},
		{"checking", "no damage", "check"},
	} {
		doing, done, args := step[0], step[1], step[2:]
		resume := m.pauseWorker()
		screen := m.openTerminal(m.person().command(args...))
		screen.await(doing)
		resume()
		if code, left := screen.finish(); code != 0 || !strings.HasPrefix(left, done) {
			t.Errorf("%v: exit %d, and the screen keeps %q", args, code, left)
		}
	}

	// The last command's progress shows that the others have waited long enough to draw theirs.
	resume := m.pauseWorker()
	var quiet []*terminal
	for _, script := range []string{`"$0" export demo - | cat >/dev/null`, `"$0" export demo piped.tar 2>&1 | cat`, `"$0" export demo json.tar --json`, `TERM=dumb "$0" export demo dumb.tar`} {
		cmd := exec.CommandContext(m.ctx, "bash", "-o", "pipefail", "-c", script, loamBinary)
		cmd.Dir, cmd.Env = m.dir, m.person().env
		quiet = append(quiet, m.openTerminal(cmd))
	}
	m.openTerminal(m.person().command("check")).await("1s")
	resume()
	for _, screen := range quiet {
		if code, _ := screen.finish(); code != 0 || strings.Contains(screen.text(), "exporting") || strings.Contains(screen.text(), "\x1b") {
			t.Errorf("%s: exit %d, after %q", screen.cmd, code, screen.text())
		}
	}
}

func TestCtrlCLeavesNothingBehind(t *testing.T) {
	m, proxy := newFleet(t).startHost()
	m.saveNoise("demo", 1, 1<<20)
	interrupt := func(screen *terminal) {
		t.Helper()
		screen.press(ctrlC)
		if code, left := screen.finish(); code != 130 || strings.Trim(left, "^C\r\n") != "" {
			t.Errorf("%s: exit %d, and the screen keeps %q", screen.cmd, code, left)
		}
	}

	// An archive that stops halfway.
	before := m.loam("ls", "demo:/workspace")
	m.file("tree/data", string(noise(2, 2<<20)))
	shell(t, m.dir, "tar -cf tree.tar tree; mkfifo pipe; mkdir out")
	pipe := openFile(t, m.path("pipe"), os.O_RDWR)
	half := readFile(t, m.path("tree.tar"))[:1<<20]
	go func() { _, _ = io.WriteString(pipe, half) }() // The wait below notices a failure.
	importing := exec.CommandContext(m.ctx, "sh", "-c", `exec "$0" import - demo:/workspace <"$1"`, loamBinary, pipe.Name())
	importing.Env = m.person().env
	screen := m.openTerminal(importing)
	screen.await("1.0 MiB")
	interrupt(screen)
	wantEqual(t, "the workspace", m.loam("ls", "demo:/workspace"), before)

	// A bucket that does not answer.
	workspace := m.workspace("demo")
	proxy.Inject(s3test.Always(s3test.Hang))
	writeFile(t, workspace+"/unsent", "text")
	screen = m.openTerminal(m.person().command("sync"))
	screen.await("unsent")
	interrupt(screen)
	proxy.Inject(nil)

	// A daemon that does not answer.
	resume := m.pauseWorker()
	for _, args := range [][]string{{"export", "demo", m.path("out/demo.tar")}, {"export", "demo", m.path("out/demo")}, {"gc"}, {"check"}} {
		screen := m.openTerminal(m.person().command(args...))
		screen.await("ing")
		interrupt(screen)
	}
	resume()
	wantEqual(t, "the exports", entryNames(t, m.path("out")), nil)
	m.eventually("check runs again, and passes", func() bool { return m.try("check", "--read-data").code == 0 })
}

func TestCtrlCRemovesAPartialExport(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", "head -c 64M /dev/zero | tr '\\0' x >text")
	check(t, os.Mkdir(m.path("out"), 0o755))
	m.eventually("an export is caught halfway", func() bool {
		screen := m.openTerminal(m.person().command("export", "demo", m.path("out/demo.tar")))
		m.eventually("the export begins", func() bool { return len(entryNames(t, m.path("out"))) > 0 })
		_ = screen.cmd.Process.Signal(syscall.SIGINT) // It may have finished.
		if code, _ := screen.finish(); code == 130 {
			return true
		}
		check(t, os.Remove(m.path("out/demo.tar")))
		return false
	})
	wantEqual(t, "what is left", entryNames(t, m.path("out")), nil)
}

func TestAPersonGetsSuggestionsAgesAndColourUnlessRefused(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("refactor", 1, 3<<20)
	m.loam("snapshot", "refactor", "before-lunch")
	wantMention(t, m.onTerminal("log", "refactr"), `did you mean "refactor"?`)
	wantMention(t, m.onTerminal("restore", "refactor@befor-lunch"), `did you mean "refactor@before-lunch"?`)
	wantMention(t, m.onTerminal("export", "refcator:/workspace", m.path("out")), `did you mean "refactor"?`)
	for _, shown := range []string{m.onTerminal("log", "zebra"), m.onTerminal("cat", "refactor:/workspace/absent"), m.refuses(exitNotFound, "log", "refactr")} {
		if strings.Contains(shown, "did you mean") {
			t.Errorf("a suggestion that helps nobody: %q", shown)
		}
	}
	wantMention(t, m.loam("ls", "-l", "refactor:/workspace/data"), "3.0 MiB")
	m.eventually("the log has an age", func() bool { return strings.Contains(m.loam("log", "refactor"), " ago") })

	m.inside("refactor", "touch new")
	for setting, want := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false, "TERM=dumb": false} {
		_, shown := m.openTerminal(m.person().with(setting).command("diff", "refactor@before-lunch", "refactor")).finish()
		wantMention(t, shown, "/workspace/new")
		wantEqual(t, "colour with "+setting, strings.Contains(shown, "\x1b"), want)
	}
}
