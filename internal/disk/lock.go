package disk

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// Lock takes the exclusive lock of a file of the host, and waits a little for a
// process that is on its way out. Closing the result releases it.
func Lock(path string, patience time.Duration) (io.Closer, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			_ = file.Close()
			return nil, fault.Conflict.Errorf("another process holds %s: stop it first: %w", path, err)
		}
	}
}
