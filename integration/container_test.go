package integration

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/loamfs/loam/client"
)

const containerOwner = "1000:1000"

var containerUnprivileged = []string{"--user", containerOwner, "--cap-drop", "ALL", "--security-opt", "no-new-privileges"}

// containerJob is an agent's work, done with no privilege.
const containerJob = `
	set -ex
	export HOME=/tmp PATH=/bin:/run/loam LOAM_SOCKET=/run/loam/control.sock
	test "$(id -u)" = 1000
	grep -q '^CapEff:.0*$' /proc/self/status
	test ! -e /dev/fuse || dmesg | grep -q gVisor # which imitates one of its own
	cd /workspace
	git init -q
	echo code >main.c
	git add main.c
	git -c user.name=test -c user.email=test@example.com commit -qm first
	git fsck --strict
	echo learned >/memories/notes.md
	echo report >/outputs/report.txt
	loam snapshot self inside
	echo wrecked >main.c
	loam restore self@inside
	test "$(cat main.c)" = code
	loam promote self /outputs/report.txt
	if rm /run/loam/loam; then exit 1; fi`

// containerJobWasDone checks from the host what containerJob did in the sandbox.
func containerJobWasDone(m *machine, sandbox string) {
	m.t.Helper()
	wantEqual(m.t, "the snapshot's file", m.loam("cat", sandbox+"@inside:/workspace/main.c"), "code\n")
	wantMention(m.t, m.loam("ls", sandbox+"@inside:/workspace/.git"), "HEAD", "objects")
	wantEqual(m.t, "the memories", m.loam("cat", "memories/default:/notes.md"), "learned\n")
	wantEqual(m.t, "the artifact", m.loam("artifact", "get", sandbox, "report.txt"), "report\n")
}

func containerMountsAreGone(m *machine) {
	m.t.Helper()
	m.eventually("nothing is mounted", func() bool { return len(ask[client.Status](m, "status").Mounts) == 0 })
}

// containerBinds returns the routes of a mount, and its control directory as one more.
func containerBinds(mount client.Mount) []client.Route {
	return append(slices.Clone(mount.Routes), client.Route{Path: "/run/loam", Source: mount.Control, ReadOnly: true})
}

// containerBundle writes an OCI bundle that runs containerJob.
func containerBundle(m *machine, mount client.Mount) string {
	type object = map[string]any
	mounts := []object{
		{"destination": "/proc", "type": "proc", "source": "proc"},
		{"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": []string{"mode=755"}},
		{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
	}
	for _, route := range containerBinds(mount) {
		options := []string{"rbind"}
		if route.ReadOnly {
			options = append(options, "ro")
		}
		mounts = append(mounts, object{"destination": route.Path, "type": "bind", "source": route.Source, "options": options})
	}
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2",
		"root":       object{"path": containerRoot(m)},
		"mounts":     mounts,
		"process": object{
			"args": []string{"/bin/sh", "-c", containerJob}, "cwd": "/", "env": []string{"PATH=/bin"},
			"user": object{"uid": 1000, "gid": 1000}, "capabilities": object{}, "noNewPrivileges": true,
		},
		"linux": object{"namespaces": []object{{"type": "pid"}, {"type": "mount"}, {"type": "network"}, {"type": "ipc"}, {"type": "uts"}}},
	})
	check(m.t, err)
	return filepath.Dir(m.file("bundle/config.json", string(config)))
}

func TestContainerFromABundle(t *testing.T) {
	for runtime, flags := range map[string][]string{"runc": nil, "runsc": {"--network=none", "--ignore-cgroups", "--host-uds=open"}} {
		t.Run(runtime, func(t *testing.T) {
			if runtime == "runsc" {
				onlyInSoak(t, "gVisor")
			}
			m := startMachine(t)
			bundle := containerBundle(m, m.mounted("demo", "--owner", containerOwner))
			name := filepath.Base(m.dir)
			flags = append(flags, "--root", m.path("runtime"))
			t.Cleanup(func() { capture(exec.Command(runtime, append(flags, "delete", "--force", name)...)) })
			succeed(t, exec.CommandContext(m.ctx, runtime, append(flags, "run", "--bundle", bundle, name)...))
			containerJobWasDone(m, "demo")
		})
	}
}

