package runner

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

const (
	podman = "podman"
	docker = "docker"

	// stopGrace is how long a cancelled container gets before its client is killed.
	stopGrace = 10 * time.Second
)

// Check says why a command could not run with this image and the runtime asked for, before anything is mounted for it.
func Check(image, asked string) error {
	if image == "" {
		if asked != "" {
			return fault.Usage.Errorf("--runtime applies only to a container; add --image")
		}
		return nil
	}
	_, err := chooseEngine(image, asked)
	return err
}

func chooseEngine(image, asked string) (string, error) {
	if strings.HasPrefix(image, "-") {
		return "", fault.Usage.Errorf("%q is not the name of an image; remove the leading -", image)
	}
	root := os.Geteuid() == 0
	candidates := []string{asked}
	switch {
	case asked == "" && root:
		candidates = []string{podman, docker}
	case asked == "":
		candidates = []string{podman}
	case asked == docker && !root:
		return "", fault.Refused.Errorf("Docker's daemon cannot reach an ordinary user's mounts; use --runtime podman, or run as root")
	case asked != podman && asked != docker:
		return "", fault.Usage.Errorf("unknown runtime %q; use podman or docker", asked)
	}
	for _, engine := range candidates {
		if _, err := exec.LookPath(engine); err == nil {
			return engine, nil
		}
	}
	return "", fmt.Errorf("an image needs %s, which is not installed; install it or run without an image", strings.Join(candidates, " or "))
}

// runInContainer runs the engine's client, which carries the terminal and signals into the container.
func (s Spec) runInContainer(ctx context.Context, c console) (int, error) {
	engine, err := chooseEngine(s.Image, s.Runtime)
	if err != nil {
		return 0, err
	}
	if slices.ContainsFunc(s.Binds, func(b mount.Bind) bool { return b.Path == "/" }) {
		return 0, fault.Usage.Errorf("this sandbox has its own root filesystem; run it without an image")
	}
	cmd := exec.CommandContext(ctx, engine, s.engineArguments(engine, c)...)
	cmd.Env = s.Environ
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.in, c.out, c.err
	// Killing the client would leave the container running. This, it passes on.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	runtime.LockOSThread() // the signal comes when the starting thread ends
	defer runtime.UnlockOSThread()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case received := <-c.signals:
			_ = cmd.Process.Signal(received) // it may have just exited
		case err := <-exited:
			return outcome(cmd.ProcessState, err)
		}
	}
}

func (s Spec) engineArguments(engine string, c console) []string {
	uid, gid := s.UID, s.GID
	if os.Geteuid() != 0 {
		uid, gid = 0, 0 // rootless Podman shows the user, who alone may use the mounts, as root
	}
	args := []string{
		"run", "--rm", "--entrypoint=", "--workdir", workDir, "--user", fmt.Sprintf("%d:%d", uid, gid),
		"--cap-drop", "ALL", "--security-opt", "no-new-privileges",
	}
	if uid == 0 {
		for _, capability := range slices.Sorted(maps.Keys(rootCapabilities)) {
			args = append(args, "--cap-add", capability)
		}
	}
	if c.attended() {
		args = append(args, "--interactive")
	}
	if c.onTerminal() {
		args = append(args, "--tty")
	}
	// As process 1, a command would ignore every signal that it does not handle.
	if engine == docker || podmanHasInit() {
		args = append(args, "--init")
	}
	for _, variable := range s.ownVariables() {
		args = append(args, "--env", variable)
	}
	return slices.Concat(args, mount.Flags(s.Binds), []string{"--", s.Image}, s.Command)
}

func podmanHasInit() bool {
	_, err := os.Stat("/usr/libexec/podman/catatonit")
	return err == nil
}
