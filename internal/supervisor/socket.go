package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// Socket is a unix socket on which every worker in turn accepts connections.
type Socket struct {
	Name  string
	Path  string
	Group string // name or id of a group that may connect, beside the daemon's user
}

func (s Socket) open() (int, error) {
	mode, gid := os.FileMode(0o600), -1
	if s.Group != "" {
		var err error
		if gid, err = groupID(s.Group); err != nil {
			return -1, err
		}
		mode = 0o660
	}
	if err := os.MkdirAll(filepath.Dir(s.Path), 0o755); err != nil {
		return -1, fmt.Errorf("cannot listen on %q: %w; choose another path", s.Path, errors.Unwrap(err))
	}
	return listen(s.Path, mode, gid)
}

func groupID(name string) (int, error) {
	if gid, err := strconv.ParseUint(name, 10, 31); err == nil {
		return int(gid), nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, fault.Usage.Errorf("there is no group %q; create it, or give its number", name)
	}
	return strconv.Atoi(group.Gid)
}

// Listen returns a listening unix socket at a path of any length, in place of a
// dead one. Closing it leaves the path alone.
func Listen(path string, mode os.FileMode) (*os.File, error) {
	fd, err := listen(path, mode, -1)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func listen(path string, mode os.FileMode, gid int) (fd int, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot listen on %q: %w; choose another path", path, err)
		}
	}()
	// An address holds 107 bytes, so the directory is named by a descriptor.
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path))}
	if err := removeDead(address); err != nil {
		return -1, err
	}
	if fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, err
	}
	// Nobody can connect before the last step, by which time the mode is right.
	for _, step := range []func() error{
		func() error { return unix.Bind(fd, address) },
		func() error { return unix.Chown(address.Name, -1, gid) },
		func() error { return unix.Chmod(address.Name, uint32(mode.Perm())) },
		func() error { return unix.Listen(fd, unix.SOMAXCONN) },
	} {
		if err := step(); err != nil {
			_ = unix.Close(fd)
			return -1, err
		}
	}
	return fd, nil
}

// removeDead removes a socket on which nobody listens, and nothing else.
func removeDead(address *unix.SockaddrUnix) error {
	var stat unix.Stat_t
	switch err := unix.Lstat(address.Name, &stat); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	case stat.Mode&unix.S_IFMT != unix.S_IFSOCK:
		return fault.Conflict.Errorf("it exists and is not a socket")
	}
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(probe)
	if err := unix.Connect(probe, address); !errors.Is(err, unix.ECONNREFUSED) {
		return fault.Conflict.Errorf("another program listens there")
	}
	return unix.Unlink(address.Name)
}
