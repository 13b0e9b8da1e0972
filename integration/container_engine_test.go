package integration

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const containerImage = "localhost/loam-test:1"

// containerRoot makes a root filesystem from the host's busybox, git and sqlite3, so that no registry is needed.
func containerRoot(m *machine) string {
	m.t.Helper()
	root := m.path("rootfs")
	check(m.t, os.Mkdir(root, 0o755))
	shell(m.t, root, `
		mkdir -p bin dev etc proc run sys tmp var/lib/dpkg/info
		chmod 1777 tmp
		touch var/lib/dpkg/status
		cp "$(command -v busybox)" "$(command -v git)" "$(command -v sqlite3)" bin/
		for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
		ldd bin/git bin/sqlite3 | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp --dereference --parents -t .`)
	return root
}

// An engine is a Podman or a Docker of the test's own, with its own storage and no network.
type engine struct {
	*machine
	name string
}

// forEachEngine runs a test with Podman, and in a soak with Docker too.
func forEachEngine(t *testing.T, test func(*testing.T, engine)) {
	t.Run("podman", func(t *testing.T) { test(t, startPodman(t)) })
	t.Run("docker", func(t *testing.T) { test(t, startDocker(t)) })
}

func onlyInSoak(t *testing.T, what string) {
	t.Helper()
	if !soak {
		t.Skipf("%s is tested by `make soak`, which installs it", what)
	}
}

func (e engine) client(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(e.ctx, e.name, args...)
	cmd.Env = e.env
	return cmd
}

func (e engine) do(args ...string) string {
	e.t.Helper()
	return strings.TrimSpace(succeed(e.t, e.client(args...)))
}

// newEngine prepares a machine whose Loam serves the volume plugin, and on which
// no setting leads to another engine.
func newEngine(t *testing.T, name string) engine {
	e := engine{newMachine(t), name}
	var env []string
	for _, entry := range e.env {
		if !strings.HasPrefix(entry, "DOCKER_") && !strings.HasPrefix(entry, "CONTAINER") {
			env = append(env, entry)
		}
	}
	e.env = env
	return e
}

// ready starts Loam and imports the image.
func (e engine) ready() engine {
	e.t.Helper()
	e.start("--volume-plugin", e.path("plugin.sock"))
	shell(e.t, containerRoot(e.machine), `tar -cf ../image.tar .`)
	e.do("import", e.path("image.tar"), containerImage)
	return e
}

func startPodman(t *testing.T) engine {
	t.Helper()
	e := newEngine(t, "podman")
	e.env = append(e.env,
		"CONTAINERS_STORAGE_CONF="+e.file("storage.conf", fmt.Sprintf(`
			[storage]
			driver = "vfs"
			graphroot = "%[1]s/podman/graph"
			runroot = "%[1]s/podman/run"`, e.dir)),
		"CONTAINERS_CONF="+e.file("containers.conf", fmt.Sprintf(`
			[containers]
			netns = "none"
			log_driver = "k8s-file"
			default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
			[network]
			network_config_dir = "%[1]s/podman/networks"
			[engine]
			runtime = "runc"
			cgroup_manager = "cgroupfs"
			events_logger = "none"
			lock_type = "file"
			pull_policy = "never"
			tmp_dir = "%[1]s/podman/tmp"
			[engine.volume_plugins]
			loam = "%[1]s/plugin.sock"`, e.dir)))
	t.Cleanup(func() { capture(e.client("rm", "--all", "--force", "--time", "0")) })
	return e.ready()
}

// dockerScript starts dockerd where it can change nothing of the host's, and sees Loam's later mounts.
const dockerScript = `
	mount -t tmpfs tmpfs /run
	mount -t tmpfs tmpfs /opt
	mount --bind -o ro /proc/sys /proc/sys
	mkdir -p /run/docker/plugins
	ln -s "$0/plugin.sock" /run/docker/plugins/loam.sock
	exec dockerd --config-file "$0/dockerd.json" --host "unix://$0/docker.sock" --pidfile "$0/docker.pid" \
		--data-root "$0/docker" --exec-root /run/docker --storage-driver vfs --default-ulimit nofile=1024:1024 \
		--iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none >"$0/docker.log" 2>&1`

func startDocker(t *testing.T) engine {
	t.Helper()
	onlyInSoak(t, "Docker")
	e := newEngine(t, "docker")
	e.env = append(e.env, "DOCKER_HOST=unix://"+e.path("docker.sock"), "DOCKER_CONFIG="+e.path("docker-client"))

	check(t, unix.Mount(e.dir, e.dir, "", unix.MS_BIND, ""))
	t.Cleanup(func() {
		e.try("daemon", "stop")
		check(t, unix.Unmount(e.dir, unix.MNT_DETACH))
	})
	check(t, unix.Mount("", e.dir, "", unix.MS_SHARED, ""))

	settings := "{}"
	if version := shell(t, e.dir, "dockerd --version"); strings.Contains(version, "version 20.") {
		settings = fmt.Sprintf(`{"deprecated-key-path": %q}`, e.path("docker.key")) // or it writes to /etc/docker
	}
	e.file("dockerd.json", settings)
	dockerd := exec.CommandContext(e.ctx, "unshare", "--mount", "--net", "--propagation", "slave", "sh", "-ec", dockerScript, e.dir)
	dockerd.Env = e.env
	check(t, dockerd.Start())
	t.Cleanup(func() {
		for _, id := range strings.Fields(capture(e.client("ps", "--quiet")).stdout) {
			capture(e.client("rm", "--force", id))
		}
		_ = dockerd.Process.Signal(syscall.SIGTERM) // it may have failed to start
		_ = dockerd.Wait()
		if log, _ := os.ReadFile(e.path("docker.log")); t.Failed() {
			t.Logf("dockerd's log ends:\n%s", log[max(0, len(log)-1500):])
		}
	})
	e.eventually("dockerd answers", func() bool { return capture(e.client("version")).code == 0 })
	return e.ready()
}

// startUntilReady starts a command and returns once it has printed a line.
func startUntilReady(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	output, err := cmd.StdoutPipe()
	check(t, err)
	var complaints strings.Builder
	cmd.Stderr, cmd.WaitDelay = &complaints, 5*time.Second
	check(t, cmd.Start())
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatalf("%s: %v: %s", cmd, cmd.Wait(), &complaints)
	}
}
