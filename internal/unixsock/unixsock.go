// Package unixsock dials unix sockets at paths of any length. The kernel takes
// 107 bytes, which a home in a temporary directory soon exceeds.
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
	if len(path) > maxPath {
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		defer unix.Close(dir)
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path))
	}
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if !errors.Is(err, syscall.EAGAIN) {
			return conn, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