func TestContainerWithThePrintedFlags(t *testing.T) {
	forEachEngine(t, func(t *testing.T, e engine) {
		printed := strings.Fields(e.loam("mount", "demo", e.path("mnt"), "--owner", containerOwner))
		args := append([]string{"run", "--rm"}, containerUnprivileged...)
		for i, word := range printed {
			if word == "--mount" {
				args = append(args, word, strings.Trim(printed[i+1], "'"))
			}
		}
		e.do(append(args, containerImage, "sh", "-c", containerJob)...)
		containerJobWasDone(e.machine, "demo")
	})
}

func TestContainerRunWithAnImage(t *testing.T) {
	forEachEngine(t, func(t *testing.T, e engine) {
		run := func(script string, flags ...string) *exec.Cmd {
			return e.command(slices.Concat([]string{"run", "demo", "--image", containerImage, "--runtime", e.name}, flags, []string{"--", "sh", "-c", script})...)
		}
		manifest := e.file("manifest.toml", "image = '"+containerImage+"'\n[env]\nWORD = 'a, \"b\"'")
		succeed(t, run(containerJob, "--owner", containerOwner, "--manifest", manifest))
		containerJobWasDone(e.machine, "demo")

		resumed := run(`echo "$PWD $WORD $LOAM_SOCKET"; cat - main.c /secrets/token; exit 42`, "--secret", "token="+e.file("token", "made-up"))
		resumed.Stdin = strings.NewReader("input\n")
		result := capture(resumed)
		wantEqual(t, "the output", result.stdout, "/workspace a, \"b\" /run/loam/control.sock\ninput\ncode\nmade-up")
		wantEqual(t, "the status", result.code, 42)

		interactive := run(`test -t 0 && test -t 1 && echo on-a-terminal`)
		terminal, err := pty.Start(interactive)
		check(t, err)
		defer terminal.Close()
		screen, _ := io.ReadAll(terminal) // ends with EIO
		check(t, interactive.Wait())
		wantMention(t, string(screen), "on-a-terminal")

		waiting := run(`echo ready; exec sleep 1000`)
		startUntilReady(t, waiting)
		check(t, waiting.Process.Signal(syscall.SIGTERM))
		_ = waiting.Wait() // the status is compared below
		wantEqual(t, "the status after SIGTERM", waiting.ProcessState.ExitCode(), 128+int(syscall.SIGTERM))
		containerMountsAreGone(e.machine)
		wantEqual(t, "containers left", e.do("ps", "--quiet"), "")
	})
}

func TestContainerRunsAManifestsSetup(t *testing.T) {
	e := startPodman(t)
	manifest := e.file("manifest.toml", "image = '"+containerImage+"'\nsetup = ['readlink /bin/sh >shell']")
	e.loam("create", "demo", "--manifest", manifest)
	wantEqual(t, "the shell that ran the setup", e.loam("cat", "demo:/workspace/shell"), "busybox\n")
	wantEqual(t, "the shell of a later run", e.loam("run", "demo", "--", "readlink", "/bin/sh"), "busybox\n")
}

func TestContainerAttach(t *testing.T) {
	forEachEngine(t, func(t *testing.T, e engine) {
		id := e.do(slices.Concat([]string{"run", "--detach"}, containerUnprivileged, []string{containerImage, "sleep", "1000"})...)
		pid := e.do("inspect", "--format", "{{.State.Pid}}", id)

		// The last route cannot be mounted, so those before it must go again.
		e.do("exec", "--user", "0", id, "ln", "-s", "/tmp", "/workspace")
		wantMention(t, e.refuses(exitFailed, "attach", "demo", "--pid", pid, "--owner", containerOwner), "symbolic link")
		if table := e.do("exec", id, "cat", "/proc/mounts"); strings.Contains(table, "fuse.loam") {
			t.Errorf("a failed attach left mounts in the container:\n%s", table)
		}
		e.do("exec", "--user", "0", id, "rm", "/workspace")

		e.loam("attach", "demo", "--pid", pid, "--owner", containerOwner)
		e.loam("daemon", "restart")
		e.do("exec", id, "sh", "-c", containerJob)
		containerJobWasDone(e.machine, "demo")

		e.loam("unmount", "demo")
		if late := capture(e.client("exec", id, "sh", "-c", "echo late >/workspace/late")); late.code == 0 {
			t.Error("the container could still write after the unmount")
		}
	})
}

