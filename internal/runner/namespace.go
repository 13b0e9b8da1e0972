package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/mount"
)

// launch is the first message to the init process. Signal numbers follow it.
type launch struct {
	Binds    []mount.Bind
	Hide     []string
	UID, GID uint32
}

// report is a message from the init process.
type report struct {
	Error   string         `json:",omitempty"` // the command could not be started
	Stopped syscall.Signal `json:",omitempty"` // the command was suspended by this signal
}

// runInNamespaces starts RunInit as the first process of new namespaces, in a
// process group of its own, and acts for it towards the caller's shell.
func (s Spec) runInNamespaces(ctx context.Context, c console) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	link, theirs := os.NewFile(uintptr(pair[0]), "init"), os.NewFile(uintptr(pair[1]), "runner")
	defer link.Close()

	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args = append([]string{InitName}, s.Command...)
	cmd.Env = s.environment()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.in, c.out, c.err
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = namespaceAttributes()
	tty := openTerminal(c)
	defer tty.close()
	tty.lendAtStart(cmd.SysProcAttr)
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		tty.takeBack()
		return 0, fmt.Errorf("cannot make namespaces for the command: %w; allow user namespaces, or run as root with CAP_SYS_ADMIN", errors.Unwrap(err))
	}
	defer tty.takeBack()

	// A failed write means that init has ended, which the reports show.
	orders := json.NewEncoder(link)
	_ = orders.Encode(launch{Binds: s.Binds, Hide: s.hidden(), UID: s.UID, GID: s.GID})
	var failure error
	for reports := receive[report](json.NewDecoder(link)); reports != nil; {
		select {
		case received := <-c.signals:
			_ = orders.Encode(received)
		case r, open := <-reports:
			switch {
			case !open:
				reports = nil
			case r.Error != "":
				failure = errors.New(r.Error)
			case tty.suspended(r.Stopped, cmd.Process.Pid):
				_ = orders.Encode(syscall.SIGCONT)
			}
		}
	}
	err = cmd.Wait()
	if failure != nil {
		return 0, failure
	}
	return outcome(cmd.ProcessState, err)
}

func namespaceAttributes() *syscall.SysProcAttr {
	// Without the PID namespace, hidden files could be read through /proc/PID/root.
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID, Setpgid: true}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}
	}
	return attributes
}

// hidden adds to the spec's list the files that stand in for AWS_* variables.
func (s Spec) hidden() []string {
	paths := []string{lookup(s.Environ, "AWS_SHARED_CREDENTIALS_FILE"), lookup(s.Environ, "AWS_CONFIG_FILE")}
	if home := lookup(s.Environ, "HOME"); home != "" {
		paths = append(paths, filepath.Join(home, ".aws"))
	}
	return append(paths, s.Hide...)
}

// receive delivers values until the stream ends, and then closes the channel.
func receive[T any](stream *json.Decoder) <-chan T {
	values := make(chan T)
	go func() {
		defer close(values)
		for {
			var value T
			if stream.Decode(&value) != nil {
				return
			}
			values <- value
		}
	}()
	return values
}
