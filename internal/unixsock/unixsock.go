// Package unixsock dials and binds unix sockets at paths of any length. The
// kernel takes 107 bytes, which a home in a temporary directory soon exceeds.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxPath = 107

// Dial connects to the socket at path, waiting while its backlog is full.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(short string) (net.Conn, error) {
		for {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", short)
			if !errors.Is(err, syscall.EAGAIN) {
				return conn, err
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
}

// Listen binds a socket at path. Closing the listener leaves the path in
// place, since another process may hold the same socket.
func Listen(path string) (*net.UnixListener, error) {
	return withShortPath(path, func(short string) (*net.UnixListener, error) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: short})
		if err != nil {
			return nil, err
		}
		listener.SetUnlinkOnClose(false)
		return listener, nil
	})
}

func withShortPath[T any](path string, use func(string) (T, error)) (T, error) {
	if len(path) <= maxPath {
		return use(path)
	}
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		var none T
		return none, fmt.Errorf("open the directory of %q: %w", path, err)
	}
	defer unix.Close(dir)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)))
}