func TestRunAsTheOwnerListsOnlyItsOwnMounts(t *testing.T) {
	m := startMachine(t)
	m.mount("other", "--user", "other")
	seen := m.loam("run", "demo", "--owner", containerOwner, "--", "sh", "-ec", "touch file /scratch/file; id -u; cat /proc/mounts")
	if !strings.HasPrefix(seen, "1000\n") || strings.Contains(seen, m.path("mnt")) || strings.Count(seen, " fuse.loam ") != 3 {
		t.Errorf("want uid 1000 and its three volumes, got\n%s", seen)
	}
}

func TestContainerBadInput(t *testing.T) {
	m := startMachine(t)
	m.refuses(exitUsage, "run", "demo", "--image", containerImage, "--runtime", "lxc", "--", "true")
	m.refuses(exitUsage, "run", "demo", "--image=--rm", "--", "true")
	m.refuses(exitNotFound, "attach", "demo", "--pid", "2147483647")
	self, err := os.Readlink("/proc/self")
	check(t, err)
	m.refuses(exitUsage, "attach", "demo", "--pid", self)
	m.refuses(exitNotFound, "log", "demo")
}

func TestContainerVolumePlugin(t *testing.T) {
	forEachEngine(t, func(t *testing.T, e engine) {
		e.do("volume", "create", "--driver", "loam", "--opt", "owner="+containerOwner, "demo")
		args := append([]string{"run", "--rm", "--volume", "demo:/workspace"}, containerUnprivileged...)
		for _, route := range []string{"memories", "outputs", "run/loam"} {
			volume := "demo.." + strings.ReplaceAll(route, "/", "..")
			e.do("volume", "create", "--driver", "loam", volume)
			args = append(args, "--volume", volume+":/"+route)
		}
		e.do(append(args, containerImage, "sh", "-c", containerJob)...)
		containerJobWasDone(e.machine, "demo")
		containerMountsAreGone(e.machine)

		wantEqual(t, "a second container's view", e.do(append(args, containerImage, "cat", "/workspace/main.c")...), "code")
		containerMountsAreGone(e.machine)
		e.do("volume", "rm", "demo")
		e.refuses(exitNotFound, "log", "demo")
		wantMention(t, strings.Join(e.audited("--sandbox", "demo"), ", "), "create done plugin", " mount done plugin", "unmount done plugin", "remove done plugin")
	})
}

func TestContainerRootIsAVolume(t *testing.T) {
	e := startPodman(t)
	shell(t, e.dir, `
		mkdir -p package/DEBIAN package/usr/bin
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: greets\n' >package/DEBIAN/control
		printf '#!/bin/sh\necho greetings\n' >package/usr/bin/greet
		chmod +x package/usr/bin/greet
		dpkg-deb -Zgzip --build package rootfs/tmp/greet.deb`)
	manifest := e.file("root.toml", "[[route]]\npath = '/'\n[[entry]]\npath = '/'\ndir = 'rootfs'")
	inside := func(mount client.Mount, script string) string {
		return e.do("run", "--rm", "--rootfs", mount.Dir, "sh", "-ec", script)
	}

	inside(e.mounted("system", "--manifest", manifest), "dpkg -i /tmp/greet.deb; echo work >/workspace/file")
	e.loam("fork", "system", "copy")
	e.loam("run", "system", "--", "/bin/rm", "/usr/bin/greet")
	e.loam("unmount", "system")
	wantEqual(t, "the directory after the unmount", entryNames(t, e.path("mnt", "system")), nil)

	wantMention(t, inside(e.mounted("copy"), "greet; dpkg -l; cat /workspace/file"), "greetings", "ii  greet", "work")
	wantEqual(t, "a plain run in the fork", e.loam("run", "copy", "--", "/usr/bin/greet"), "greetings\n")
	e.refuses(exitNotFound, "cat", "system:/usr/bin/greet")
}
