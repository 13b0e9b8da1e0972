package integration

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// buildScript installs from a clone of this tree as it stands, in each way, and deletes the clone.
// Without -trimpath the build finds its dependencies in Go's cache.
const buildScript = `
	top=$1; cd "$0"
	git init -q --bare origin.git
	git --git-dir origin.git --work-tree "$top" add --all
	git --git-dir origin.git --work-tree "$top" -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm tree
	git clone -q "file://$PWD/origin.git" clone
	nfpm=$(sed -n 's/^NFPM_VERSION := //p' clone/Makefile)
	make -sC clone install package PREFIX="$PWD/prefix" ARCHS="$2" RELEASE_FLAGS=-ldflags=-s NFPM="$top/bin/nfpm-$nfpm/nfpm"
	GOBIN=$PWD/gobin CGO_ENABLED=0 go -C clone install ./cmd/loam
	make -sC clone install DESTDIR="$PWD/staged"
	test -x staged/usr/local/bin/loam
	make -sC clone uninstall DESTDIR="$PWD/staged"
	test -z "$(find staged ! -type d)"
	mv clone/dist dist
	rm -rf clone origin.git`

// buildInstallations works as whoever ran make, who has Go's caches.
func buildInstallations(t *testing.T) (dir string) {
	top, err := filepath.Abs("..")
	check(t, err)
	dir, err = os.MkdirTemp("", "loam-installed-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	build := []string{"env", "-u", "MAKEFLAGS", "PATH=" + os.Getenv("PATH"), "bash", "-euo", "pipefail", "-c", buildScript, dir, top, runtime.GOARCH}
	if caller := os.Getenv("SUDO_USER"); caller != "" {
		shell(t, dir, `chown "$1" .`, caller)
		build = append([]string{"sudo", "-H", "-u", caller}, build...)
	}
	succeed(t, exec.CommandContext(t.Context(), build[0], build[1:]...))
	return dir
}

func TestInstalledLoamWorksWithoutItsCheckout(t *testing.T) {
	t.Parallel()
	built := buildInstallations(t)
	shell(t, built, `
		mkdir -p deb/var/lib/dpkg/{info,updates} rpm archive
		touch deb/var/lib/dpkg/status
		dpkg --root "$PWD/deb" --log /dev/null --force-script-chrootless --path-include "*" --install dist/*.deb
		bsdtar -C rpm -xf dist/*.rpm
		tar -C archive --strip-components 1 -xf dist/*.tar.gz`)

	for _, program := range []string{"prefix/bin/loam", "gobin/loam", "deb/usr/bin/loam", "rpm/usr/bin/loam", "archive/bin/loam"} {
		t.Run(program, func(t *testing.T) {
			m := newMachine(t)
			wantEqual(t, "the file in the next run", m.script(`
				"$1" run demo -- sh -c 'echo kept >file'
				"$1" daemon stop >/dev/null
				"$1" run demo -- cat file`, filepath.Join(built, program)), "kept\n")
		})
	}
	t.Run("pages and completions", func(t *testing.T) {
		for prefix, zsh := range map[string]string{"prefix": "site-functions", "archive": "site-functions", "rpm/usr": "site-functions", "deb/usr": "vendor-completions"} {
			wantMention(t, shell(t, filepath.Join(built, prefix), `MANPATH=$PWD/share/man man loam`), "loam restore")
			wantEqual(t, "who completes loam in "+prefix, shell(t, filepath.Join(built, prefix, "share"), `
				bash -c 'source bash-completion/completions/loam; complete -p loam'
				zsh -fc 'fpath=($PWD/zsh/$0 $fpath); autoload compinit; compinit -u -D; echo $_comps[loam]' "$1"
				cmp fish/vendor_completions.d/loam.fish <(../bin/loam completion fish)`, zsh), "complete -F _loam loam\n_loam\n")
		}
	})
	unit := filepath.Join(built, "prefix/lib/systemd/system/loam.service")
	t.Run("systemd accepts the unit", func(t *testing.T) {
		// It only warns of a setting that it does not know.
		if report := shell(t, built, `MANPATH=$PWD/prefix/share/man systemd-analyze verify "$1" 2>&1`, unit); strings.Contains(report, "loam") {
			t.Error(report)
		}
		for _, packaged := range []string{"deb/lib", "rpm/usr/lib"} {
			wantFile(t, filepath.Join(built, packaged, "systemd/system/loam.service"), strings.ReplaceAll(readFile(t, unit), filepath.Join(built, "prefix"), "/usr"))
		}
	})
	t.Run("the unit's commands", func(t *testing.T) { runAsTheUnitSays(t, readFile(t, unit)) })
	t.Run("removal", func(t *testing.T) {
		wantEqual(t, "what is left", shell(t, built, `dpkg --root "$PWD/deb" --log /dev/null --force-script-chrootless --purge loam >/dev/null; find deb -name '*loam*'`), "")
	})
}

// runAsTheUnitSays plays the service manager: it starts, reloads and stops the daemon, and listens to it.
func runAsTheUnitSays(t *testing.T, unit string) {
	m := newMachine(t)
	command := func(setting string) *exec.Cmd {
		words := strings.Fields(regexp.MustCompile(`(?m)^` + setting + `=(.*)`).FindStringSubmatch(unit)[1])
		cmd := exec.CommandContext(m.ctx, words[0], words[1:]...)
		cmd.Env = m.with("NOTIFY_SOCKET=" + m.path("notify")).env
		return cmd
	}
	manager, err := net.ListenPacket("unixgram", m.path("notify"))
	check(t, err)
	defer manager.Close()
	check(t, manager.SetDeadline(time.Now().Add(timeLimit)))
	hear := func(want string) {
		t.Helper()
		message := make([]byte, 256)
		length, _, err := manager.ReadFrom(message)
		check(t, err)
		wantMention(t, string(message[:length]), want)
	}

	service := command("ExecStart")
	check(t, service.Start())
	hear("READY=1")
	worker, file := m.workerPID(), openFile(t, m.workspace("demo")+"/file", os.O_RDWR|os.O_CREATE)
	writeAt(t, file, 0, "before")
	succeed(t, command("ExecReload"))
	hear("RELOADING=1")
	hear("READY=1")
	writeAt(t, file, 6, " and after")
	if m.workerPID() == worker {
		t.Error("the reload kept the worker")
	}
	check(t, file.Close())

	check(t, service.Process.Signal(syscall.SIGTERM))
	hear("STOPPING=1")
	check(t, service.Wait())
	wantEqual(t, "the mounts", m.mountPoints(), nil)
	wantEqual(t, "the file", m.inside("demo", "cat file"), "before and after")
	if hiding := regexp.MustCompile(`(?m)^(Private|Protect|ReadWrite|ReadOnly|Inaccessible|Bind|Root|MountFlags|DynamicUser|\w+Directory)`).FindString(unit); hiding != "" {
		t.Errorf("%s may give the service a mount namespace, which hides its mounts from the host", hiding)
	}
}
